"""The way to a server, and what the rest of this package needs to know about one."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol, TypeVar

import attrs
import trio

T = TypeVar("T")
Say = Callable[[str, str], object]
"""Shows a label and a line to whoever runs the command."""

RETRY = 1.0
ORDER_FORM = 3
# The reasons with which we stop a workflow. Later releases read them from its history.
CANCELLED = "supervisor: it was cancelled"
HALTED = "supervisor: its batch halted, and it may be carried on"


class Unreachable(Exception):
    """A request failed in a way that may pass. Whether the server acted on it is unknown."""


@attrs.frozen
class Memo:
    """What a workflow was asked to do. It can be read without the order."""

    digest: str
    """Of the prompt."""
    rules: str = ""
    """A digest of what counts as success: the check, and whether there is a worktree."""
    cwd: str = ""
    form: int = 0
    """The form of its order. No worker reads one that is not `ORDER_FORM`."""


@attrs.frozen
class Execution:
    """One run of a job's workflow, as it stood when we last asked."""

    id: str
    run: str
    memo: Memo
    is_new: bool = False
    """Whether we have just started it, rather than found it."""
    closed_at: float | None = None
    is_queued: bool = False
    worker: str | None = None
    """The worker that has it, as PID@HOST."""
    progress: Any = None
    """What its last heartbeat held."""

    @property
    def running(self) -> bool:
        return self.closed_at is None


@attrs.frozen
class Ending:
    """A worker's `result`, or else why there is none, with the last heartbeat if that is known."""

    result: Any = None
    cancelled: bool = False
    why: str = ""
    progress: Any = None


class LeasedJob(Protocol):
    """A job that the server has given to this worker. Each method may raise `Unreachable`."""

    order: Any
    progress: Any
    """What the last heartbeat held, if another worker had the job before."""
    timeout: float

    async def heartbeat(self, progress: Any) -> Literal["go on", "cancel", "let go"]:
        """Returns once the server has stored `progress`."""

    async def complete(self, result: Any) -> bool:
        """False if the job is no longer ours."""

    async def hand_back(self, progress: Any, why: str) -> None: ...


async def persist(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request until the server answers it."""
    while True:
        try:
            return await request()
        except Unreachable:
            await trio.sleep(RETRY)
