"""What an app holds of a job that it has started."""

from ..._core.checkpoint import Checkpoint
from ..._core.errors import check_type
from ..._core.events import State
from ..._core.outcome import Outcome
from ..bus import Subscription
from .handle import JobHandle
from .spec import Job


class Run:
    """A job that has been started. `Supervisor.start` and `Conversation.send` make one."""

    def __init__(self, handle: JobHandle) -> None:
        self.id: str = handle.id
        """The job's id."""
        self.job: Job = handle.job
        """The job, with its id and its directory filled in."""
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
        """What the job is doing now."""
        return self._handle.state

    @property
    def text_so_far(self) -> str:
        """What the model has said, over all attempts."""
        return str(self._handle.record.text)

    async def wait(self) -> Outcome:
        """Wait for the outcome. Cancelling this leaves the job running."""
        return await self._handle.wait()

    def cancel(self) -> None:
        """Ask for the job to end. Its outcome comes once its processes are gone."""
        self._handle.cancel()

    def events(self, *, since: int | None = 0) -> Subscription:
        """Subscribe to this job's events whose ``seq`` is above `since`, or with None to those from
        now on.

        By default they begin with the first. The channel ends after `~supervisor.event.Finished`,
        which a job that is over still gives.

        A run keeps its last 10,000 events, or fewer if they are large, and whoever asks for older
        ones first gets `~supervisor.event.Missed`. A resumed job numbers its events above all its
        earlier ones, so ``Last-Event-ID`` still works after a restart. A number that this run has
        not used counts as 0.
        """
        check_type("since", since, int, optional=True)
        return self._handle.record.bus.subscribe(since)

    async def checkpoint(self) -> Checkpoint:
        """The work so far. Calls that are still open are listed as cut off."""
        return await self._handle.checkpoint()
