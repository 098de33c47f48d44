"""One live agent: a nursery that feeds events to the transition table, and performs its actions."""

import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial

import attrs
import trio

from ..._core.agent_state import (
    AT_REST,
    ENDING,
    IN_TURN,
    UNACKNOWLEDGED,
    Action,
    Arm,
    Disarm,
    Do,
    Limit,
    On,
    Phase,
    Trigger,
    transition,
)
from ..._core.diagnosis.evidence import Evidence
from ..._core.errors import first_of
from ..._core.events import State
from ..._core.loops import STOP_AT, WARN_AT
from ..._core.outcome import Cause
from ..._core.turn import TurnLog
from ..._watchdog.containing import containing
from ..._watchdog.timer import Alarm
from ...agents import Agent, AgentError, Launch, Message, Session
from ..pending import Ask
from ..providers import ProviderUse
from ..record import Recorder
from ..services import Services
from . import wording
from .background import BackgroundWait
from .call import CallServices
from .calls import OpenCalls
from .control import RUNG_SECONDS, AgentControl
from .hooks import HookWaits
from .memory import MemoryGuard
from .question import Question
from .silence import Silence, SilenceLimit, SilenceOnEvidence

CLOSE_SECONDS = 3.0


@attrs.frozen
class Assignment:
    """The job that an agent works for. A conversation's agent gets a new one for each message."""

    record: Recorder
    forward: Ask | None = None
    """Asks whoever gave the job, if the agent's permissions are set to `forward`."""
    provider_use: ProviderUse | None = None
    context: Context = attrs.Factory(copy_context)
    """The context variables of whoever gave the job. The app's hooks run with them."""


@attrs.frozen(kw_only=True)
class Placement:
    """What an agent needs to know of the slot that holds it."""

    project: str
    keeps_process: bool
    on_change: Callable[[], object]
    """Called when the agent's phase or work changes, so that a pool can evict an idle agent."""
    find_assignment: Callable[[], Assignment | None]
    """Called when the agent begins to work although its last job is over."""


