"""Take a list of jobs to their outcomes, going on from wherever an earlier run stopped."""

import os
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

import attrs
import trio

from .._core import events
from .._core.decision import Decision
from .._core.errors import InputError, StoreError
from .._core.outcome import Cause, Outcome, Status
from .._core.text import one_line
from .._runtime.jobs.budget import Budget
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.runner import Runner
from .._runtime.jobs.scheduler import Scheduler
from .._runtime.jobs.spec import (
    Job,
    building_on,
    check_command,
    limits_for,
    provider_of,
    secrets_of,
)
from .._store import history, job_rows, queries
from .._store.codec import storable
from .._store.history import Listing
from .._store.log import BRIEF_ANSWER
from .._store.reviews import TURNED_DOWN
from .._watchdog.nursery import open_quiet_nursery
from .._work.adoption import result_of
from .bases import Bases
from .defaults import with_defaults
from .executor import Executor, Ticket
from .halting import FailureStreak
from .hooks import HOOK_SECONDS, EventHook, run_hook
from .ledger import Entry, Ledger
from .local import Local
from .settings import AT_ONCE, BatchSettings, caps_of, in_worktree
from .staleness import digests_of
from .summary import summarise
from .waiting import WaitingRequests

REQUEST_POLL = 1.0
NOTIFY_WHEN_STOPPING = 3.0
HALT_NEWS_WAITS = 60.0  # The running jobs have this long to end, so that one message tells all.
WORKERS_STOP = 30.0  # Jobs on other machines have this long to stop, when the time is up.
_MEND_THE_BASE = (
    "Mend it, or run a job that does with --only, and run the batch again. "
    "If it passes in your checkout, `setup` has to supply what git ignores"
)
_SHUTTING_DOWN = "its supervisor is shutting down"


@attrs.frozen
class BatchResult:
    """How one run of a batch ended."""

    name: str
    """The batch's name."""
    outcomes: tuple[Outcome, ...] = attrs.field(repr=False)
    """One for each job, in the order given."""
    halted: str | None = None
    """Why the batch stopped short, if it did."""
    earlier: tuple[Outcome, ...] = attrs.field(default=(), repr=False)
    """The batch's other runs of jobs, such as those that a rerun replaced, without their texts."""

    @property
    def succeeded(self) -> bool:
        """Whether every job has, apart from those that a person has rejected."""
        return all(o.status == "succeeded" or o.cause == TURNED_DOWN for o in self.outcomes)

    @property
    def summary(self) -> str:
        """The text that ``supervisor batch`` prints at its end."""
        return summarise(self.name, self.outcomes, self.halted, self.earlier)


