"""What an app holds of a job that it has started."""

from ..._core.checkpoint import Checkpoint
from ..._core.errors import check_type
from ..._core.events import State
from ..._core.outcome import Outcome
from ..bus import Subscription
from .handle import JobHandle


class Run:
    """A job that has been started. `Supervisor.start` and `Conversation.send` make one."""

    def __init__(self, handle: JobHandle) -> None:
        self.id = handle.id
        self.job = handle.job
        self._handle = handle
        handle.record.bus.keep_events()

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self.outcome.status if self.outcome else self.state}>"

    @property
    def outcome(self) -> Outcome | None:
        """How the job ended, or None while it runs."""
        return self._handle.outcome

    @property
    def state(self) -> State:
        return self._handle.state

    @property
    def text_so_far(self) -> str:
        return str(self._handle.record.text)

    async def wait(self) -> Outcome:
        """Wait for the outcome. Cancelling this leaves the job running."""
        return await self._handle.wait()

    def cancel(self) -> None:
        """Ask for the job to end. Its outcome comes once its processes are gone."""
        self._handle.cancel()

    def events(self, *, since: int | None = None) -> Subscription:
        """This job's events from now on, or all whose `seq` is above `since`.

        The channel ends after `Finished`, which a job that is over still gives.
        """
        check_type("since", since, int, optional=True)
        return self._handle.record.bus.subscribe(since)

    async def checkpoint(self) -> Checkpoint:
        """The work so far. Calls that are still open are listed as cut off."""
        return await self._handle.checkpoint()
