"""The watch on one open call.

While a call is on time, its watch is one alarm on the shared timer. Once it is late, the alarm
starts one task, in a cancel scope that the call's end cancels. `Watch._supervise` is that task:
it waits, looks, asks, hands back or stops, in that order.
"""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal

import attrs
import trio

from .._core.calls import Deadline, Kind
from .._core.deadlines.policy import Policy
from .._core.decision import Action, Decision
from .._core.diagnosis.evidence import Evidence, Sample
from .._core.diagnosis.looks import Looks
from .._core.diagnosis.snapshot import Snapshot
from .._core.diagnosis.stacks import Stacks
from .._core.secrets import Secrets
from .._core.settings import Mode
from .._core.tiebreak import Overdue, Verdict
from .tiebreak import BoundedTiebreaker
from .timer import Alarm, Timer

LOOK_SECONDS = 20.0
STACK_SECONDS = 2.0  # No decision waits longer than this for a stack.
EARLY_STACK_SECONDS = 6.0
TIEBREAKER_TURNS = 5
LONGEST_EXTENSION = 4  # One verdict can give a call at most this many more deadlines.


@attrs.frozen
class Watcher:
    """What the watches of one agent, or of one watchdog, share."""

    start_task: Callable[[Callable[[], Awaitable[object]]], object]
    """Starts a task in the nursery that owns these calls."""
    timer: Timer
    policy: Policy
    secrets: Secrets
    mode: Mode = "enforce"
    tiebreaker: BoundedTiebreaker | None = None


