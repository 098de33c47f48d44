"""Host a team of agents that hand work to one another."""

from ._server.socket_server import open_team
from ._store.mail import Delivery, Mail
from ._store.tasks import TeamTask
from ._team.questions import Reply
from ._team.settings import Member
from ._team.status import MemberStatus, OpenRequest, QuestionStatus, TeamStatus
from ._team.team import Team

__all__ = [
    "Delivery",
    "Mail",
    "Member",
    "MemberStatus",
    "OpenRequest",
    "QuestionStatus",
    "Reply",
    "Team",
    "TeamStatus",
    "TeamTask",
    "open_team",
]
