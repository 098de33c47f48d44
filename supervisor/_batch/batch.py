"""Take a list of jobs to their outcomes, going on from wherever an earlier run stopped."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import attrs
import trio

from .._core.checkpoint import Checkpoint
from .._core.errors import InputError, StoreError
from .._core.outcome import Cause, Outcome, Status
from .._core.text import one_line
from .._os.child import run_briefly
from .._os.environment import child_environment
from .._runtime.job_spec import Job, limits_for
from .._runtime.runner import Runner
from .._store import history
from .._store.codec import storable
from .._watchdog.nursery import open_quiet_nursery
from .budget import Budget
from .executor import Executor, Ticket
from .ledger import Entry, Ledger
from .local import Local
from .scheduler import Scheduler
from .settings import BatchSettings
from .summary import summarise

SAME_LAUNCH_FAILURES = 3
REQUEST_POLL = 1.0
NOTIFY_SECONDS = 60.0
NOTIFY_WHEN_STOPPING = 3.0
HALT_NEWS_WAITS = 60.0  # for the running jobs to end, so that one message can tell it all


@attrs.frozen
class BatchResult:
    name: str
    outcomes: tuple[Outcome, ...] = attrs.field(repr=False)
    """One for each job, in the order given."""
    halted: str | None = None
    """Why the batch stopped short, if it did."""

    @property
    def succeeded(self) -> bool:
        return all(outcome.status == "succeeded" for outcome in self.outcomes)

    @property
    def summary(self) -> str:
        return summarise(self.name, self.outcomes, self.halted)


class Batch:
    def __init__(
        self,
        runner: Runner,
        name: str,
        jobs: Sequence[Job],
        settings: BatchSettings,
        *,
        on_outcome: Callable[[Outcome], object],
        say: Callable[[str], object],
        elsewhere: Executor | None = None,
    ) -> None:
        """`jobs` have passed `check_jobs`. With `elsewhere`, none of them runs on this machine."""
        if not name.strip():
            raise InputError("the batch's name is empty")
        if elsewhere and settings.worktrees:
            raise InputError("worktrees are made only for jobs that run on this machine")
        self.name = storable(name)
        self.counts = Counter[str]()
        """Of outcomes by status."""
        self.running: dict[str, Ticket] = {}
        self.held: str | None = None
        self.halted: str | None = None
        self.result: BatchResult | None = None
        """Set as `run` ends, even if it is cancelled."""

        self._services, self._store = runner.services, runner.services.store
        self._settings, self._elsewhere = settings, elsewhere
        self._on_outcome, self._say = on_outcome, say
        self._ledger = Ledger(self._store, self.name, jobs)
        self._entries = self._ledger.entries
        self._budget = Budget(settings)
        self._launch_failures = "", 0
        self._halting = trio.Event()
        self._scheduler = Scheduler(
            self._work,
            slots=settings.jobs,
            stagger=0.0 if elsewhere else settings.stagger,
            admit=self._admit,
            on_skip=self._skip,
            seed=self._services.seed,
        )
        self._local = Local(
            runner,
            self.name,
            settings,
            self._budget,
            aside=self._scheduler.aside,
            halt=self._halt,
            hold=self._hold,
            say=say,
        )

    async def run(self, *, rerun_failed: bool = False) -> BatchResult:
        async with self._ledger.locked():
            await self._ledger.read(self._budget, rerun_failed, self._say)
            if not self._elsewhere:
                await self._local.check([e.job for e in self._entries.values() if not e.outcome])
            await self._ledger.write()
            stopped = True
            try:
                self._plan()
                async with open_quiet_nursery() as nursery:
                    nursery.start_soon(self._notify_of_halt)
                    # Nobody outside a simulation could ask in time.
                    if not self._services.clock.simulated:
                        nursery.start_soon(self._follow_requests)
                    await self._scheduler.run()
                    nursery.cancel_scope.cancel()
                stopped = False
            finally:
                with trio.CancelScope(shield=True):  # SQLite's busy limit bounds it
                    await self._close_the_rest()
                    result = self.result = self._so_far()
                    if stopped:
                        await self._notify(NOTIFY_WHEN_STOPPING)
        await self._notify(NOTIFY_SECONDS)
        return result

    def _plan(self) -> None:
        kept = [entry.outcome for entry in self._entries.values() if entry.outcome]
        if kept:
            self._say(f"{len(kept):,} of {len(self._entries):,} jobs are kept from an earlier run")
        for outcome in kept:
            self._announce(outcome)
        for id, entry in self._entries.items():
            self._scheduler.add(id, entry.job.after, lane=entry.job.agent.provider)
        # Successes first, so that no failure skips one of them.
        for outcome in sorted(kept, key=lambda outcome: outcome.status != "succeeded"):
            self._scheduler.settle(outcome.id, outcome.status == "succeeded")

    async def _admit(self) -> None:
        if not self._elsewhere:
            await self._local.admit()
        if reason := self._budget.over_cap(reached=True):
            self._halt(reason)

    async def _work(self, id: str) -> bool:
        entry = self._entries[id]
        ticket = self.running[id] = Ticket(id, entry.job, entry.place, entry.rerun, entry.earlier)
        if self._elsewhere:
            outcome = await self._run_elsewhere(self._elsewhere, entry, ticket)
        else:
            outcome = await self._local(ticket)
        del self.running[id]
        self._announce(outcome)
        self._halt_if_hopeless(entry.job, outcome)
        return outcome.status == "succeeded"

    async def _run_elsewhere(self, execute: Executor, entry: Entry, ticket: Ticket) -> Outcome:
        log = self._ledger.log(entry)
        log.progress(0.0, "working", Checkpoint(entry.id, ""))
        outcome = await execute(ticket)
        self._budget.count(outcome.calls, outcome.tokens.total, outcome.cost)
        log.finish(outcome)
        with suppress(StoreError):
            await self._store.flush()
        return outcome

    def _halt_if_hopeless(self, job: Job, outcome: Outcome) -> None:
        """The jobs in the queue would only fail in the same way."""
        kind, message = (outcome.cause.kind, outcome.cause.message) if outcome.cause else ("", "")
        last, times = self._launch_failures
        times = (times + 1 if message == last else 1) if kind in ("launch", "startup") else 0
        self._launch_failures = message, times
        if times >= SAME_LAUNCH_FAILURES:
            self._halt(f"{times} jobs in a row could not start: {message}")
        elif kind == "login":
            self._halt(f"the agent of {job.id} is not logged in: {message}")
        elif kind == "provider" and limits_for(job, self._services.limits).provider_wait:
            self._halt(f"{job.id} gave up: {message}")

    def _skip(self, id: str, because: str) -> None:
        # After a halt it is left pending, since what it comes after may yet succeed.
        if self._entries[id].outcome is None and not self.halted:
            cause = Cause("dependency", f"it comes after {because}, which did not succeed")
            self._finish(attrs.evolve(self._unstarted(id), status="skipped", cause=cause))

    def _halt(self, reason: str) -> None:
        if not self.halted:
            self.halted = one_line(self._store.secrets.mask(reason), 500)
            self._scheduler.halt()
            self._halting.set()
            history.note_batch(self._store, self.name, f"it halted: {self.halted}")
            self._say(f"the batch halts, and its queue stays pending: {self.halted}")

    def _hold(self, reason: str | None) -> None:
        self.held = reason
        if not self.halted:
            note = reason and f"no new job starts while {reason}"
            history.note_batch(self._store, self.name, note)
            self._say(note or "no job is held back any more")

    async def _follow_requests(self) -> None:
        """A person cancels or retries a job by marking its row, from this process or another."""
        while True:
            await trio.sleep(REQUEST_POLL)
            with suppress(StoreError):
                cancels, retries = await self._store.read(
                    lambda db: history.requests(db, self.name)
                )
                for act, rows in ((self._cancel, cancels), (self._retry, retries)):
                    for id, key in rows:
                        if id in self._entries and self._entries[id].place.key == key:
                            act(id)

    def _cancel(self, id: str) -> None:
        if id in self.running:
            self.running[id].cancelled.set()
        elif self._entries[id].outcome is None and self._scheduler.state(id) != "running":
            self._finish(history.cancelled(self._unstarted(id)))
            self._scheduler.settle(id, False)

    def _retry(self, id: str) -> None:
        for again in () if self.halted else self._scheduler.retry(id):
            entry = self._entries[again]
            if entry.outcome:
                self.counts[entry.outcome.status] -= 1
            if again == id:
                self._ledger.start_over(entry)
            self._ledger.queue(entry)

    async def _close_the_rest(self) -> None:
        """Each job gets an outcome, also when the batch halts or is stopped."""
        keys = [ticket.place.key for ticket in self.running.values()]
        rows = []
        with suppress(StoreError):
            rows = await self._store.read(lambda db: [history.find_jobs(db, k)[0] for k in keys])
        self.running.clear()
        ended = {row.id: row.outcome for row in rows if row.state is None}
        why = f"halted: {self.halted}" if self.halted else "was stopped"
        cause, rest = Cause("cancelled", f"its batch {why}"), []
        for id, entry in self._entries.items():
            if entry.outcome is None:
                so_far = self._unstarted(id)
                status: Status = "interrupted" if so_far.attempts else "pending"
                rest.append(ended.get(id) or attrs.evolve(so_far, status=status, cause=cause))
                self._ledger.log(entry).finish(rest[-1])
        for outcome in rest:  # only now, since `on_outcome` may be what has raised
            self._announce(outcome)

    def _unstarted(self, id: str) -> Outcome:
        return self._entries[id].earlier or Outcome(id, "pending")

    def _finish(self, outcome: Outcome) -> None:
        self._ledger.log(self._entries[outcome.id]).finish(outcome)
        self._announce(outcome)

    def _announce(self, outcome: Outcome) -> None:
        self._entries[outcome.id].outcome = outcome
        self.counts[outcome.status] += 1
        self._on_outcome(outcome)

    def _so_far(self) -> BatchResult:
        outcomes = (e.outcome or Outcome(id, "pending") for id, e in self._entries.items())
        return BatchResult(self.name, tuple(outcomes), self.halted)

    async def _notify_of_halt(self) -> None:
        await self._halting.wait()
        await trio.sleep(HALT_NEWS_WAITS)
        await self._notify(NOTIFY_SECONDS)

    async def _notify(self, seconds: float) -> None:
        if not (command := self._settings.notify):
            return
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        summary = self._store.text(self._so_far().summary).encode()
        trouble = f"did not finish in {seconds:g} s"
        with self._services.watcher.timer.move_on_after(seconds):
            try:
                env = child_environment({})
                done = await run_briefly(argv, env=env, cwd=os.getcwd(), stdin=summary, keep=1)
            except OSError as error:
                trouble = f"could not start: {error.strerror}"
            else:
                if done.returncode == 0:
                    return
                trouble = f"exited with {done.returncode}: {one_line(done.stderr, 300)}"
        self._say(f"the notify command {trouble}")