class Watch:
    """Keeps one call's clock, and decides what becomes of the call if it is late.

    Whoever opened the call owns its watch. A subclass says how the call is inspected, handed back
    and stopped, and where decisions are recorded.
    """

    # The defaults live on the class, so that a call which returns in time pays for none of them.
    stopped: Decision | None = None
    evidence: Evidence | None = None
    """What the latest look found."""
    inspectable = False
    """Whether `inspect` can tell us anything, so that looking before the deadline is worthwhile."""
    asks_tiebreaker = True
    left_to_model = False
    """Whether the model has its turn back, so that only proof or the ceiling may stop the call."""
    job = ""
    _alarm: Alarm | None = None
    _looks: Looks | None = None
    _scope: trio.CancelScope | None = None
    _round: trio.CancelScope | None = None
    _resumed: trio.Event | None = None
    _progress_at = -math.inf
    _worked_until = 0.0
    _tried_hand_back = False
    _verdicts = 0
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
    """How long the call will have run when it is next overdue."""

    # What a subclass provides.

    async def inspect(self) -> Sample | None:
        return ()

    async def read_stacks(self, snapshot: Snapshot, into: dict[int, Stacks], *, slow: bool) -> None:
        """Add each process's stacks as they are read. With `slow`, use every reader."""

    def may_stop_on_proof(self) -> bool:
        """Whether a call that nothing can wake is of no use to anybody."""
        return True

    def own_timeout(self) -> float:
        """For how long after its last output the bare agent would let the call run, if we know."""
        return 0.0

    def working(self) -> str | None:
        """Give a reason to count the call as working, if there is one that no sample shows."""
        return None

    def since_last_token(self) -> float | None:
        return None

    def may_release(self, evidence: Evidence) -> bool:
        """Whether this is a server that nobody waits for, and so needs no deadline."""
        return False

    def can_hand_back(self, *, overdue: bool) -> bool:
        return False

    def needs_model(self, *, overdue: bool) -> bool:
        """Whether the looks so far are reason enough to hand the call back."""
        return self.looks.proves_stuck or self.looks.calls_for_hand_back(overdue=overdue)

    def looked(self, evidence: Evidence) -> None:
        """Called after each look, whether or not it leads to a decision."""

    def decided(self, decision: Decision) -> None:
        """Record a decision."""
        raise NotImplementedError

    async def hand_back(self, evidence: Evidence) -> None:
        """Give the model its turn, with the call alive. Set `left_to_model` once it has it."""
        raise NotImplementedError

    async def carry_out(self, stop: Decision) -> None:
        """End the call."""

    # The call's clock.

    def begin(self, ran_for: float = 0.0) -> None:
        timer = self._watcher.timer
        deadline = self.deadline
        self._started = timer.now() - ran_for
        self.due = late = deadline.seconds
        if self.inspectable:
            late = min(deadline.first_look, late / 2)
        self._alarm = timer.at(self._started + late, self._start_task)

    def end(self, *, returned: bool) -> float:
        """Close the watch, and return how long the call ran.

        Only a call that `returned` by itself teaches us how long such calls take.
        """
        elapsed = self.elapsed
        self._ended = True
        self._watcher.timer.cancel(self._alarm)
        if self._scope is not None:
            self._scope.cancel()
        if returned and self.stopped is None:
            self._watcher.policy.returned(self.deadline, elapsed)
        return elapsed

    @property
    def elapsed(self) -> float:
        """The call's running time, which leaves out pauses and suspensions."""
        if self._pauses:
            return self._paused_at - self._started
        return self._watcher.timer.now() - self._started

    @property
    def paused(self) -> bool:
        return self._pauses > 0

    @property
    def looks(self) -> Looks:
        """What we have seen of the call, and when to look again. It is made on first use."""
        if self._looks is None:
            usual = partial(self._watcher.policy.usual, self.deadline)
            secrets = self._watcher.secrets
            self._looks = Looks(self.deadline, secrets, early=self.inspectable, usual=usual)
        return self._looks

    def progress(self) -> None:
        """Say that the call is getting somewhere."""
        self._progress_at = self.elapsed

    def pause(self) -> None:
        if not self._pauses:
            self._paused_at = self._watcher.timer.now()
            self._resumed = trio.Event()
            self._reconsider()
        self._pauses += 1

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses and self._resumed is not None:
            self._started += self._watcher.timer.now() - self._paused_at
            self._resumed.set()

    # What can be done to the call from outside its task.

    def extend(self, seconds: float, reason: str) -> None:
        """Put the deadline off, though never past the ceiling."""
        if not self._ended and self.stopped is None:
            self._extend_to(max(self.due, self.elapsed) + seconds, reason)
            self._reconsider()

    def stop(
        self,
        reason: str,
        evidence: Evidence | None = None,
        verdict: Verdict | None = None,
        *,
        learn: bool = True,
    ) -> None:
        """Decide to stop the call. With `learn`, the next call like it gets a longer deadline."""
        if self._ended or self.stopped is not None:
            return
        self.stopped = self._decision("stop", reason, evidence, verdict)
        if learn:
            self._watcher.policy.stopped(self.deadline)
        self.decided(self.stopped)
        self._reconsider()
        self._start_task()

    def condemn(
        self,
        reason: str,
        evidence: Evidence | None = None,
        verdict: Verdict | None = None,
        *,
        learn: bool = True,
    ) -> None:
        """Stop the call or, in warn mode, only say that we would."""
        if self._watcher.mode == "enforce":
            self.stop(reason, evidence, verdict, learn=learn)
            return
        self.due = self.deadline.ceiling
        self.looks.give_up()
        self.decided(self._decision("warn", f"would stop: {reason}", evidence, verdict))
        self._reconsider()

    # The task of a late call.

    def _start_task(self) -> None:
        if self._scope is None:
            self._watcher.timer.cancel(self._alarm)
            self._scope = trio.CancelScope()
            self._watcher.start_task(self._supervise)

    def _reconsider(self) -> None:
        """Abandon the look or the question that is under way, since its answer would be stale."""
        if self._round is not None:
            self._round.cancel()

    async def _supervise(self) -> None:
        assert self._scope is not None
        with self._scope:
            at_ceiling = False
            while not (self.stopped or at_ceiling):
                with trio.CancelScope() as self._round:
                    await self._look_until_ceiling()
                    at_ceiling = True
            if not self._ended and not self.stopped:
                await self.reach_ceiling()
        # This is outside the scope, since the call's end must not cut our clean-up short.
        if self.stopped:
            await self.carry_out(self.stopped)
        else:
            self._scope = None  # In warn mode a person may still stop it, in a new task.

    async def reach_ceiling(self) -> None:
        self.condemn(await self.account(f"it reached its ceiling of {self.deadline.ceiling:g} s"))

    async def account(self, reason: str) -> str:
        """Add to a reason where the call now is, and how long it usually takes."""
        await self._locate("quick" if self.looks.has_all_stacks else "all", STACK_SECONDS)
        return self.looks.account(reason)

    async def _locate(self, readers: Literal["quick", "all"], seconds: float) -> None:
        snapshot = self.looks.snapshot
        if snapshot is None or not snapshot.is_local or snapshot.ownership == "shared":
            return
        found: dict[int, Stacks] = {}
        with self._watcher.timer.move_on_after(seconds):
            await self.read_stacks(snapshot, found, slow=readers == "all")
        await trio.lowlevel.checkpoint_if_cancelled()
        self.looks.take_stacks(found, readers)

    async def _look_until_ceiling(self) -> None:
        timer = self._watcher.timer
        while self._pauses and self._resumed is not None:
            await self._resumed.wait()
        # The ceiling holds however long a look or a question takes.
        with timer.move_on_at(self._started + self.deadline.ceiling):
            while (planned := self.looks.next_at(self.due)) < self.deadline.ceiling:
                await timer.sleep_until(self._started + planned)
                evidence = await self._look(planned)
                await self._respond(evidence, overdue=planned >= self.due)
                may_hand_back = self._may_hand_back(overdue=False)
                if readers := self.looks.stacks_wanted(may_hand_back=may_hand_back):
                    # A reader has only the time that we would have slept.
                    spare = self.looks.next_at(self.due) - self.elapsed
                    await self._locate(readers, max(0.0, min(spare, EARLY_STACK_SECONDS)))
            await trio.sleep_forever()
        await trio.lowlevel.checkpoint_if_cancelled()

    async def _look(self, planned: float) -> Evidence:
        looks = self.looks
        with self._watcher.timer.move_on_after(LOOK_SECONDS) as reading:
            sample = await self.inspect()
        await trio.lowlevel.checkpoint_if_cancelled()
        if reading.cancelled_caught:
            evidence = looks.missed(planned)
        else:
            evidence = looks.take(
                sample,
                planned=planned,
                elapsed=self.elapsed,
                due=self.due,
                reported=self._reported_work(),
                keep_looking=self.left_to_model or self._may_hand_back(overdue=False),
            )
        self.evidence = evidence
        self.looked(evidence)
        return evidence

    async def _respond(self, evidence: Evidence, *, overdue: bool) -> None:
        looks = self.looks
        if looks.proves_stuck and self.may_stop_on_proof():
            # The proof does not depend on the deadline, so the next deadline need not grow.
            self.condemn(await self.account(evidence.reason), evidence, learn=False)
            return
        if looks.awaits_proof:
            return
        if self.needs_model(overdue=overdue) and self._may_hand_back(overdue=overdue):
            await self._try_hand_back(evidence)
        if not overdue:
            return

        following = self.elapsed + self.deadline.seconds
        if self.may_release(evidence):
            self.decided(self._decision("release", "it listens on a port", evidence))
        elif self.left_to_model:
            self.due = min(following, self.deadline.ceiling)
        elif looks.is_healthy or looks.proves_stuck:
            self._worked_until = self.elapsed
            self._extend_to(following, evidence.reason, evidence)
        else:
            await self._judge_in_doubt(evidence)

    def _may_hand_back(self, *, overdue: bool) -> bool:
        return not self._tried_hand_back and self.can_hand_back(overdue=overdue)

    async def _try_hand_back(self, evidence: Evidence) -> None:
        evidence = attrs.evolve(evidence, reason=await self.account(evidence.reason))
        self._tried_hand_back = True
        if self._watcher.mode == "enforce":
            await self.hand_back(evidence)
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            self.decided(self._decision("warn", f"would hand back: {evidence.reason}", evidence))

    async def _judge_in_doubt(self, evidence: Evidence) -> None:
        """The call is overdue, we have no proof either way, and its model cannot be asked."""
        if self._waits_longer(evidence):
            return
        # It is asked only now, so that the worst tiebreaker stops nothing sooner than we would.
        answer = await self._ask_tiebreaker(evidence)
        # A tiebreaker may shield itself. Its verdict must not act on a call that has moved on.
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._waits_longer(evidence):
            return
        if isinstance(answer, Verdict):
            await self._obey(answer, evidence)
            return
        reason = f"it passed its deadline of {self.deadline.seconds:.4g} s: {evidence.reason}"
        if answer:
            reason += f" (the tiebreaker {answer})"
        self.condemn(await self.account(reason), evidence)

    def _waits_longer(self, evidence: Evidence) -> bool:
        """Extend the call if we have a reason of our own to."""
        now = self.elapsed
        deadline = self.deadline
        if woke := self._reported_work():
            evidence = Evidence("working", woke, deadline.seconds / 2, finding="working")
        reason = evidence.reason
        # No evidence is not evidence of a hang. This counts from when it was last seen working,
        # so that a long build still gets its time for the upload that ends it.
        patience = self._worked_until + max(2 * deadline.seconds, deadline.cold_start)
        granted = self.looks.printed_at + own if (own := self.own_timeout()) else 0.0

        if woke or self.looks.has_prospect:
            self._worked_until = now
            self._extend_to(now + deadline.seconds, reason, evidence)
        elif now < granted:
            self._extend_to(granted, f"{reason}, but the agent itself would still wait", evidence)
        elif evidence.state == "unknown" and now < patience:
            self._extend_to(patience, reason, evidence)
        else:
            return False
        return True

    async def _ask_tiebreaker(self, evidence: Evidence) -> Verdict | str | None:
        """Return its verdict, or why it gave none, or None if it was not asked."""
        watcher = self._watcher
        if (
            watcher.tiebreaker is None
            or not self.asks_tiebreaker
            or self._verdicts >= TIEBREAKER_TURNS
            or not watcher.policy.rules(self.tool, self.kind).tiebreaker
        ):
            return None
        self._verdicts += 1
        overdue = Overdue(
            tool=self.tool,
            input=self.input,
            elapsed=round(self.elapsed, 3),
            deadline=self.deadline,
            evidence=evidence,
            since_last_token=self.since_last_token(),
            remaining=round(self.deadline.ceiling - self.elapsed, 3),
            output=self.looks.output,
            job=self.job,
        )
        return await watcher.tiebreaker.ask(overdue)

    async def _obey(self, verdict: Verdict, evidence: Evidence) -> None:
        deadline = self.deadline
        reason = f"{evidence.reason}, and the tiebreaker says: {verdict.reason}"
        if verdict.action == "kill":
            self.condemn(await self.account(reason), evidence, verdict)
            return
        seconds = max(verdict.seconds or deadline.seconds, deadline.floor / 2)
        seconds = min(seconds, LONGEST_EXTENSION * deadline.seconds)
        self._extend_to(self.elapsed + seconds, reason, evidence, verdict)

    def _reported_work(self) -> str | None:
        window = self.deadline.seconds / 2
        if reason := self.working():
            return reason
        if self._progress_at >= min(self.due, self.elapsed) - window:
            return f"it reported progress in the last {window:.3g} s"
        return None

    def _extend_to(
        self,
        due: float,
        reason: str,
        evidence: Evidence | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        self.due = min(due, self.deadline.ceiling)
        decision = self._decision("extend", reason, evidence, verdict)
        self.decided(attrs.evolve(decision, due=round(self.due, 3)))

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
