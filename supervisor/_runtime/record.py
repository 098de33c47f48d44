"""What one job has done. Everything goes through here to its subscribers and the store."""

import inspect
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import attrs

from .._core import events
from .._core.calls import CallClock, CallRecord, CallStatus, Deadline, ToolCall
from .._core.checkpoint import Checkpoint, with_calls
from .._core.decision import STOPS, Action, Decision
from .._core.diagnosis.evidence import Evidence
from .._core.errors import StoreError
from .._core.job_phase import JobPhase, JobState, JobTrigger, advance
from .._core.launch_record import LaunchRecord
from .._core.outcome import Cause, Outcome, Status, Tally, Tokens
from .._core.result import Result
from .._core.settings import Limits
from .._core.tail import Tail
from .._core.text import one_line
from .._store import queries
from .._store.log import JobLog, JobPlace
from .._watchdog.containing import containing
from .._watchdog.logs import masked_traceback
from .._watchdog.timer import Alarm
from .bus import JobBus
from .job_clock import JobClock
from .services import Services

HOOK_SECONDS = 2.0
SAVE_TEXT_AFTER = 0.5
# A kill takes at most one heartbeat off the stored length of a job and its calls. They slow down
# when nothing has begun for a while, so that hundreds of quiet jobs cost little.
HEARTBEAT = 5.0
SLOW_HEARTBEAT = 30.0
SLOW_AFTER = 60.0
CALLS_IN_MEMORY = 500  # older ones are read back from the store
RESULTS_IN_MEMORY = 4 << 20
STORED_DIAGNOSTICS = 200
STORED_TRACEBACK = 4_000  # characters
MOST_REFUSALS = 20


