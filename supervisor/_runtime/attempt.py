"""One live agent: the nursery that owns it, and the state of the turn that it is in."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import attrs
import trio

from .._core.calls import CallRecord, one_line
from .._core.errors import first_of
from .._core.evidence import Evidence, Sample
from .._core.loops import LoopDetector
from .._core.outcome import Cause
from .._watchdog.timer import Alarm
from ..agents import Agent, AgentError, Launch, Message
from . import stops
from .calls import Calls, CallWatch
from .desk import Ask
from .journal import Journal
from .reporter import Reporter
from .services import Services
from .silence import Silence, SilenceOnEvidence
from .stops import Trouble

MODEL_SILENCE = 900.0
QUIET_MODEL_SILENCE = 3600.0
CLOSE_SECONDS = 3.0


@attrs.define
class Hooks:
    """How an attempt reaches its owners."""

    conversation: Callable[[str], object]
    changed: Callable[[], object]
    unprompted: Callable[[], object]
    forward: Ask | None = None
    accepted: Callable[[], object] = lambda: None
    answered: Callable[[], object] | None = None
    """Called once, at the model's first word."""
    stopped: Callable[[], Awaitable[object]] = trio.lowlevel.checkpoint


class Attempt:
    _chores: trio.Nursery

    def __init__(
        self, services: Services, agent: Agent, launch: Launch, journal: Journal, hooks: Hooks
    ) -> None:
        self.services, self.watcher = services, services.watcher
        self.agent, self.launch, self.journal, self.hooks = agent, launch, journal, hooks

        self.awaiting = False
        """A message is sent and not yet acknowledged."""
        self.in_turn = False
        self.interrupting = False
        self.closing = False
        self.exited_by_itself = False
        self.was_busy = False
        """Whether it still had work when it began to close."""
        self.closed = trio.Event()
        self.closing_note: str | None = None
        self.left_running: tuple[str, ...] = ()
        self.failure: Cause | None = None
        self.troubles: deque[Trouble] = deque()

        self.answer = ""
        self.denied: CallRecord | None = None
        self.mishaps: deque[str] = deque(maxlen=5)
        """What has gone wrong in this turn, in case it ends without a word."""
        self.turn_ended_at = 0.0
        self.last_token_at = 0.0
        self.stops = 0
        self.silences = 0

        self._waits = 0
        self._startup: Alarm | None = None
        self._loops = LoopDetector()
        self._changed = trio.lowlevel.ParkingLot()
        self._ending = trio.Event()
        self._life = trio.CancelScope(shield=True)
        self.silence = self._make_silence()
        self.calls = Calls(self, self.silence)
        self.session = agent.session(launch, Reporter(self))

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        try:
            async with trio.open_nursery() as nursery:
                # Shielded, so that even when we are cancelled the agent is asked before it is made.
                nursery.start_soon(self._serve)
                try:
                    async with trio.open_nursery() as self._chores:
                        task_status.started()
                        try:
                            await self._ending.wait()
                        finally:
                            self.end()
                            self._chores.cancel_scope.cancel()
                finally:
                    await self._close()
        finally:
            self.calls.end_all()
            self.closed.set()
            self.changed()

    def end(self) -> None:
        """Begin to end the agent. `closed` is set once its whole tree is gone."""
        if not self.closing:
            self.closing, self.was_busy = True, self.busy
            self.silence.hold()
            self.watcher.timer.cancel(self._startup)
            moved = [str(watch.call) for watch in self.calls.open.values() if watch.moved]
            tasks = [task.description or task.kind for task in self.calls.tasks.live.values()]
            self.left_running = (*moved, *tasks)
            for watch in self.calls.open.values():
                watch.pause()
            self._ending.set()

    async def _serve(self) -> None:
        with self._life:
            await self._guard(self.session.run)
        self.exited_by_itself = not self.closing
        self.end()
        self.changed()

    async def _close(self) -> None:
        async def close() -> None:
            self.closing_note = await self.session.close(busy=self.was_busy)

        try:
            if not self.exited_by_itself:
                with trio.move_on_after(CLOSE_SECONDS, shield=True):
                    await self._guard(close)
        finally:
            self._life.cancel()

    async def _guard(self, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """An adapter's failure is this job's, and never a sibling's."""
        try:
            await work(*arguments)
        except Exception as raised:
            error = first_of(raised)
            unknown = Cause("error", f"the {self.agent.kind} adapter failed: {error!r}")
            self.fail(error.cause if isinstance(error, AgentError) else unknown)

    def start_chore(self, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        if not self.closing:
            self._chores.start_soon(self._guard, work, *arguments)

    @property
    def busy(self) -> bool:
        return self.awaiting or self.in_turn or bool(self.calls.open)

    @property
    def cutting_off(self) -> bool:
        return self.closing or self.interrupting

    def changed(self) -> None:
        if not self.closing:
            monitoring = not self.busy and self.calls.tasks.live
            self.journal.set_state(
                "waiting" if self._waits else "monitoring" if monitoring else "working"
            )
        self._changed.unpark_all()
        self.hooks.changed()

    async def wait_for_change(self) -> None:
        await self._changed.park()

    def fail(self, cause: Cause) -> None:
        if self.failure is None and not self.closing:
            self.failure = cause
            self.changed()

    def escalate(self, trouble: Trouble) -> None:
        self.troubles.append(trouble)
        self.changed()

    def take_on(self, journal: Journal) -> None:
        """Begin a conversation's next turn, or a job's next attempt, in this process."""
        self.journal, self.answer, self.stops = journal, "", 0
        self.last_token_at = self.watcher.timer.now()
        self._loops = LoopDetector()

    def ensure_turn(self) -> None:
        """Work that begins while a conversation is idle needs a turn to supervise it."""
        if self.journal.state == "done" and not self.closing:
            self.hooks.unprompted()

    def send(self, message: Message) -> None:
        self.awaiting, self.interrupting, self.answer = True, False, ""
        self._startup = self.watcher.timer.after(self.journal.limits.startup, self._never_started)
        self.start_chore(self.session.send, message)

    def turn_started(self) -> None:
        self.ensure_turn()
        if self.awaiting:
            self.awaiting = False
            self.watcher.timer.cancel(self._startup)
            self.hooks.accepted()
        if not self.in_turn:
            self.in_turn, self.denied, self.calls.background_ended = True, None, False
            self.mishaps.clear()
            self.silence.release()
        self.changed()

    def turn_ended(self, text: str, failure: Cause | None) -> None:
        self.watcher.timer.cancel(self._startup)
        self.calls.end_turn()
        if self.in_turn:
            self.silence.hold()
        self.awaiting = self.in_turn = False
        self.turn_ended_at = self.watcher.timer.now()
        # After an interrupt the agent may claim anything, even success. Our record decides.
        if not self.interrupting:
            if failure is None and not text and self.mishaps and not self.denied:
                mishaps = "; ".join(self.mishaps)
                failure = Cause("empty", f"the turn ended with no answer, after: {mishaps}")
            if failure:
                self.answer = ""
                self.fail(failure)
            else:
                self.answer = text or self.answer
        self.changed()

    def call_ended(self, record: CallRecord) -> None:
        if record.status == "denied":
            self.denied = record
        elif record.status == "ok":
            self.denied = None
        if record.status not in ("ok", "cut_off"):
            result = one_line(self.watcher.secrets.mask(record.result[:10_000]), 200)
            self.mishaps.append(f"{record.call} ({record.status}) {result}".strip())
        call = record.call
        comparable = record.finished and (call.input or call.command)
        if comparable and self.watcher.policy.rules(call.tool, call.kind).detect_loops:
            stops.check_for_loop(self, record, self._loops)
        self.changed()

    def stop_call(self, watch: CallWatch) -> None:
        assert watch.stopped is not None
        if self._may_stop(f"{watch.call} hung"):
            self.start_chore(stops.stop_call, self, watch)

    @contextmanager
    def waiting(self, call: str | None = None) -> Iterator[None]:
        """Waiting for a person or another agent is not a hang."""
        self._waits += 1
        self.changed()
        try:
            with self.calls.clock_stopped(call):
                yield
        finally:
            self._waits -= 1
            self.changed()

    async def inspect(self, id: str | None) -> Sample | None:
        try:
            return await self.session.inspect(id)
        except Exception as error:
            self.journal.diagnostic(f"could not inspect its processes: {error!r}")
            return None

    def silence_limit(self) -> float:
        default = QUIET_MODEL_SILENCE if self.agent.quiet else MODEL_SILENCE
        return (self.journal.limits.model_silence or default) * (1 << self.silences)

    def count_silence(self, who: str) -> str:
        """Double the limit, in case that was a long thought, and describe what happened."""
        reason = f"{who} said nothing for {self.silence_limit():g} s"
        self.silences += 1
        return reason

    def _make_silence(self) -> Silence:
        if self.agent.reports_calls:
            return Silence(self.watcher, self.silence_limit, self._silent)
        silence = SilenceOnEvidence(self.watcher, self.silence_limit, self._silent)
        silence.inspect = lambda: self.inspect(None)
        return silence

    def _silent(self, evidence: Evidence | None) -> None:
        reason = self.count_silence("the model" if self.agent.reports_calls else "the agent")
        reason += f", and {evidence.reason}" if evidence else ""
        if self.watcher.mode == "warn":
            self.journal.decide("warn", f"would interrupt: {reason}", evidence=evidence)
        elif self._may_stop(reason):
            self.escalate(Trouble(reason, evidence=evidence))

    def _may_stop(self, reason: str) -> bool:
        self.stops += 1
        if self.stops > (allowed := self.services.retry.stops):
            self.fail(Cause("hang", f"{reason}, after {allowed} stops in this attempt"))
        return self.failure is None

    def _never_started(self) -> None:
        seconds, phase = self.journal.limits.startup, self.session.phase
        reason = f"the agent did not acknowledge the prompt in {seconds:g} s, while {phase}"
        if self.watcher.mode == "warn":
            self.journal.decide("warn", f"would end the process: {reason}")
        else:
            self.fail(Cause("startup", reason))
