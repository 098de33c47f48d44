"""What `supervisor.aio` and `supervisor.sync` have in common: everything that does not wait."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypedDict

import trio

from .._core.events import Event, State
from .._core.outcome import Outcome
from .._core.settings import Caps, Limits, Mode, PoolSettings, Profile, Retry
from .._runtime.bus import Subscription
from .._runtime.conversations.conversation import Conversation
from .._runtime.conversations.pooled_slot import ConversationStatus
from .._runtime.jobs.run import Run
from .._runtime.jobs.spec import Job, Path
from .._runtime.supervisor import Supervisor, open_supervisor
from .portal import Portal


class Settings(TypedDict, total=False):
    """The arguments of `supervisor.open_supervisor`, apart from its hooks."""

    store: Path | None
    tools: Mapping[str, Profile] | None
    limits: Limits | None
    retry: Retry | None
    pool: PoolSettings | None
    mode: Mode
    seed: int | None
    wall_clock: Callable[[], float]
    concurrency: int | None
    caps: Caps | None


class Block:
    """A Trio task that stays inside `open_supervisor` on behalf of another thread.

    Cancelling its `task` interrupts the jobs, as an exception inside the block would.
    """

    def __init__(self, portal: Portal, arguments: Mapping[str, Any]) -> None:
        self._portal = portal
        self._supervisor: Supervisor | None = None
        self._opened = trio.Event()
        self._left = trio.Event()
        self.task = portal.start(partial(self._stay, arguments))

    async def supervisor(self) -> Supervisor | None:
        """Wait for it to open. If it could not, this gives None, and the `task` has the error."""
        await self._opened.wait()
        return self._supervisor

    def leave(self) -> None:
        """The `task` ends once the jobs have."""
        self._portal.call(self._left.set)

    async def _stay(self, arguments: Mapping[str, Any]) -> None:
        try:
            async with open_supervisor(**arguments) as self._supervisor:
                self._opened.set()
                await self._left.wait()
        finally:
            self._opened.set()


class BaseEvents:
    """A subscription. Its events cross from Trio in batches, since each crossing takes a while.

    They go straight into the batch, so a wait that is cancelled loses none.
    """

    def __init__(self, portal: Portal, subscribe: Callable[[], Subscription]) -> None:
        self._portal = portal
        self._subscription = portal.call(subscribe)
        self._batch: deque[Event] = deque()
        self._has_ended = False

    def close(self) -> None:
        """Stop listening, and drop the events that wait."""
        self._portal.call(self._subscription.close)
        self._batch.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self) -> Event | None:
        try:
            return self._batch.popleft()
        except IndexError:
            return None

    async def _fill(self) -> None:
        """Wait in Trio for the next events, which another reader may then be first to take."""
        try:
            self._batch.append(await self._subscription.receive())
            with suppress(trio.WouldBlock):
                while True:
                    self._batch.append(self._subscription.receive_nowait())
        except (trio.EndOfChannel, trio.ClosedResourceError):
            self._has_ended = True


class BaseRun:
    def __init__(self, portal: Portal, run: Run) -> None:
        self.id: str = run.id
        """The job's id."""
        self.job: Job = run.job
        """The job, with its id and its directory filled in."""
        self._portal = portal
        self._run = run

    def __repr__(self) -> str:
        return repr(self._run)

    @property
    def outcome(self) -> Outcome | None:
        """How the job ended, or None while it runs."""
        return self._run.outcome

    @property
    def state(self) -> State:
        """What the job is doing now."""
        return self._run.state

    @property
    def text_so_far(self) -> str:
        """What the model has said, over all attempts."""
        return self._portal.call(lambda: self._run.text_so_far)

    def cancel(self) -> None:
        """Ask for the job to end. Its outcome comes once its processes are gone."""
        self._portal.call(self._run.cancel)


class BaseConversation:
    def __init__(self, portal: Portal, conversation: Conversation) -> None:
        self.name: str = conversation.name
        """Its key, with the parts joined by slashes."""
        self._portal = portal
        self._conversation = conversation

    @property
    def status(self) -> ConversationStatus:
        """How it stands now."""
        return self._portal.call(lambda: self._conversation.status)