class Batch:
    """One run of a batch.

    The `Ledger` says which jobs are to run, the `Scheduler` when, and an `Executor` runs each.
    This class joins them, and decides when to halt.
    """

    def __init__(
        self,
        runner: Runner,
        name: str,
        jobs: Sequence[Job],
        settings: BatchSettings,
        *,
        on_outcome: Callable[[Outcome], object],
        say: Callable[[str], object],
        warn: Callable[[str], object] | None = None,
        elsewhere: Executor | None = None,
        only: Collection[str] | None = None,
        drain: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """`jobs` have passed `check_jobs`. With `elsewhere`, none of them runs on this machine.

        `say` gets routine notes. It gets warnings too, unless there is a `warn`.
        `drain` waits until what `on_outcome` got has been printed. With it, a long answer is
        clipped once `on_outcome` has had it, so that memory does not grow with the answers.
        """
        if not name.strip():
            raise InputError("the batch's name is empty")
        self.name = storable(name)
        self.counts = Counter[str]()
        """The number of outcomes with each status."""
        self.running: dict[str, Ticket] = {}
        self.held: str | None = None
        self.halted: str | None = None
        self.result: BatchResult | None = None
        """Set as `run` ends, even if it is cancelled."""

        services = runner.services
        self._services = services
        self._store = services.store
        self._timer = services.watcher.timer
        self._closing = runner.closing
        jobs = with_defaults(jobs, settings)
        jobs = [in_worktree(j, settings) if settings.worktrees or j.worktree else j for j in jobs]
        self._jobs = jobs
        self._bases = Bases(self.name)
        self._supervisors_budget = runner.budget
        self._settings = settings
        self._elsewhere = elsewhere
        self._on_outcome = on_outcome
        self._say = say
        self._warn = warn or say
        self._drain = drain
        self._ledger = Ledger(self._store, self.name, jobs, only)
        self._entries = self._ledger.entries
        self._budget = Budget(
            caps_of(settings), self._timer, "batch", self._halt, settings.allowance
        )
        self._hook = EventHook(settings.on_event, services, self.name, self._warn)
        self._waiting = WaitingRequests(services, self.name)
        self._launch_failures = FailureStreak()
        self._unpriced_agents: set[str | None] = set()
        self._paused: set[str] = set()
        self._halting = trio.Event()
        self._scheduler = Scheduler(
            self._work,
            slots=settings.jobs or AT_ONCE,
            stagger=0.0 if elsewhere else settings.stagger,
            admit=self._admit,
            on_skip=self._skip,
            seed=services.seed,
        )
        self._local = Local(
            runner,
            settings,
            aside=self._scheduler.aside,
            hold=self._hold,
            say=say,
            warn=self._warn,
            watch=self._watch,
        )

    async def preview(self, *, rerun_failed: bool = False) -> list[Entry]:
        """Return what `run` would do with each job. This changes nothing."""
        self._refuse_under_mock_clock()
        # These are masked from the first row on, since a prompt may hold another job's secret.
        for job in self._jobs:
            for variables in secrets_of(job):
                self._store.secrets.add(variables)
        for cwd in {job.cwd or os.getcwd() for job in self._jobs}:
            await self._services.learn_secrets(cwd, is_thorough=False)
        await self._ledger.read(self._budget, rerun_failed=rerun_failed)
        to_run = [entry for entry in self._entries.values() if not entry.outcome]
        await self._bases.choose([entry.job for entry in to_run], self._warn, is_required=False)
        for entry in to_run:
            if entry.earlier and entry.earlier.attempts:  # It may be a revision.
                continue
            if recalled := await self._bases.recall(entry.job, self._say, is_rerun=entry.rerun):
                self._ledger.take_as_settled(entry, recalled)
        return list(self._entries.values())

    def _refuse_under_mock_clock(self) -> None:
        clock = self._services.clock
        if any(job.worktree for job in self._jobs):
            clock.need_real_time("a worktree")
        if any(map(check_command, self._jobs)):
            clock.need_real_time("a check that is a command")
        if self._settings.notify or self._settings.on_event:
            clock.need_real_time("a command in notify or on_event")

    async def check(self) -> None:
        """Raise `InputError` for a job that is to run, and could not start."""
        jobs = [entry.job for entry in self._entries.values() if not entry.outcome]
        if not self._elsewhere:
            await self._local.check(jobs)
        elif self._settings.allowance:
            raise InputError("a cap on the allowance cannot hold for jobs that run on workers")
        # A job that is kept may yet be retried.
        kept = [entry.job for entry in self._entries.values() if entry.outcome]
        await self._bases.choose(jobs, self._warn, is_required=not self._elsewhere)
        await self._bases.choose(kept, lambda warning: None, is_required=False)

    async def run(self, *, rerun_failed: bool = False) -> BatchResult:
        async with self._hook.running():
            async with self._ledger.locked():
                await self.preview(rerun_failed=rerun_failed)
                await self.check()
                self._save_listing()
                await self._ledger.write()
                stopped = True
                try:
                    await self._announce_kept()
                    async with self._bases.kept():
                        await self._run_the_rest()
                    stopped = False
                finally:
                    with trio.CancelScope(shield=True):  # SQLite's busy limit bounds this.
                        await self._close_the_rest()
                        result = self.result = self._so_far()
                        if stopped:
                            await self._notify(NOTIFY_WHEN_STOPPING)
            await self._notify(HOOK_SECONDS)
        return result

    def _save_listing(self) -> None:
        """Keep what `supervisor merge` must know: all the jobs, in order, as the file has them."""
        if any(job.worktree for job in self._jobs):
            jobs = {job.id or "": digests_of(job) for job in self._jobs}
            history.save_listing(self._store, self.name, Listing(jobs, self._settings.base))

    async def _announce_kept(self) -> None:
        kept = [entry for entry in self._entries.values() if entry.outcome]
        for entry in self._entries.values():
            if entry.why:
                self._say(f"{entry.id}: {entry.why}, so it runs again from the start")
        if kept:
            self._say(f"{len(kept):,} of {len(self._entries):,} jobs are kept from an earlier run")
        for entry in kept:
            assert entry.outcome is not None
            is_clipped = len(entry.outcome.text) > BRIEF_ANSWER
            self._announce(await self._with_whole_answer(entry) if is_clipped else entry.outcome)
            if is_clipped and self._drain:
                await self._drain()

    async def _with_whole_answer(self, entry: Entry) -> Outcome:
        outcome = entry.outcome
        assert outcome is not None
        key = entry.place.key
        secrets = self._store.secrets
        return await self._store.read(
            lambda db: queries.with_whole_answer(db, key, outcome, secrets)
        )

    async def _run_the_rest(self) -> None:
        kept = [entry.outcome for entry in self._entries.values() if entry.outcome]
        for id, entry in self._entries.items():
            job = entry.job
            place = self._local.checkout_to_itself(job)
            self._scheduler.add(id, job.after, lane=provider_of(job), place=place)
        # Successes come first, so that no failure skips one of them.
        for outcome in sorted(kept, key=lambda outcome: outcome.status != "succeeded"):
            self._scheduler.settle(outcome.id, outcome.status == "succeeded")

        # A request is worth keeping open if the hook can tell a person of it.
        can_be_answered = self._settings.on_event and self._store.path
        with self._services.requests.attend() if can_be_answered else nullcontext():
            async with open_quiet_nursery() as nursery:
                nursery.start_soon(self._notify_of_halt)
                nursery.start_soon(self._halt_at_shutdown)
                if self._settings.total:
                    nursery.start_soon(self._stop_in_time, nursery.cancel_scope)
                # Nobody outside a simulation could ask in time.
                if not self._services.clock.simulated:
                    nursery.start_soon(self._follow_requests)
                await self._scheduler.run()
                # A retry may have been asked for, or taken, just as the last job ended.
                await self._take_requests()
                while self._scheduler.can_start:
                    await self._scheduler.run()
                self._scheduler.halt()
                nursery.cancel_scope.cancel()

    # Running one job.

    async def _admit(self) -> None:
        if not self._elsewhere:
            await self._local.admit()
        self._halt_if_spent()

    async def _work(self, id: str) -> bool:
        entry = self._entries[id]
        try:
            outcome = await self._run_job(entry)
        except trio.ClosedResourceError:  # The shutdown began as the job was about to.
            self._halt(_SHUTTING_DOWN)
            return False
        except (InputError, StoreError) as error:  # What it goes on from could not be read.
            failed = attrs.evolve(
                self._unstarted(id), status="failed", cause=Cause("launch", str(error))
            )
            outcome = self._ledger.close(entry, failed)
        self.running.pop(id, None)
        self._hook.job_ended(outcome)
        self._announce(outcome)
        self._notice_if_unpriced(outcome)
        self._halt_if_hopeless(entry.job, outcome)
        return outcome.status == "succeeded"

    async def _run_job(self, entry: Entry) -> Outcome:
        results = {}
        for other in (self._entries[id] for id in entry.job.after if entry.job.worktree):
            results[other.id] = other.outcome.result if other.outcome else None
            if other.row:
                results[other.id] = await result_of(other.row, other.job.cwd)
        job = building_on(self._bases.pinned(entry.job), results)
        ticket = Ticket(entry.id, job, entry.place, entry.rerun, entry.earlier, budget=self._budget)
        self.running[entry.id] = ticket
        if not self._elsewhere:
            return await self._local(ticket)
        outcome = self._ledger.close(entry, await self._elsewhere(ticket))
        with suppress(StoreError):
            await self._store.flush()
        return outcome

    @contextmanager
    def _watch(self, handle: JobHandle) -> Iterator[None]:
        with self._budget.watch(handle), handle.observe(lambda event: self._observe(handle, event)):
            yield

    def _observe(self, handle: JobHandle, event: events.Event) -> None:
        match event:
            case events.Asked():
                self._hook.request(self._waiting.post(event.request, handle.place.key))
            case Decision(action="pause") if handle.id not in self._paused:
                # A job may pause many times in one outage, and a person needs to hear of it once.
                self._paused.add(handle.id)
                self._hook.paused(event.reason, handle.id)
            case events.Text() | events.CallStarted() | events.Finished():
                self._paused.discard(handle.id)

    def _notice_if_unpriced(self, outcome: Outcome) -> None:
        """Of an agent that we do not know, only its first job can show this."""
        is_unpriced = outcome.status == "succeeded" and outcome.cost is None
        is_news = not outcome.known_cost and outcome.agent not in self._unpriced_agents
        if self._settings.cost and is_unpriced and is_news:
            self._unpriced_agents.add(outcome.agent)
            news = f"{outcome.agent} reports no cost, so the cap on cost cannot count its jobs"
            if outcome.tokens.total:
                self._halt(f"{news}; give it `prices`")
            else:
                self._warn(news)

    def _skip(self, id: str, because: str) -> None:
        # After a halt it is left pending, since what it comes after may yet succeed.
        if self._entries[id].outcome is None and not self.halted:
            cause = Cause("dependency", f"it comes after {because}, which did not succeed")
            self._finish(attrs.evolve(self._unstarted(id), status="skipped", cause=cause))

    # Halting.

    def _halt_if_hopeless(self, job: Job, outcome: Outcome) -> None:
        """Halt if the jobs in the queue would only fail in the same way."""
        cause = outcome.cause
        has_waited = limits_for(job, self._services.limits).provider_wait > 0
        if reason := self._launch_failures.add(outcome):
            self._halt(reason)
        elif cause and cause.kind == "cap" and outcome.status == "interrupted":
            self._halt_if_spent()
        elif cause and cause.kind == "base":
            self._halt(f"{one_line(cause.message, 300)}. {_MEND_THE_BASE}")
        elif cause and cause.kind == "login":
            self._halt(f"the agent of {job.id} cannot use its account: {cause.message}")
        elif cause and cause.kind == "provider" and has_waited:
            self._halt(f"{job.id} gave up: {cause.message}")

    def _halt_if_spent(self) -> None:
        if reason := self._budget.over_cap(reached=True):
            self._halt(reason)
        elif (shared := self._supervisors_budget) and (reason := shared.over_cap(reached=True)):
            self._halt(f"its supervisor halted: {reason}")

    async def _halt_at_shutdown(self) -> None:
        await self._closing.wait()
        self._halt(_SHUTTING_DOWN)

    async def _stop_in_time(self, scope: trio.CancelScope) -> None:
        total = self._settings.total
        assert total is not None
        await self._timer.sleep(total)
        self._budget.run_out_of_time(f"it reached its total limit of {total:g} s")
        if self._elsewhere:
            await self._timer.sleep(WORKERS_STOP)
        scope.cancel()  # This also ends what has no agent yet, such as a worktree's setup.

    def _halt(self, reason: str) -> None:
        if not self.halted:
            self.halted = one_line(self._store.secrets.mask(reason), 500)
            self._scheduler.halt()
            self._halting.set()
            history.note_batch(self._store, self.name, f"it halted: {self.halted}", hold="halted")
            self._hook.halted(self.halted)
            self._warn(f"the batch halts, and its queue stays pending: {self.halted}")

    def _hold(self, reason: str | None) -> None:
        self.held = reason
        if self.halted:
            return
        if reason:
            note = f"no new job starts while {reason}"
            history.note_batch(self._store, self.name, note, hold="paused")
            self._hook.paused(note)
            self._warn(note)
        else:
            history.note_batch(self._store, self.name, None)
            self._say("no job is held back any more")

    # What a person asks for, by marking a row from this process or another.

    async def _follow_requests(self) -> None:
        while True:
            await trio.sleep(REQUEST_POLL)
            await self._take_requests()
            await self._waiting.take_answers()

    async def _take_requests(self) -> None:
        with suppress(StoreError):
            cancels, retries = await self._store.read(lambda db: history.requests(db, self.name))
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
        """A request that could not be carried out is left, for whoever made it to take back."""
        self._halt_if_spent()
        if self._scheduler.halted:
            return
        for again in self._scheduler.retry(id):
            entry = self._entries[again]
            if entry.outcome:
                self.counts[entry.outcome.status] -= 1
            if again == id:
                self._ledger.start_over(entry)
            self._ledger.queue(entry)

    # Outcomes.

    async def _close_the_rest(self) -> None:
        """Give each job an outcome, also when the batch halts or is stopped."""
        self._waiting.withdraw_closed()
        keys = [ticket.place.key for ticket in self.running.values()]
        rows = []
        with suppress(StoreError):
            rows = await self._store.read(lambda db: [job_rows.by_key(db, k) for k in keys])
        self.running.clear()
        ended = {row.id: row.outcome for row in rows if row.state is None}
        cut_off = {row.id: row.outcome for row in rows}
        why = f"halted: {self.halted}" if self.halted else "was stopped"
        cause = Cause("cancelled", f"its batch {why}")
        rest = []
        for id, entry in self._entries.items():
            if entry.outcome is not None:
                continue
            so_far = cut_off.get(id) or self._unstarted(id)
            status: Status = "interrupted" if so_far.attempts else "pending"
            if outcome := ended.get(id):
                self._hook.job_ended(outcome)
            else:
                outcome = self._ledger.close(
                    entry, attrs.evolve(so_far, status=status, cause=cause)
                )
            rest.append(outcome)
        # These come last, since `on_outcome` may be what has raised.
        for outcome in rest:
            self._announce(outcome)

    def _unstarted(self, id: str) -> Outcome:
        return self._entries[id].earlier or Outcome(id, "pending")

    def _finish(self, outcome: Outcome) -> None:
        outcome = self._ledger.close(self._entries[outcome.id], outcome)
        self._hook.job_ended(outcome)
        self._announce(outcome)

    def _announce(self, outcome: Outcome) -> None:
        self._entries[outcome.id].outcome = job_rows.brief(outcome) if self._drain else outcome
        self.counts[outcome.status] += 1
        self._on_outcome(outcome)

    def _so_far(self) -> BatchResult:
        outcomes = (e.outcome or Outcome(id, "pending") for id, e in self._entries.items())
        return BatchResult(self.name, tuple(outcomes), self.halted, tuple(self._ledger.past))

    async def _notify_of_halt(self) -> None:
        await self._halting.wait()
        await trio.sleep(HALT_NEWS_WAITS)
        await self._notify(HOOK_SECONDS)

    async def _notify(self, seconds: float) -> None:
        if command := self._settings.notify:
            summary = self._store.text(self._so_far().summary)
            if trouble := await run_hook(command, summary, self._timer, seconds):
                self._warn(f"the notify command {trouble}")