class LiveAgent:
    """One running agent, from its launch until its whole process tree is gone.

    An `AgentSlot` owns it. The job that holds the slot calls `send` and `wait_until_at_rest`, and
    the agent's adapter reaches it through a `Reporter`. Only `feed` changes its phase.
    """

    _tasks: trio.Nursery

    def __init__(
        self,
        services: Services,
        agent: Agent,
        launch: Launch,
        placement: Placement,
        assignment: Assignment,
    ) -> None:
        self.agent = agent
        self.launch = launch
        self.phase: Phase = Phase.IDLE
        self.assignment: Assignment = assignment
        self.turn: TurnLog = TurnLog(services.store.secrets)
        self.failure: Cause | None = None
        self.closed: trio.Event = trio.Event()
        self.closing_note: str | None = None
        self.left_running: tuple[str, ...] = ()
        """The background work that we ended with it."""
        self.trouble: Trigger = Trigger(On.TROUBLE)
        """What led to the latest interrupt."""
        self.silence_limit: SilenceLimit = SilenceLimit(quiet=agent.quiet)

        self._services = services
        self._timer = services.watcher.timer
        self._placement = placement
        self._control = AgentControl(self._timer)
        self._watcher = attrs.evolve(services.watcher, start_task=self.start_task)
        self._call_services = CallServices(
            self._watcher,
            self._control,
            self.silence_limit,
            placement.project,
            self.feed,
            lambda: self.phase is Phase.WORKING,
        )
        self.silence_limit.configured = assignment.record.limits.model_silence
        self.silence: Silence = self._make_silence()
        self.calls: OpenCalls = OpenCalls(self._call_services, self.silence, assignment.record)
        # A hook is a shell command, so it may run for as long as one.
        ceiling = self._watcher.policy.rules("shell", "shell").ceiling
        self.hooks: HookWaits = HookWaits(
            self._timer, self.calls, self.silence, ceiling, self._restart_startup
        )
        self._memory = MemoryGuard(self._call_services, self.calls, self.fail)

        self._message: Message | None = None
        self._alarm: Alarm | None = None
        self._background = trio.CancelScope()
        self._question: Question | None = None
        self._deferred: list[Trigger] = []
        self._waits = 0
        self._close_when_busy: bool | None = None
        self._life = trio.CancelScope(shield=True)

    # What the slot and the job call.

    def attach(self, session: Session) -> None:
        """The session reports to this agent, so it can only be made afterwards."""
        self._control.session = session

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._serve)
                try:
                    async with trio.open_nursery() as self._tasks:
                        task_status.started()
                        try:
                            await self._control.wait_until(lambda: self.closing)
                        finally:
                            self.close()
                            self._tasks.cancel_scope.cancel()
                finally:
                    await self._ask_to_exit()
        finally:
            self.closed.set()
            self.feed(Trigger(On.TREE_GONE))

    def take_on(self, assignment: Assignment) -> None:
        """Begin a conversation's next message, or a job's next attempt, in this process."""
        self.assignment = assignment
        self.calls.record = assignment.record
        self.turn = TurnLog(self._services.store.secrets)
        self.silence_limit.configured = assignment.record.limits.model_silence
        assignment.record.last_token_at = self._timer.now()
        self._memory.start()

    def send(self, message: Message) -> None:
        self._message = message
        if self.closing:
            # It ended while it was idle, which was no failure until now.
            self._note_failure(self._control.exit_cause(self._watcher.secrets, took_prompt=False))
        self.feed(Trigger(On.PROMPT))

    async def wait_until_at_rest(self) -> None:
        """Wait until the agent has answered, been interrupted, failed or begun to close."""
        await self._control.wait_until(
            lambda: self.phase in AT_REST or self.failure or self.closing
        )

    def close(self) -> None:
        """Begin to end the agent. `closed` is set once its whole tree is gone."""
        self.feed(Trigger(On.CLOSE))

    def fail(self, cause: Cause) -> None:
        self.feed(Trigger(On.FAILED, cause=cause))

    def start_task(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` until the agent closes. If it raises, the agent has failed."""
        if not self.closing:
            self.assignment.context.copy().run(self._tasks.start_soon, self._guard, work)

    @contextmanager
    def waiting(self, call: str | None = None) -> Iterator[None]:
        """Stop the clocks, since waiting for a person or another agent is not a hang."""
        self._waits += 1
        self._show_state()
        try:
            with self.calls.clock_stopped(call):
                yield
        finally:
            self._waits -= 1
            self._show_state()

    @property
    def record(self) -> Recorder:
        return self.assignment.record

    @property
    def session(self) -> Session:
        return self._control.session

    @property
    def closing(self) -> bool:
        return self.phase in ENDING

    @property
    def busy(self) -> bool:
        """Whether ending the agent now would cut off a turn or a call."""
        return self.phase in IN_TURN or self.phase in UNACKNOWLEDGED or bool(self.calls.open)

    @property
    def has_answered(self) -> bool:
        """Whether the job's answer is in, so that cutting the agent off would lose nothing."""
        if not self.turn.answer or self.busy:
            return False
        # A model that ends its turn with work alive may have said no more than "I am waiting".
        may_be_waiting = self.phase is Phase.BACKGROUND and self.session.takes_questions
        return not (may_be_waiting and self.calls.tasks.live and not self._placement.keeps_process)

    # Events in, actions out.

    def feed(self, event: Trigger) -> None:
        before = self.phase
        self.phase, actions = transition(before, event.kind)
        for action in actions:
            self._perform(action, event, before)
        if self.phase is not before:
            self._show_state()
        self._control.changed()

    def _perform(self, action: Action, event: Trigger, before: Phase) -> None:
        match action:
            case Do.NOTE_CALL:
                self._note_call(event)
            case Do.ADOPT:
                self._adopt()
            case Arm(limit):
                self._arm(limit)
            case Disarm(limit):
                self._disarm(limit)
            case Do.FORGET_ANSWER:
                self.turn.answer = ""
            case Do.SEND:
                self._send(event)
            case Do.ACCEPT:
                self.record.message_accepted()
            case Do.BEGIN_TURN:
                self.turn.begin_turn()
                self.calls.background_ended = False
            case Do.END_TURN_CALLS:
                self.calls.end_turn()
            case Do.TAKE_ANSWER:
                self._question = None
                self._note_failure(self.turn.end_turn(event.text, event.cause))
            case Do.POSE_QUESTION:
                self._question = Question(self.calls)
            case Do.BEGIN_REPLY if self._question:
                self._question.turn_started()
            case Do.TAKE_REPLY if self._question:
                self._note_failure(event.cause)
                self.turn.answer = self._question.take_reply(event.text, self.turn.answer)
            case Do.COUNT_STOP:
                self._count_stop(event.text)
            case Do.SHOW_STATE:
                self._show_state()
            case Do.FAIL:
                self._note_failure(event.cause)
            case Do.FAIL_STARTUP:
                self._fail_startup()
            case Do.BLAME_EXIT:
                self._blame_exit(before)
            case Do.INTERRUPT:
                self._begin_interrupt(event)
            case Do.DEFER:
                self._deferred.append(event)
            case Do.RAISE_DEFERRED:
                self.start_task(self._raise_deferred)
            case Do.SHUT_DOWN:
                self._shut_down(event, before)
            case Do.END_ALL_CALLS:
                self.calls.end_all()

    def _arm(self, limit: Limit) -> None:
        match limit:
            case Limit.STARTUP:
                if not self.hooks.excuses_agent:
                    expire = partial(self.feed, Trigger(On.STARTUP_EXPIRED))
                    self._alarm = self._timer.after(self.record.limits.startup, expire)
            case Limit.SILENCE:
                self.silence.release()
            case Limit.BACKGROUND:
                self._background = trio.CancelScope()
                self.start_task(partial(self._wait_for_background, self._background))
            case Limit.INTERRUPT:
                self._alarm = self._timer.after(RUNG_SECONDS, self._fail_interrupt)
            case Limit.CLOSE:
                pass  # `_ask_to_exit` and the reaper each bound their own part.

    def _disarm(self, limit: Limit) -> None:
        if limit is Limit.SILENCE:
            self.silence.hold()
        elif limit is Limit.BACKGROUND:
            self._background.cancel()
        else:
            self._timer.cancel(self._alarm)

    def _restart_startup(self) -> None:
        """The limit on starting does not run during a hook, and begins again after one."""
        if self.phase in UNACKNOWLEDGED:
            self._disarm(Limit.STARTUP)
            self._arm(Limit.STARTUP)

    def _adopt(self) -> None:
        if self.record.is_done and (assignment := self._placement.find_assignment()):
            self.take_on(assignment)

    def _send(self, event: Trigger) -> None:
        message = self._message
        if event.kind is not On.PROMPT:
            message = Message(
                id=uuid.uuid4().hex,
                text=event.text,
                task=message.task if message else "",
                about_background=True,
            )
        assert message is not None
        self.calls.cutting_off = False
        self.start_task(partial(self.session.send, message))

    def _note_call(self, event: Trigger) -> None:
        record = event.record
        assert record is not None
        self.turn.note_call(record)
        call = record.call
        if self.turn.denied is record:
            self.record.refused(f"denied: {call}")
        if self._watcher.policy.rules(call.tool, call.kind).detect_loops:
            match self.turn.loops.observe(record):
                case "warn":
                    self._report_loop(event, WARN_AT)
                    self.start_task(partial(self.session.tell, wording.repeating(call, WARN_AT)))
                case "stop":
                    self._report_loop(event, STOP_AT)
        if self.phase is Phase.BACKGROUND:
            self._show_state()

    def _report_loop(self, event: Trigger, times: int) -> None:
        assert event.record is not None
        call = event.record.call
        reason = f"it made the same call ({call}) {times} times, quickly, with the same result"
        if times < STOP_AT:
            self.record.decide("warn", reason, call=call.id, tool=call.tool)
        elif self._watcher.mode == "warn":
            self.record.decide("warn", f"would stop: {reason}", call=call.id, tool=call.tool)
        else:
            self._note_failure(Cause("loop", reason))

    def _note_failure(self, cause: Cause | None) -> None:
        if cause and self.failure is None:
            self.failure = cause
            self._control.gave_up = True
            self._control.changed()

    def _count_stop(self, reason: str) -> None:
        self.turn.stops += 1
        allowed = self._services.retry.stops
        if self.turn.stops > allowed:
            self._note_failure(Cause("hang", f"{reason}, after {allowed} stops in this attempt"))

    def _show_state(self) -> None:
        if not self.closing:
            state: State = "working"
            if self._waits:
                state = "waiting"
            elif self.calls.tasks.live and not self.busy:
                state = "monitoring"
            self.record.set_state(state)
        self._placement.on_change()

    # Limits that run out.

    def _make_silence(self) -> Silence:
        if self.agent.reports_calls:
            return Silence(self._timer, self.silence_limit, self._on_silence)
        return SilenceOnEvidence(
            self._watcher,
            self.silence_limit,
            self._on_silence,
            lambda: self._control.inspect(None, self.record),
        )

    def _on_silence(self, evidence: Evidence | None) -> None:
        reason = self.silence_limit.passed("the model" if self.agent.reports_calls else "the agent")
        if evidence:
            reason += f", and {evidence.reason}"
        if self.hooks.overdue:
            reason += f", and {self.hooks.overdue}"
        if self._watcher.mode == "warn":
            self.record.decide("warn", f"would interrupt: {reason}", evidence=evidence)
            return
        self._count_stop(reason)
        if self.failure is None:
            self.feed(Trigger(On.TROUBLE, reason, evidence=evidence))

    def _fail_startup(self) -> None:
        seconds = self.record.limits.startup
        doing = self.session.phase
        reason = f"the agent did not acknowledge the prompt in {seconds:g} s, while {doing}"
        if self.hooks.overdue:
            reason += f": {self.hooks.overdue}"
        if self._watcher.mode == "warn":
            self.record.decide("warn", f"would end the process: {reason}")
        else:
            self._note_failure(Cause("startup", reason))

    async def _wait_for_background(self, scope: trio.CancelScope) -> None:
        with scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            wait = BackgroundWait(
                self._call_services,
                self.calls,
                linger=not self._placement.keeps_process,
                question=self._question,
            )
            event = await wait.run()
            if not scope.cancel_called and self.failure is None:
                self.feed(event)

    # Interrupting the turn.

    def _begin_interrupt(self, trouble: Trigger) -> None:
        self.trouble = trouble
        if self.failure or not self.agent.can_interrupt:
            self._fail_interrupt()
            return
        watch = self.calls.open.get(trouble.call or "")
        self.record.decide(
            "interrupt",
            trouble.text,
            evidence=trouble.evidence,
            call=trouble.call,
            tool=watch.tool if watch else None,
        )
        self.calls.cutting_off = True
        self.start_task(self._interrupt)

    async def _interrupt(self) -> None:
        hung = self.trouble.call
        open_calls = self.calls.open
        doomed = [id for id, watch in open_calls.items() if id == hung or not watch.outlives_turn]

        def turn_has_ended() -> bool:
            return self.phase is Phase.CLEARING

        if not await self._control.interrupt_turn(doomed, turn_has_ended, self.record):
            self._fail_interrupt()
            return
        await self._control.wait_until(lambda: turn_has_ended() and hung not in open_calls)
        self.feed(Trigger(On.INTERRUPT_DONE))

    def _fail_interrupt(self) -> None:
        self._note_failure(Cause("hang", self.trouble.text))

    async def _raise_deferred(self) -> None:
        deferred, self._deferred = self._deferred, []
        for trouble in deferred:
            if trouble.call in self.calls.open:
                self.feed(trouble)

    # The agent's end.

    async def _serve(self) -> None:
        # The scope is shielded, so that even when we are cancelled the agent is asked to exit.
        with self._life:
            try:
                await self._guard(self.session.run)
            except* KeyboardInterrupt:
                # The job hears that we are closing before it is cancelled, and has no answer.
                self.fail(Cause("crash", "it was cut off by Ctrl-C"))
                raise
        self.feed(Trigger(On.EXITED))

    async def _guard(self, work: Callable[[], Awaitable[object]]) -> None:
        """An adapter's failure must fail this job alone, and never a sibling."""
        with containing(self._adapter_failed):
            await work()

    def _adapter_failed(self, raised: BaseException) -> None:
        error = first_of(raised)
        if isinstance(error, AgentError):
            self.fail(error.cause)
        else:
            message = f"the {self.agent.kind} adapter failed: {error!r}"
            self.record.diagnostic(message, error)
            self.fail(Cause("error", message))

    def _blame_exit(self, before: Phase) -> None:
        secrets = self._watcher.secrets
        if before in (Phase.INTERRUPTING, Phase.CLEARING, Phase.INTERRUPTED):
            self._fail_interrupt()
        elif before in UNACKNOWLEDGED:
            self._note_failure(self._control.exit_cause(secrets, took_prompt=before is Phase.ASKED))
        elif before in IN_TURN or self.calls.open:
            self._note_failure(self._control.exit_cause(secrets, took_prompt=True))

    def _shut_down(self, event: Trigger, before: Phase) -> None:
        self.calls.cutting_off = True
        self.hooks.forget_all()
        for watch in self.calls.open.values():
            watch.pause()
        if event.kind is On.CLOSE:
            in_turn = before in IN_TURN or before in UNACKNOWLEDGED
            self._close_when_busy = in_turn or bool(self.calls.open)
            self.left_running = tuple(self.calls.background_work().values())

    async def _ask_to_exit(self) -> None:
        async def ask(busy: bool) -> None:
            self.closing_note = await self.session.close(busy=busy)

        try:
            if self._close_when_busy is not None:
                with trio.move_on_after(CLOSE_SECONDS, shield=True):
                    await self._guard(partial(ask, self._close_when_busy))
        finally:
            self._life.cancel()
