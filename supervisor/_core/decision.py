"""What the supervisor chose to do, and why."""

from typing import Literal

import attrs

from .calls import Deadline
from .diagnosis.evidence import Evidence
from .stamped import Stamped
from .tiebreak import Verdict

Action = Literal[
    "extend",  # a call got more time
    "release",  # a call turned out to be a server, and has no deadline any more
    "warn",  # we would have stopped something, the model is in a loop, or a setting is amiss
    "stop",  # rung 1: one call
    "interrupt",  # rung 2: the turn
    "end_process",  # rung 3
    "retry",
    "start_fresh",  # rung 4
    "pause",  # for the provider
    "allow",
    "deny",
    "end_background",
    "give_up",
    "hand_back",  # a call was moved to the background, alive, and the model got its turn
    "fall_back",  # another agent carries the job on
]
STOPS = ("stop", "interrupt", "end_process")


@attrs.frozen
class Decision(Stamped):
    """One decision. `at` is in seconds from the start of the job."""

    job: str
    at: float
    action: Action
    reason: str
    call: str | None = None
    """The id of the call that it concerns."""
    tool: str | None = None
    elapsed: float | None = None
    """How long that call had run."""
    due: float | None = None
    """After an extension: how long the call will have run when we look again."""
    deadline: Deadline | None = None
    evidence: Evidence | None = None
    verdict: Verdict | None = None
