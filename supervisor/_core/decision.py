"""What the supervisor chose to do, and why."""

from typing import Literal

import attrs

from .calls import Deadline
from .diagnosis.evidence import Evidence
from .stamped import Stamped
from .tiebreak import Verdict

Action = Literal[
    "extend", "release", "warn", "stop", "interrupt", "end_process", "retry", "start_fresh",
    "pause", "allow", "deny", "end_background", "give_up", "hand_back", "fall_back",
]  # fmt: skip
"""What a `Decision` did.

- ``extend``: A call got more time.
- ``release``: A call turned out to be a server, and was left running with no deadline.
- ``hand_back``: A call was moved to the background, alive, and the model got its turn.
- ``stop``: One call was ended.
- ``interrupt``: The turn was ended.
- ``end_process``: The agent's process was ended.
- ``retry``: The job gets another attempt.
- ``start_fresh``: The conversation could not be resumed, so a new one began.
- ``pause``: The job waits for its model's provider.
- ``fall_back``: Another agent carries the job on.
- ``allow``: A request for permission was granted.
- ``deny``: One was refused, or a question got no answer.
- ``end_background``: Work that outlived the job's answer was ended.
- ``warn``: We would have acted, the model is in a loop, or a setting needs your attention.
- ``give_up``: The job has failed.
"""
STOPS = ("stop", "interrupt", "end_process")


@attrs.frozen
class Decision(Stamped):
    """The supervisor chose to do something."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    action: Action
    """What it did."""
    reason: str
    """Why, in words for a person."""
    call: str | None = None
    """The id of the call that it concerns."""
    tool: str | None = None
    """The name of that call's tool."""
    elapsed: float | None = None
    """How long that call had run."""
    due: float | None = None
    """After an extension: how long the call will have run when we look again."""
    deadline: Deadline | None = None
    """The deadline that the call had."""
    evidence: Evidence | None = None
    """What the call was seen doing."""
    verdict: Verdict | None = None
    """What a tiebreaker said, if one was asked."""
