"""The watch on one open call: look at its deadline, and stop it only on evidence."""

import math
from typing import Any

import attrs
import trio

from .._core.calls import Deadline, Kind, one_line
from .._core.decision import Action, Decision
from .._core.evidence import Evidence, Sample, weigh
from .._core.policy import Policy
from .._core.secrets import Secrets
from .._core.settings import Mode
from .._core.tiebreak import Overdue, Tiebreaker, Verdict
from .timer import Alarm, Timer

TIEBREAKER_SECONDS = 30.0
TIEBREAKER_TURNS = 5
TIEBREAKERS_AT_ONCE = 8
LONGEST_EXTENSION = 4  # deadlines, for one verdict


@attrs.define
class Watcher:
    """What all watches share."""

    nursery: trio.Nursery
    timer: Timer
    policy: Policy
    secrets: Secrets
    mode: Mode = "enforce"
    tiebreaker: Tiebreaker | None = None
    askers: trio.CapacityLimiter = attrs.Factory(lambda: trio.CapacityLimiter(TIEBREAKERS_AT_ONCE))


class Watch:
    """Subclasses say how a call is inspected and stopped, and where decisions go."""

    # Defaults live on the class, so that a call which returns in time pays for none of them.
    stopped: Decision | None = None
    inspectable = False
    """Whether `inspect` can tell us anything, so that a baseline is worth taking."""
    asks_tiebreaker = True
    _alarm: Alarm | None = None
    _task: trio.CancelScope | None = None
    _baseline: Sample | None = None
    _baseline_at = 0.0
    _progress_at = -math.inf
    _worked_until = 0.0
    _turns = 0
    _pauses = 0
    _paused_at = 0.0
    _ended = False

    _watcher: Watcher
    _started: float
    tool: str
    kind: Kind
    input: Any
    deadline: Deadline
    due: float
    """How long the call will have run when we next look at it."""

    async def inspect(self) -> Sample | None:
        return ()

    def working(self) -> str | None:
        """A reason to count the call as working that no sample shows."""
        return None

    def since_last_token(self) -> float | None:
        return None

    def is_server(self, evidence: Evidence) -> bool:
        return False

    def decided(self, decision: Decision) -> None:
        """Record a decision, and carry it out if it is a stop or a release."""
        raise NotImplementedError

    def begin(self) -> None:
        self._started = self._watcher.timer.now()
        self.due = self.deadline.seconds
        self._arm()

    def end(self, *, returned: bool) -> float:
        """Close the watch. Only a call that `returned` by itself is a sample."""
        elapsed = self.elapsed
        self._ended = True
        self._disarm()
        if returned and self.stopped is None:
            self._watcher.policy.returned(self.deadline, elapsed)
        return elapsed

    @property
    def elapsed(self) -> float:
        """Running time: without pauses and suspensions."""
        return (self._paused_at if self._pauses else self._watcher.timer.now()) - self._started

    @property
    def paused(self) -> bool:
        return self._pauses > 0

    def progress(self) -> None:
        """Say that the call is getting somewhere."""
        self._progress_at = self.elapsed

    def pause(self) -> None:
        if not self._pauses:
            self._paused_at = self._watcher.timer.now()
            self._disarm()
        self._pauses += 1

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._started += self._watcher.timer.now() - self._paused_at
            self._arm()

    def extend(self, seconds: float, reason: str) -> None:
        """Put the next look off, though never past the ceiling."""
        self._extend_to(max(self.due, self.elapsed) + seconds, reason)

    def stop(
        self,
        reason: str,
        evidence: Evidence | None = None,
        verdict: Verdict | None = None,
        *,
        learn: bool = True,
    ) -> None:
        """A stop that was not for being late, such as a person's, has nothing to `learn` from."""
        if not self._ended and self.stopped is None:
            self._disarm()
            self.stopped = self._decision("stop", reason, evidence, verdict)
            if learn:
                self._watcher.policy.stopped(self.deadline)
            self.decided(self.stopped)

    def _arm(self) -> None:
        if self._pauses or self._ended or self.stopped:
            return
        timer, deadline = self._watcher.timer, self.deadline
        if self.due >= deadline.ceiling:
            self._alarm = timer.at(self._started + deadline.ceiling, self._at_ceiling)
        elif self.inspectable:
            # Starting up always looks like work, so only the last half of a deadline counts.
            self._alarm = timer.at(self._started + self.due - deadline.seconds / 2, self._at_half)
        else:
            self._alarm = timer.at(self._started + self.due, self._at_deadline)

    def _disarm(self) -> None:
        self._watcher.timer.cancel(self._alarm)
        if self._task is not None:
            self._task.cancel()

    def _at_half(self) -> None:
        self._alarm = self._watcher.timer.at(self._started + self.due, self._at_deadline)
        self._task = trio.CancelScope()
        self._watcher.nursery.start_soon(self._take_baseline, self._task)

    def _at_deadline(self) -> None:
        self._disarm()
        # The ceiling holds however long the look takes.
        ceiling = self._started + self.deadline.ceiling
        self._alarm = self._watcher.timer.at(ceiling, self._at_ceiling)
        self._task = trio.CancelScope()
        self._watcher.nursery.start_soon(self._look, self._task)

    def _at_ceiling(self) -> None:
        self._condemn(f"it reached its ceiling of {self.deadline.ceiling:g} s")

    async def _take_baseline(self, scope: trio.CancelScope) -> None:
        with scope:
            self._baseline, self._baseline_at = await self.inspect(), self.elapsed

    async def _look(self, scope: trio.CancelScope) -> None:
        with scope:
            evidence = await self._gather()
            verdict, failure = None, ""
            if evidence.state != "working" and not self.is_server(evidence):
                verdict, failure = await self._ask(evidence)
                evidence = self._reported_work() or evidence  # it may have woken meanwhile
            # Whatever ends, pauses or extends the call cancels this scope, and nothing is awaited
            # from here on. So a verdict never acts on a call that has moved on.
            if not scope.cancel_called:
                self._judge(evidence, verdict, failure)

    def _reported_work(self) -> Evidence | None:
        window = self.deadline.seconds / 2
        reason = self.working()
        if reason is None and self._progress_at >= self.due - window:
            reason = f"it reported progress in the last {window:.3g} s"
        return Evidence("working", reason, window) if reason else None

    async def _gather(self) -> Evidence:
        sample = await self.inspect()
        window = self.elapsed - self._baseline_at if self.inspectable else self.deadline.seconds / 2
        evidence = weigh(self._baseline, sample, window)
        masked = (one_line(self._watcher.secrets.mask(p), 200) for p in evidence.processes)
        evidence = attrs.evolve(evidence, processes=tuple(masked))
        if evidence.state != "working" and (work := self._reported_work()):
            return attrs.evolve(evidence, state="working", reason=work.reason)
        return evidence

    async def _ask(self, evidence: Evidence) -> tuple[Verdict | None, str]:
        """The tiebreaker's verdict, or what went wrong with it."""
        watcher = self._watcher
        if (
            watcher.tiebreaker is None
            or not self.asks_tiebreaker
            or self._turns >= TIEBREAKER_TURNS
            or not watcher.policy.rules(self.tool, self.kind).tiebreaker
        ):
            return None, ""
        self._turns += 1
        overdue = Overdue(
            watcher.secrets.mask(self.tool),
            watcher.secrets.mask_data(self.input),
            round(self.elapsed, 3),
            attrs.evolve(self.deadline, key=watcher.secrets.mask(self.deadline.key)),
            evidence,
            self.since_last_token(),
            round(self.deadline.ceiling - self.elapsed, 3),
        )
        with watcher.timer.move_on_after(TIEBREAKER_SECONDS):
            try:
                async with watcher.askers:
                    verdict = await watcher.tiebreaker(overdue)
            except Exception as error:
                return None, f"failed with {type(error).__name__}: {error}"
            if not isinstance(verdict, Verdict):
                return None, "gave no verdict"
            reason = one_line(watcher.secrets.mask(verdict.reason), 500)
            return attrs.evolve(verdict, reason=reason), ""
        return None, f"did not answer in {TIEBREAKER_SECONDS:g} s"

    def _judge(self, evidence: Evidence, verdict: Verdict | None, failure: str) -> None:
        now, deadline, reason = self.elapsed, self.deadline, evidence.reason
        if failure:
            reason += f" (the tiebreaker {one_line(self._watcher.secrets.mask(failure), 200)})"
        # No evidence is not evidence of a hang. This counts from when it was last seen working,
        # so that a long build still gets its time for the upload that ends it.
        patience = self._worked_until + max(2 * deadline.seconds, deadline.cold_start)

        if self.is_server(evidence):
            self.decided(self._decision("release", "it listens on a port", evidence))
        elif evidence.state == "working":
            self._worked_until = now
            self._extend_to(now + deadline.seconds, reason, evidence)
        elif verdict:
            reason = f"{reason}, and the tiebreaker says: {verdict.reason}"
            if verdict.action == "kill":
                self._condemn(reason, evidence, verdict)
            else:
                wanted = verdict.seconds or deadline.seconds
                seconds = min(max(wanted, deadline.floor / 2), LONGEST_EXTENSION * deadline.seconds)
                self._extend_to(now + seconds, reason, evidence, verdict)
        elif evidence.state == "unknown" and now < patience:
            self._extend_to(patience, reason, evidence)
        else:
            self._condemn(f"it passed its deadline of {deadline.seconds:.4g} s: {reason}", evidence)

    def _extend_to(
        self,
        due: float,
        reason: str,
        evidence: Evidence | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        if not self._ended and self.stopped is None:
            self._disarm()
            self.due = min(due, self.deadline.ceiling)
            self._arm()
            decision = self._decision("extend", reason, evidence, verdict)
            self.decided(attrs.evolve(decision, due=round(self.due, 3)))

    def _condemn(
        self, reason: str, evidence: Evidence | None = None, verdict: Verdict | None = None
    ) -> None:
        if self._watcher.mode == "enforce":
            self.stop(reason, evidence, verdict)
            return
        self._disarm()
        if self.elapsed < self.deadline.ceiling:
            self.due = self.deadline.ceiling
            self._arm()
        self.decided(self._decision("warn", f"would stop: {reason}", evidence, verdict))

    def _decision(
        self,
        action: Action,
        reason: str,
        evidence: Evidence | None = None,
        verdict: Verdict | None = None,
    ) -> Decision:
        return Decision(
            job="",
            at=round(self._watcher.timer.now(), 3),
            action=action,
            reason=reason,
            tool=self.tool,
            elapsed=round(self.elapsed, 3),
            deadline=self.deadline,
            evidence=evidence,
            verdict=verdict,
        )
