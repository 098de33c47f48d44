"""All that batches, teams, workers and the live view may do to a running job."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager

import attrs
import trio

from ..._core import events
from ..._core.agent_state import IN_TURN
from ..._core.checkpoint import Checkpoint
from ..._core.decision import Action
from ..._core.errors import InputError
from ..._core.outcome import Cause, Outcome
from ..._store.log import JobPlace
from ..bus import Subscription
from ..live.agent import LiveAgent
from ..live.call import CallWatch
from ..pending import Ask
from ..record import Recorder
from .spec import Job

TELL_SECONDS = 5.0

WhilePaused = Callable[[], AbstractAsyncContextManager[object]]


@attrs.frozen
class Abort:
    """A request to end a job before its agent has finished."""

    cause: Cause
    resumable: bool


class JobHandle:
    """A job that has been started. The `Runner` owns it until the job has its outcome.

    An app holds a `Run`, which is the public part of this.
    """

    def __init__(self, job: Job, record: Recorder, forward: Ask | None = None) -> None:
        self.id: str = record.id
        self.job = job
        self.place: JobPlace = record.log.place
        self.record = record
        self.forward = forward
        self.outcome: Outcome | None = None
        self.scope: trio.CancelScope = trio.CancelScope()
        """The scope round the job's attempts, which `abort` cancels."""
        self.aborted: Abort | None = None
        self.gave_up = ""
        """Why, if a team's worker has reported that its task cannot be done."""
        self.metered = False
        """Whether someone needs the job's cost as it grows, as a batch with a cap does."""
        self.agent: LiveAgent | None = None
        """The agent of the latest attempt. Only the job's own loop sets this."""
        self._done = trio.Event()

    # Following the job.

    @property
    def state(self) -> events.State:
        return self.record.state

    @property
    def accepted(self) -> bool:
        """Whether an agent has taken the job's prompt."""
        return self.record.accepted > 0

    @property
    def attempt(self) -> int:
        """The number of the latest attempt."""
        return self.record.attempt

    @property
    def has_answered(self) -> bool:
        """Whether the agent's work is done, so that all that is left costs nothing."""
        return self.agent is not None and self.agent.has_answered

    def subscribe(self) -> Subscription:
        return Subscription(self.record.bus)

    def observe(self, listener: Callable[[events.Event], object]) -> AbstractContextManager[None]:
        """Call `listener` with every event of this job. It must not block or raise."""
        return self.record.bus.observe(listener)

    async def checkpoint(self) -> Checkpoint:
        await trio.lowlevel.checkpoint()
        return await self.record.checkpoint()

    async def wait(self) -> Outcome:
        """Wait for the outcome. Cancelling this leaves the job running."""
        await self._done.wait()
        assert self.outcome is not None
        return self.outcome

    async def finish(self, *, resumable: bool = False) -> Outcome:
        """Wait for the outcome. Cancelling this aborts the job, and waits for its end."""
        try:
            return await self.wait()
        except BaseException:
            self.abort(Cause("cancelled", "its caller was cancelled"), resumable=resumable)
            with trio.CancelScope(shield=True):  # The job bounds its own clean-up.
                await self.wait()
            raise

    # Acting on the job.

    def cancel(self) -> None:
        self.abort(Cause("cancelled", "it was cancelled"))

    def abort(self, cause: Cause, *, resumable: bool = False) -> None:
        """End the job. The first cause stands, and a `resumable` job ends as interrupted."""
        if self.aborted is None:
            self.aborted = Abort(cause, resumable)
            self.scope.cancel()

    def note_decision(self, action: Action, reason: str) -> None:
        self.record.decide(action, reason)

    async def tell(self, text: str) -> None:
        """Put a person's words before the model in mid-turn, or raise `InputError`."""
        agent = self.agent
        if agent is None or agent.phase not in IN_TURN:
            raise InputError("that job's agent is not in a turn here")
        send, receive = trio.open_memory_channel[bool](1)

        async def tell() -> None:
            try:
                send.send_nowait(await agent.session.tell(text))
            except Exception:  # If this reached the agent's nursery, it would fail the job.
                send.send_nowait(False)

        # The agent's own task does the writing, so that a caller who leaves cannot cut it in half.
        agent.start_task(tell)
        with trio.move_on_after(TELL_SECONDS):
            if await receive.receive():
                self.record.diagnostic(f"a person said: {text}")
                return
        raise InputError(f"this {self.job.agent.kind} agent did not take a message in mid-turn")

    # The job's open calls.

    def extend_call(self, seq: int, seconds: float) -> None:
        watch = self._running_call(seq)
        if watch.due >= watch.deadline.ceiling:
            raise InputError(f"it may already run to its ceiling of {watch.due:g} s")
        watch.extend_for_person(seconds)

    def stop_call(self, seq: int) -> None:
        watch = self._running_call(seq)
        if watch.paused:
            raise InputError("that call is not running: it waits for an answer")
        watch.stop_for_person()

    def _watches(self) -> list[CallWatch]:
        if self.agent is None:
            return []
        return [watch for watch in self.agent.calls.open.values() if watch.record is self.record]

    def _running_call(self, seq: int) -> CallWatch:
        if self.agent and not self.agent.closing:
            for watch in self._watches():
                if watch.seq == seq and not watch.stopped:
                    return watch
        raise InputError("that call is not running here")

    # What the job's own loop calls last.

    def announce(self, outcome: Outcome) -> None:
        """Give the outcome to the job's subscribers, and wake all who wait for it."""
        self.outcome = outcome
        self.agent = None
        record = self.record
        record.emit(events.StateChanged(self.id, record.at, "done"))
        record.emit(events.Finished(self.id, record.at, outcome))
        record.bus.end()
        self._done.set()