class Recorder:
    """The record of one job, over all its attempts. The job's `JobHandle` owns it.

    It is the end of the line: it calls nothing in the runtime.
    """

    def __init__(
        self,
        services: Services,
        place: JobPlace,
        limits: Limits,
        start: Checkpoint,
        trial_of: str | None,
    ) -> None:
        """`start` says what was done before we took the job on, which is usually nothing."""
        known = services.store.secrets
        self.id: str = start.job
        self.limits = limits
        self.log: JobLog = JobLog(services.store, place)
        self.bus: JobBus = JobBus(services.bus, services.store.wall_clock)
        self.state: events.State = "queued"
        self.spent: int = start.attempts
        """How many attempts have been used up."""
        self.attempt: int = start.attempts
        """The number of the latest attempt."""
        self.attempt_is_open: bool = False
        self.accepted: int = 0
        """How many of the job's messages an agent has taken."""
        self.last_token_at: float = 0.0
        """When the model last produced anything, on the timer's clock."""
        self.tally: Tally = attrs.evolve(start.tally)
        self.stops: list[Decision] = list(start.stops)
        self.conversation_id: str | None = start.conversation_id
        self.agent: str | None = start.agent
        self.model: str | None = None
        self.answer = start.answer and known.unseal(start.answer)
        """The agent's answer, from when it is given until the job's check has judged it."""
        self.check_output = ""
        self.saved: Any = known.unseal_state(start.state)
        self.text: Tail = Tail(start.text, known)
        self.new_paragraph: bool = bool(start.text)
        self.running: dict[int, CallRecord] = {}

        self._services = services
        self._store = services.store
        self._timer = services.watcher.timer
        self._start = attrs.evolve(start, text="", thinking="", calls=(), cut_off=(), stops=())
        self._thinking = Tail(start.thinking, known)
        self._calls = deque(sorted(start.calls + start.cut_off, key=lambda record: record.start))
        self._result_size = sum(len(record.result) for record in self._calls)
        self._all_calls_in_memory = True
        at = max(start.at, start.elapsed, *(r.start + r.duration for r in self._calls))
        self._clock = JobClock(self._timer.now, at, start.elapsed)
        self._job_state = JobState(goes_on_in=start.phase)
        self._trial_of = trial_of
        self._refusals = list(start.refusals)
        self._attempt_began = 0.0, 0, 0
        self._launch = LaunchRecord()
        self._heard_at = self._timer.now()
        self._awaiting_price = False
        self._diagnostics = 0
        self._save_alarm: Alarm | None = None
        self._heartbeat: Alarm | None = None
        self._last_head: Checkpoint | None = None

    @property
    def is_done(self) -> bool:
        return self.state == "done"

    @property
    def phase(self) -> JobPhase:
        return self._job_state.phase

    def advance(self, trigger: JobTrigger) -> None:
        """Only the job's own loop calls this."""
        self._job_state = advance(self._job_state, trigger)
        self._heard_at = self._timer.now()
        if self._job_state.goes_on_in is JobPhase.ATTEMPT:
            self.answer = None
        self.changed()

    @property
    def at(self) -> float:
        return self._clock.at(self._timer.now())

    @property
    def elapsed(self) -> float:
        """What counts against `total`."""
        return self._clock.elapsed

    def wait_for_provider(self, seconds: float, reason: str) -> None:
        """The agent itself waits to try its provider again, which is not charged to `total`."""
        self.decide("pause", one_line(self._store.secrets.mask(reason), 500))
        self._clock.excuse(seconds, self.limits.provider_wait)

    def heard(self) -> None:
        """Note a sign of life that leaves no other trace, such as a check's output."""
        self._heard_at = self._timer.now()
        self._save_later()

    def begin(self) -> None:
        self._clock.begin()

    @contextmanager
    def paused(self, reason: str | None = None, seconds: float | None = None) -> Iterator[None]:
        """Stop charging the job's time. `seconds` is how long the pause is expected to last."""
        with self._clock.paused():
            self.log.note(reason, seconds)
            self.set_state("paused")
            try:
                yield
            finally:
                self.log.note(None)

    @contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        """Stop charging the job's time while it waits for other jobs."""
        with self._clock.paused():
            self.log.note(reason)
            try:
                yield
            finally:
                self.log.note(None)
                self.heard()

    async def back_off(self, reason: str, seconds: float) -> None:
        self.log.note(reason, seconds)
        await self._timer.sleep(seconds)
        self.log.note(None)

    @property
    def start(self) -> Checkpoint:
        """What the job began with, apart from its text and its calls."""
        return self._start

    def works_in(self, worktree: str, cwd: str | None, task: str) -> None:
        """Say which worktree the job has, and what it is to do in which folder of that."""
        self._start = attrs.evolve(self._start, worktree=worktree, cwd=cwd, task=task)
        self.changed()

    def number_after(self, resumes: int) -> None:
        self.bus.number_after(resumes)
        self.log.resumed(resumes)

    def import_history(self, start: Checkpoint) -> None:
        """Give the store the rows of work that was done elsewhere."""
        for seq, record in enumerate(self._calls, 1):
            self.log.call(seq, record)
        self.tally.calls = max(self.tally.calls, len(self._calls))
        self.log.text.add(0.0, "text", start.text)
        for decision in start.stops:
            self.log.decision(decision)

    def emit(self, event: events.JobEvent) -> None:
        self.bus.publish(event)

    def set_state(self, state: events.State) -> None:
        if self.state not in (state, "done"):
            self.state = state
            self._heard_at = self._timer.now()
            self.emit(events.StateChanged(self.id, self.at, state))
            self.changed()

    def said(self, text: str, parent: str | None, now: float) -> None:
        at = self._clock.at(now)
        self.bus.publish_text(self.id, at, text, parent)
        if parent is None:
            if self.new_paragraph:
                self.new_paragraph = False
                text = f"\n\n{text}" if self.text.length else text
            self.text.add(text)
        self.log.text.add(at, "text", text, parent)
        if self._save_alarm is None:
            self._save_later()

    def thought(self, text: str, parent: str | None) -> None:
        self.emit(events.Thinking(self.id, self.at, text, parent))
        if parent is None:
            self._thinking.add(text)
        self.log.text.add(self.at, "thinking", text, parent)
        self._save_later()

    def diagnostic(self, message: str, error: BaseException | None = None) -> None:
        # Masked before it is cut short, or half of a secret could stay.
        message = one_line(self._store.secrets.mask(message), 500)
        traceback = masked_traceback(error, self._store.secrets)
        self.emit(events.Diagnostic(self.id, self.at, message, traceback))
        self._diagnostics += 1
        if self._diagnostics <= STORED_DIAGNOSTICS and self.state != "done":
            whole = f"{message}\n{traceback[-STORED_TRACEBACK:]}"
            self.log.text.add(self.at, "diagnostic", whole.rstrip())
            self._save_later()

    def call_started(self, call: ToolCall, deadline: Deadline) -> int:
        """Return the call's number in this job."""
        self.tally.calls += 1
        seq = self.tally.calls
        at = self.at
        record = self.running[seq] = CallRecord(
            call, "running", "", self.attempt, at, 0.0, deadline
        )
        self.log.call(seq, record)
        self.emit(events.CallStarted(self.id, at, call, deadline))
        self.changed()
        return seq

    def call_diagnosed(self, seq: int, evidence: Evidence) -> None:
        """Store what a late call is doing, so that `show` and `status` can say it."""
        known = self.running[seq]
        before = known.evidence
        # Leaving a call alone is no decision, but whoever watches a silent job wants to know why.
        if evidence.finding == "waiting" and (before is None or before.finding != "waiting"):
            self.diagnostic(f"{known.call} is left alone, since {evidence.reason}")
        if before is None or (before.reason, before.places) != (evidence.reason, evidence.places):
            self.running[seq] = attrs.evolve(known, evidence=evidence)
            self.log.call(seq, self.running[seq])
            self.changed()

    def call_clock(self, seq: int, clock: CallClock) -> None:
        self.log.call_clock(seq, clock)
        self.changed()

    def call_ended(self, seq: int, status: CallStatus, result: str, duration: float) -> CallRecord:
        self._heard_at = self._timer.now()
        began = self.running.pop(seq)
        record = CallRecord(
            began.call,
            status,
            result,
            began.attempt,
            began.start,
            round(duration, 3),
            began.deadline,
            began.evidence,
        )
        self._calls.append(record)
        self._result_size += len(record.result)
        while len(self._calls) > CALLS_IN_MEMORY or self._result_size > RESULTS_IN_MEMORY:
            self._result_size -= len(self._calls.popleft().result)
            self._all_calls_in_memory = False
        self.log.call(seq, record)
        self._store.before_commit(self._services.save_estimates)
        self.emit(events.CallEnded(self.id, self.at, record))
        self.changed()
        return record

    def spend(self, tokens: Tokens, cost: float | None) -> None:
        self.tally.tokens += tokens
        if cost is not None:
            self.tally.cost = round((self.tally.cost or 0.0) + cost, 9)
        self._awaiting_price = cost is None
        self.emit(events.Usage(self.id, self.at, tokens, cost))
        self._save_later()

    def decide(self, action: Action, reason: str, **details: Any) -> None:
        self.decision(Decision(self.id, 0.0, action, reason, **details))

    def decision(self, decision: Decision) -> None:
        decision = attrs.evolve(decision, job=self.id, at=self.at)
        if decision.action in STOPS:
            self.stops.append(decision)
        self.emit(decision)  # This gives it its number and its time, so it is stored afterwards.
        self.log.decision(decision)
        self.changed()

    def refused(self, what: str) -> None:
        """Note a denied call or an unanswered question, which a person should hear of."""
        what = one_line(self._store.secrets.mask(what), 300)
        if what not in self._refusals and len(self._refusals) < MOST_REFUSALS:
            self._refusals.append(what)

    def message_accepted(self) -> None:
        self.accepted += 1

    def next_request_id(self) -> str:
        # Not a count: a late answer must not fit a request that a resumed job makes.
        return f"{self.log.place.key[:8]}-{secrets.token_hex(3)}"

    def attempt_started(self, resumed: str | None) -> None:
        self.attempt = self.spent + 1
        self.attempt_is_open = True
        self._heard_at = self._timer.now()
        self.new_paragraph = True
        self._attempt_began = self.at, self.text.length, self._thinking.length
        self.log.attempt_started(self.at, self.attempt, resumed, self.agent)
        self.set_state("working")
        self.emit(events.AttemptStarted(self.id, self.at, self.attempt, self.agent, self.model))
        self.changed()

    def launched(self, launch: LaunchRecord) -> None:
        """Say how the agent of the open attempt was started."""
        if self.attempt_is_open:
            self._launch = launch
            self.log.launched(launch)

    def billed(self, account: str, *, is_metered: bool) -> None:
        if self._launch.account != account:
            self.launched(attrs.evolve(self._launch, account=account))
            self.emit(events.Billed(self.id, self.at, account, is_metered))

    def attempt_ended(self, pid: int | None, cause: Cause | None) -> None:
        self.attempt_is_open = False
        self.tally.unpriced |= self._awaiting_price
        self.log.attempt_ended(self.at, pid, cause)
        self.emit(events.AttemptEnded(self.id, self.at, self.attempt, cause))
        self.changed()

    def discard_attempt(self) -> None:
        since, text, thinking = self._attempt_began
        self._thinking.cut_back(thinking)
        self.log.text.discard()
        self.emit(events.Discarded(self.id, self.at, since, self.text.cut_back(text).lstrip("\n")))

    def over_cap(self, *, reached: bool = False) -> Cause | None:
        """With `reached`, having nothing left counts too."""
        tally = self.tally
        limits = self.limits
        for name, used, cap in (
            ("calls", tally.calls, limits.calls),
            ("tokens", tally.tokens.total, limits.tokens),
            ("cost", tally.cost or 0.0, limits.cost),
        ):
            if cap is not None and (used > cap or (reached and used == cap and name != "calls")):
                return Cause("cap", f"it reached its cap on {name}: {used:g} of {cap:g}")
        return None

    def head(self) -> Checkpoint:
        """A checkpoint without the parts that have rows of their own."""
        return attrs.evolve(
            self._start,
            task="",
            conversation_id=self.conversation_id,
            elapsed=self.elapsed,
            at=self.at,
            attempts=self.spent,
            state=self.saved,
            agent=self.agent,
            answer=self.answer,
            phase=self._job_state.goes_on_in,
            refusals=tuple(self._refusals),
            tally=attrs.evolve(self.tally, unpriced=self.tally.unpriced or self._awaiting_price),
        )

    async def checkpoint(self) -> Checkpoint:
        calls = None
        if not self._all_calls_in_memory:
            with suppress(StoreError):  # the latest calls are better than none
                await self._store.flush()
                calls = await self._store.read(lambda db: queries.calls(db, self.log.place.key))
        # The time since the job ended must not be charged to whoever carries it on.
        head = self._last_head or self.head()
        return attrs.evolve(
            with_calls(head, calls or [*self._calls, *self.running.values()]),
            task=self._start.task,
            text=str(self.text),
            thinking=str(self._thinking),
            stops=tuple(self.stops),
        )

    async def take_checkpoint(self) -> None:
        """Bring the row up to date, and give the app's hook a checkpoint and a moment for it."""
        self.changed()
        hook = self._services.on_checkpoint
        if hook is None:
            return
        checkpoint = await self.checkpoint()

        def failed(error: BaseException) -> None:
            self.diagnostic(f"on_checkpoint failed: {error!r}", error)

        with self._timer.move_on_after(HOOK_SECONDS) as scope, containing(failed):
            if inspect.isawaitable(result := hook(checkpoint)):
                await result
        if scope.cancelled_caught:
            self.diagnostic(f"on_checkpoint did not return in {HOOK_SECONDS:g} s")

    def finish(
        self,
        status: Status,
        cause: Cause | None,
        answer: str,
        returncode: int | None,
        ended_background: tuple[str, ...],
        result: Result | None,
    ) -> Outcome:
        """Close the record, and queue the outcome for the store."""
        self.advance(JobTrigger.SUCCEEDED if status == "succeeded" else JobTrigger.ENDED)
        tally = self.tally
        exit_code = signal = None
        if returncode is not None and returncode < 0:
            signal = -returncode
        else:
            exit_code = returncode
        outcome = Outcome(
            id=self.id,
            status=status,
            text=answer or str(self.text),
            attempts=self.attempt,
            calls=tally.calls,
            stops=tuple(self.stops),
            tool_timeouts=tally.tool_timeouts,
            tokens=tally.tokens,
            cost=None if tally.unpriced else tally.cost,
            exit_code=exit_code,
            signal=signal,
            cause=cause,
            ended_background=ended_background,
            conversation_id=self.conversation_id,
            elapsed=self.elapsed,
            agent=self.agent,
            model=self.model,
            known_cost=tally.cost or 0.0,
            check_output=self.check_output,
            refusals=tuple(self._refusals),
            result=result,
            trial_of=self._trial_of,
        )
        self.state = "done"
        self._timer.cancel(self._save_alarm)
        self._timer.cancel(self._heartbeat)
        self.log.text.save(self.at, whole=True)
        self._last_head = self.head()
        self.log.progress(self.at, "done", self.phase, self._last_head)
        self.log.finish(outcome)
        return outcome

    def changed(self) -> None:
        """Have the job's row brought up to date in the next commit."""
        self._store.before_commit(self._save)

    def _save_later(self) -> None:
        if self._save_alarm is None and self.state != "done":
            self._save_alarm = self._timer.after(SAVE_TEXT_AFTER, self.changed)

    def _save(self) -> None:
        if self.state != "done":
            self._timer.cancel(self._save_alarm)
            self._save_alarm = None
            self.log.text.save(self.at)
            silence = self._timer.now() - max(self._heard_at, self.last_token_at)
            self.log.progress(self.at, self.state, self.phase, self.head(), silence)
            self._plan_heartbeat()

    def _plan_heartbeat(self) -> None:
        """Have the row's times brought up to date soon, in case we are killed."""
        self._timer.cancel(self._heartbeat)
        self._heartbeat = None
        is_under_way = self.attempt_is_open or self.phase in (JobPhase.SAVING, JobPhase.CHECKING)
        if is_under_way and not self._store.inline:
            starts = [self._attempt_began[0], *(call.start for call in self.running.values())]
            period = HEARTBEAT if self.at - max(starts) < SLOW_AFTER else SLOW_HEARTBEAT
            # All jobs choose the same moments, and so share one commit.
            when = (self._timer.now() // period + 1) * period
            self._heartbeat = self._timer.at(when, self._beat)

    def _beat(self) -> None:
        self.log.time_has_passed(self.at, self.elapsed)
        self._plan_heartbeat()
