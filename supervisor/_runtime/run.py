"""A handle on a job that has been started."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

import trio

from .._core.checkpoint import Checkpoint
from .._core.events import State
from .._core.outcome import Cause, Outcome
from .attempt import Attempt
from .bus import Subscription
from .job import Job
from .journal import Journal


class Run:
    """Made by `Supervisor.start` and `Conversation.send`."""

    def __init__(self, job: Job, journal: Journal) -> None:
        self.id = journal.id
        self.job = job
        self.outcome: Outcome | None = None
        self._journal = journal
        self._attempt: Attempt | None = None
        self._scope = trio.CancelScope()
        self._aborted: Cause | None = None
        self._interrupted = False
        self._gave_up = ""  # why, if a team's worker has reported that its task cannot be done
        self._accepted = trio.Event()  # the agent has taken the prompt, or never will
        self._done = trio.Event()
        # A batch lends the job's slot to another while this one waits for its provider.
        self._while_paused: Callable[[], AbstractAsyncContextManager[object]] = nullcontext

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.outcome.status if self.outcome else self.state}>"

    @property
    def state(self) -> State:
        return self._journal.state

    @property
    def text_so_far(self) -> str:
        return str(self._journal.text)

    async def wait(self) -> Outcome:
        """Cancelling this leaves the job running."""
        await self._done.wait()
        assert self.outcome is not None
        return self.outcome

    def cancel(self) -> None:
        """Ask for the job to end. Its outcome comes once its processes are gone."""
        self._abort(Cause("cancelled", "it was cancelled"))

    def events(self) -> Subscription:
        """This job's events from now on. The channel ends after `Finished`."""
        return Subscription(self._journal.bus)

    async def checkpoint(self) -> Checkpoint:
        """The work so far. Calls that are still open are listed as cut off."""
        await trio.lowlevel.checkpoint()
        return await self._journal.checkpoint()

    def _abort(self, cause: Cause, *, resumable: bool = False) -> None:
        """The first cause stands. A `resumable` job ends as interrupted."""
        if self._aborted is None:
            self._aborted, self._interrupted = cause, resumable
            self._scope.cancel()
