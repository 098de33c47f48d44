"""One open call of an agent: how it is inspected, handed back and stopped."""

from collections.abc import Callable

import attrs
import trio

from ..._core.agent_state import On, Trigger
from ..._core.calls import CallClock, ToolCall
from ..._core.deadlines.policy import FIRST_LOOK
from ..._core.decision import Decision
from ..._core.diagnosis.evidence import Evidence, Sample
from ..._core.diagnosis.snapshot import Snapshot
from ..._core.diagnosis.stacks import Stacks
from ..._os import measuring
from ..._watchdog.watch import STACK_SECONDS, Watch, Watcher
from ..record import Recorder
from . import wording
from .control import RUNG_SECONDS, AgentControl
from .silence import Silence, SilenceLimit


@attrs.frozen
class CallServices:
    """What the calls of one live agent share."""

    watcher: Watcher
    control: AgentControl
    silence_limit: SilenceLimit
    project: str
    feed: Callable[[Trigger], None]
    """Passes an event to the agent's transition table."""
    is_in_turn: Callable[[], bool]


class CallWatch(Watch):
    """The watch on a tool call or a subagent. The agent's `OpenCalls` owns it."""

    inspectable = True
    moved = False
    """Whether the model has gone on, while the call runs in the background."""
    handing_back: Evidence | None = None
    """Why we asked for it to be moved, if it was we who asked."""
    outlives_turn = False
    signalled = False
    """Whether the agent has been asked to stop it. Until then, it may yet finish."""
    excuses: Silence | None = None
    """The silence of the model that waits for it."""
    silence: Silence | None = None
    """A subagent's own silence, once we know that its events reach us."""
    said = ""
    """The last thing that a subagent said, which stands in for a missing result."""
    _is_hang = True
    _granted = 0.0
    _was_sent_away = False
    """Whether the model went on so soon that it must have meant the call to run beside it."""

    def __init__(
        self,
        services: CallServices,
        record: Recorder,
        call: ToolCall,
        owner: "CallWatch | None",
        release: Callable[[str], None],
    ) -> None:
        self._services = services
        self._watcher = services.watcher
        self._release = release
        self.record = record
        self.job = record.id
        self.call = call
        self.tool = call.tool
        self.kind = call.kind
        self.input = call.input
        self.owner = owner
        """The subagent that made this call."""
        self.inner: dict[CallWatch, None] = {}
        """The open calls of this subagent."""
        self.closed = trio.Event()
        self.deadline = self._watcher.policy.deadline(
            services.project, call.tool, call.kind, call.command, call.timeout, call.background
        )
        self.seq = record.call_started(call, self.deadline)

    def can_hand_back(self, *, overdue: bool) -> bool:
        if self.moved:
            # Its model has its turn already, and lacks only what we have seen.
            session = self._services.control.session
            is_server = self.evidence is not None and self.evidence.finding == "serving"
            may_tell = session.polls_calls and self.call.parent is None and not is_server
            return may_tell and self._services.is_in_turn()
        # A subagent that ends its turn to wait loses its shells, so it keeps them while it can.
        if self.call.parent is not None and not overdue:
            return False
        return self._services.control.session.can_hand_back(self.call.id)

    def may_stop_on_proof(self) -> bool:
        """A process that sleeps for ever may be there to hold a pipe or a lock for later calls."""
        return not (self._was_sent_away and self.left_to_model and self._services.is_in_turn())

    def own_timeout(self) -> float:
        rules = self._watcher.policy.rules(self.tool, self.kind)
        is_new = self.deadline.basis.startswith("cold start") and not rules.cold_start_is_configured
        return (
            self._services.control.session.shell_timeout if is_new and self.kind == "shell" else 0.0
        )

    async def explain_timeout(self) -> str | None:
        """Say what we know of a call that the agent's own timeout has just moved or killed."""
        if self.stopped:
            return None
        seen = self.evidence if self.looks.is_diagnosed else None
        # A short timeout comes before our first look, and a killed call has only our last one.
        with self._watcher.timer.move_on_after(STACK_SECONDS):
            if isinstance(sample := await self.inspect(), Snapshot):
                self.looks.snapshot = sample
        account = await self.account(seen.reason if seen else "it had not finished")
        if not (seen or self.looks.stacks):
            return None
        return wording.timed_out(self.call, self.elapsed, account, self._advice)

    @property
    def _advice(self) -> str:
        return wording.how_to_see_more(self.looks.snapshot, self.looks.stacks)

    @property
    def in_doubt(self) -> bool:
        """Whether only the model can say if this call is worth waiting for."""
        return self.left_to_model and self.looks.is_in_doubt

    def pause(self) -> None:
        super().pause()
        self._store_clock()

    def resume(self) -> None:
        super().resume()
        self._store_clock()

    def extend_for_person(self, seconds: float) -> None:
        self.extend(min(seconds, self.deadline.ceiling), "a person gave it more time")
        self._granted = self.due
        self._store_clock()

    def _store_clock(self) -> None:
        clock = CallClock(
            began=self.record.at - self.elapsed,
            stopped_at=self.elapsed if self.paused else None,
            due=self.due,
            granted=self._granted,
            is_moved=self.moved,
        )
        self.record.call_clock(self.seq, clock)

    def _store_diagnosis(self, evidence: Evidence | None) -> None:
        if evidence and self.looks.is_diagnosed and self.seq in self.record.running:
            self.record.call_diagnosed(self.seq, attrs.evolve(evidence, places=self.looks.places))

    async def account(self, reason: str) -> str:
        account = await super().account(reason)
        self._store_diagnosis(self.evidence)  # Its stacks have just been read.
        return account

    def note_moved(self) -> None:
        """The agent says that the model has gone on without this call."""
        self.moved = self.outlives_turn = True
        self.left_to_model = self._services.control.session.takes_questions
        self._store_clock()
        if evidence := self.handing_back:
            self.decided(self._decision("hand_back", evidence.reason, evidence))
        else:
            self._was_sent_away = self.elapsed < FIRST_LOOK
            self.record.tally.tool_timeouts += 1

    def heard(self) -> None:
        """An event came from inside this subagent."""
        self.progress()
        if self.silence is None:
            self.silence = Silence(self._watcher.timer, self._services.silence_limit, self._silent)
            self.silence.release()
        self.silence.heard(self._watcher.timer.now())
        if self.owner:
            self.owner.progress()

    def stop_for_person(self) -> None:
        """A person's stop is no hang, so it teaches nothing and counts toward no cap."""
        self._is_hang = False
        self.stop("a person asked for that", learn=False)

    async def inspect(self) -> Sample | None:
        return await self._services.control.inspect(self.call.id, self.record)

    async def read_stacks(self, snapshot: Snapshot, into: dict[int, Stacks], *, slow: bool) -> None:
        await measuring.read_stacks(snapshot, into, slow=slow)

    def working(self) -> str | None:
        return "a call inside it is open" if self.inner else None

    def since_last_token(self) -> float | None:
        return round(self._watcher.timer.now() - self.record.last_token_at, 3)

    def may_release(self, evidence: Evidence) -> bool:
        return self.moved and evidence.listening

    def looked(self, evidence: Evidence) -> None:
        self._store_diagnosis(evidence)
        if self.moved:
            self._services.feed(Trigger(On.WORK_CHANGED))

    def decided(self, decision: Decision) -> None:
        self.record.decision(attrs.evolve(decision, call=self.call.id))
        if decision.action == "stop" and self._is_hang:
            self._services.feed(Trigger(On.CALL_HUNG, f"{self.call} hung"))
        elif decision.action == "extend":
            self._store_clock()
        elif decision.action == "release":
            self._release(self.call.id)

    async def hand_back(self, evidence: Evidence) -> None:
        """Like each rung, this is confirmed by what follows from it, and not by a reply."""
        control = self._services.control
        if self.moved:
            note = wording.looks_hung(self.call, self.elapsed, evidence.reason, self._advice)
            with self._watcher.timer.move_on_after(RUNG_SECONDS):
                if await control.session.tell(note):
                    self.decided(self._decision("hand_back", evidence.reason, evidence))
            return
        self.handing_back = evidence
        note = wording.handed_back(self.call, self.elapsed, evidence.reason, self._advice)
        with self._watcher.timer.move_on_after(RUNG_SECONDS):
            if await control.session.hand_back(self.call.id, note):
                await control.wait_until(lambda: self.moved)
        self.handing_back = None

    async def carry_out(self, stop: Decision) -> None:
        control = self._services.control
        if control.gave_up:
            return

        def signal() -> bool:
            self.signalled = not self.closed.is_set()
            return self.signalled

        note = wording.stopped(str(self.call), self.elapsed, stop.reason)
        if not control.session.explains_stops:
            note = f"the supervisor stopped {self.call}, because {stop.reason}"
        has_ended = self.closed.is_set
        await control.stop_work(self.call.id, note, has_ended, self.record, signal, self.looks)
        if self.closed.is_set():
            await self.record.take_checkpoint()
        else:
            reason = f"{self.call} hung: {stop.reason}"
            self._services.feed(Trigger(On.TROUBLE, reason, call=self.call.id))

    def _silent(self, _: Evidence | None) -> None:
        self.condemn(self._services.silence_limit.passed("its model"))
