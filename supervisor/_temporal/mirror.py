"""Keep the submitter's row of a job in step with the worker that runs it."""

import attrs

from .._batch.executor import Ticket
from .._core.checkpoint import Checkpoint
from .._core.job_phase import JobPhase
from .._core.launch_record import LaunchRecord
from .._core.names import run_name
from .._core.outcome import Cause, Outcome, Status, Tally
from .._core.settings import Caps
from .._store.engine.store import Store
from .._store.log import JobLog
from .link import Execution
from .payloads import Progress, outcome_so_far, unpack

_LEFT = Cause("cancelled", "its batch was stopped, and the workers go on with it")


class Mirror:
    """Writes what heartbeats say into a job's row, and charges the job's spend to its batch."""

    def __init__(self, store: Store, ticket: Ticket, stored: Checkpoint | None) -> None:
        """`stored` is what the row had from earlier runs, which the batch has counted already."""
        assert ticket.budget is not None
        self._ticket = ticket
        self._budget = ticket.budget
        self._log = JobLog(store, ticket.place)
        self._worker: str | None = None
        self.head = stored or _head_of(ticket.earlier or Outcome(ticket.id, "pending"))
        """The job's checkpoint without its text and calls, as we last saw it."""
        self._charged = attrs.evolve(self.head.tally)

    def allowance(self) -> Caps:
        def most(name: str, used: float, least: float) -> float | None:
            left = self._budget.left(name)
            return None if left is None else max(used + left, least)

        charged = self._charged
        calls = most("calls", charged.calls, 1)
        tokens = most("tokens", charged.tokens.total, 1)
        return Caps(
            calls=int(calls) if calls else None,
            tokens=int(tokens) if tokens else None,
            cost=most("cost", charged.cost or 0.0, 1e-9),
        )

    def begin(self) -> None:
        """Note that the job waits for a worker."""
        self._log.progress(self._at, "queued", JobPhase.QUEUED, self.head)

    def see(self, execution: Execution) -> None:
        if execution.progress:
            done = unpack(execution.progress, Progress).checkpoint
            # A heartbeat counts the open attempt as spent, and a row's head does not.
            spent = max(0, done.attempts - 1) if execution.worker else done.attempts
            self._take(attrs.evolve(done, attempts=spent))
        if execution.worker != self._worker:
            self._end_attempt(None)
            self._begin_attempt(execution)
        if self._worker:
            self._log.progress(self._at, "working", self.head.phase, self.head)
        else:
            self.begin()

    def see_end(self, outcome: Outcome) -> None:
        self._take(_head_of(outcome))
        self._end_attempt(outcome.cause)
        self._log.progress(self._at, "working", self.head.phase, self.head)

    def leave(self) -> None:
        """Record how the job stands as its submitter stops following it."""
        has_begun = self._worker or self.head.attempts
        head = attrs.evolve(self.head, attempts=self.head.attempts + bool(self._worker))
        self._end_attempt(None)
        status: Status = "interrupted" if has_begun else "pending"
        self._log.finish(outcome_so_far(self._ticket.id, status, _LEFT, head))

    @property
    def _at(self) -> float:
        return max(self.head.at, self.head.elapsed)

    def _take(self, done: Checkpoint) -> None:
        ticket = self._ticket
        ours = (
            run_name(ticket.place.batch, ticket.id, ticket.place.key)
            if ticket.job.worktree
            else None
        )
        done = attrs.evolve(done, worktree=done.worktree or self.head.worktree or ours)
        self.head = attrs.evolve(done, text="", thinking="", calls=(), cut_off=(), stops=())
        # A worker that takes over may know of less than an earlier heartbeat did.
        before = self._charged
        calls = max(0, done.tally.calls - before.calls)
        tokens = max(0, done.tally.tokens.total - before.tokens.total)
        cost = max(0.0, (done.tally.cost or 0.0) - (before.cost or 0.0))
        before.calls += calls
        if tokens:
            before.tokens = done.tally.tokens
        if cost:
            before.cost = done.tally.cost
        self._budget.spend(calls, tokens, cost)

    def _begin_attempt(self, execution: Execution) -> None:
        self._worker = execution.worker
        if self._worker:
            self._log.attempt_started(self._at, self.head.attempts + 1, None, self.head.agent)
            settings = {"workflow": execution.id}
            self._log.launched(LaunchRecord((), self._worker, execution.memo.cwd, settings))
            self._log.note(f"on the worker {self._worker}")

    def _end_attempt(self, cause: Cause | None) -> None:
        if self._worker:
            self._log.attempt_ended(self._at, None, cause)
            self._log.note(None)
        self._worker = None


def _head_of(outcome: Outcome) -> Checkpoint:
    tally = Tally(
        calls=outcome.calls,
        tool_timeouts=outcome.tool_timeouts,
        tokens=outcome.tokens,
        cost=outcome.known_cost or outcome.cost,
        unpriced=outcome.cost is None and outcome.known_cost > 0,
    )
    return Checkpoint(
        outcome.id,
        "",
        conversation_id=outcome.conversation_id,
        elapsed=outcome.elapsed,
        attempts=outcome.attempts,
        tally=tally,
        agent=outcome.agent,
    )
