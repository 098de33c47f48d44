"""What whoever starts a job brings to it, besides the job. None of this is stored."""

from collections.abc import Callable
from contextlib import nullcontext

import attrs

from ..pending import Ask
from .handle import WhilePaused
from .slot import AgentSlot


@attrs.frozen(kw_only=True)
class Caller:
    """The defaults are those of a single job, which waits its turn in the supervisor's queue."""

    has_admitted: bool = False
    """Whether the caller has given the job its turn, and sees that nobody else runs it."""
    slot: AgentSlot | None = None
    """A conversation's slot, whose agent outlives the job."""
    unprompted: bool = False
    """Whether that agent has begun the job's turn by itself."""
    forward: Ask | None = None
    """Asks whoever gave the job, if the agent's permissions are set to `forward`."""
    while_paused: WhilePaused = nullcontext
    """It is entered while the job waits for its provider."""
    say: Callable[[str], object] | None = None
    """Gets our notes on the job's worktree, which are otherwise diagnostics."""
    worktree: str | None = None
    """The BATCH/ID/RUN of its worktree, if another store's row names that."""
    takes_over: bool = False
    """Whether whoever had that worktree is known to have stopped, and is not waited for."""
