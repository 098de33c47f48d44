"""Host a team of agents that hand work to one another."""

from ._server.socket_server import open_team
from ._team.settings import Member
from ._team.team import Team

__all__ = ["Member", "Team", "open_team"]
