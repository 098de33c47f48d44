"""A batch's rows in the store: what earlier runs left there, and what this one adds."""

import graphlib
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from sqlite3 import Connection

import attrs
import trio

from .._core.errors import InputError, StoreError
from .._core.names import digest
from .._core.outcome import Outcome
from .._core.task import task_digest
from .._os.file_lock import FileLock
from .._runtime.jobs.budget import Budget
from .._runtime.jobs.spec import Job
from .._runtime.jobs.stored import to_stored
from .._store import basis, history, job_rows, requests, reviews
from .._store.basis import Basis
from .._store.engine import owners
from .._store.engine.store import Store
from .._store.job_rows import JobRow
from .._store.log import JobLog, JobPlace
from .recall import Recalled
from .staleness import Surroundings, is_done, may_ignore

_ROWS_A_COMMIT = 2_000


@attrs.define
class Entry:
    """One job of the batch, and how it stands."""

    id: str
    job: Job
    place: JobPlace
    earlier: Outcome | None = None
    """How it stood when it was cut off, if it has begun."""
    outcome: Outcome | None = None
    row: JobRow | None = None
    """Its row, if an earlier run's outcome is kept."""
    rerun: bool = False
    """Whether an earlier run of it has been set aside, so that it starts from the beginning."""
    why: str | None = None
    """What has changed, if that is the reason for the rerun."""


class Ledger:
    """Decides for each job whether it is kept, goes on or starts, and writes that down."""

    def __init__(
        self, store: Store, name: str, jobs: Iterable[Job], only: Collection[str] | None = None
    ) -> None:
        """With `only`, the other jobs and their rows are left as they are."""
        self.entries: dict[str, Entry] = {}
        self.past: list[Outcome] = []
        """The runs that have no entry, such as those that were replaced. Their spend counts."""
        self._store = store
        self._name = name
        self._left_alone: set[str] = set()
        self._stale: list[str] = []
        self._cancelled: list[Entry] = []
        self._recalled: list[tuple[Entry, Recalled]] = []
        self._undescribed: list[Entry] = []
        self._surroundings: Surroundings | None = None
        for job in jobs:
            id = job.id or ""
            if only is None or id in only:
                self.entries[id] = Entry(id, job, JobPlace(batch=name))
            else:
                self._left_alone.add(id)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Refuse a second copy of the batch."""
        store = self._store
        name = self._name
        now = store.wall_clock()
        with ExitStack() as stack:
            # A pid says nothing in another container, or after a reboot. A file's lock does.
            if (path := store.path) is not None:
                stack.enter_context(await store.clock.run_blocking(lambda: _lock(path, name)))

            def claim(db: Connection) -> None:
                # The lock is not enough, since an agent's `git clean` may have deleted its file.
                if any(batch.pid and batch.name == name for batch in history.batches(db)):
                    raise InputError(f"the batch {name} is running already")
                for row in job_rows.select(db, "batch = ? AND status IS NULL", name, answers=False):
                    if row.state and row.owner != store.owner:
                        raise InputError(f"the job {row.id} of the batch {name} is being revised")
                history.claim_batch(db, name, store.owner, now)
                requests.forget_batch(db, name)

            await store.transact(claim)
            try:
                yield
            finally:
                history.release_batch(store, name)
                with trio.CancelScope(shield=True), suppress(StoreError):
                    await store.flush()

    async def read(self, budget: Budget, *, rerun_failed: bool) -> None:
        """Match the jobs with their rows. This changes nothing in the store."""

        def query(db: Connection) -> tuple[list[JobRow], dict[str, Basis]]:
            rows = job_rows.jobs_of(db, self._name, replaced=True, answers=False)
            return list(rows), basis.of_batch(db, self._name)

        all_rows, bases = await self._store.read(query)
        rows = {}
        commits = {}
        for row in all_rows:
            budget.count(row.spent.calls, row.spent.tokens, row.spent.cost)
            if row.id in self._left_alone:
                continue
            if row.replaced:
                self._note_past(row.outcome)
            elif row.id in self.entries:
                rows[row.id] = row
                if commit := _commit_of(row, bases[row.key]):
                    commits[row.id] = commit
            elif _is_over(row):  # It stays, so that putting it back in the file does not rerun it.
                self._note_past(row.outcome)
            else:
                self._set_aside(row)

        jobs = [entry.job for entry in self.entries.values()]
        self._surroundings = await self._store.clock.run_blocking(
            lambda: Surroundings(jobs, commits)
        )
        for entry in self._dependencies_first():
            if found := rows.get(entry.id):
                self._match(entry, found, bases[found.key], rerun_failed)

    def _dependencies_first(self) -> Iterator[Entry]:
        graph = {id: entry.job.after for id, entry in self.entries.items()}
        return (self.entries[id] for id in graphlib.TopologicalSorter(graph).static_order())

    def _match(self, entry: Entry, row: JobRow, old: Basis, rerun_failed: bool) -> None:
        outcome = row.outcome
        is_over = _is_over(row)
        why = self._what_changed(entry, row, old)
        has_failed = is_over and outcome.status != "succeeded" and row.review != "rejected"
        if why or (has_failed and rerun_failed):
            self._set_aside(row)
            entry.rerun = is_over or outcome.attempts > 0
            entry.why = why if entry.rerun else None
            return
        entry.place = JobPlace(row.key, self._name)
        if is_over:
            entry.outcome = outcome
            entry.row = row
            if row.cwd is None:
                self._undescribed.append(entry)
        elif row.cancel_requested:
            entry.outcome = history.cancelled(outcome)
            self._cancelled.append(entry)
        else:
            entry.earlier = outcome

    def _what_changed(self, entry: Entry, row: JobRow, old: Basis) -> str | None:
        """Return why the work that a row records no longer counts, if it does not."""
        assert self._surroundings is not None
        job = entry.job
        is_over = _is_over(row)
        has_work = (is_over or row.outcome.attempts > 0) and row.outcome.status != "cancelled"
        if is_done(job):
            return None
        if row.digest != task_digest(job.prompt):
            return "its prompt has changed"
        if not has_work or row.is_recalled:
            return None
        if row.review == "outdated":
            return reviews.BUILT_ON_REVISED
        if slip := self._surroundings.slip(job, old):
            if _has_work_to_keep(row):
                # To run it again would repeat a night's work, and probably in the wrong place.
                raise InputError(f"{slip}, or give the batch a new name to run its jobs again")
            if is_over:
                return None  # A failure may stand, and `rerun_failed` tries it in the new place.
        if why := self._surroundings.what_changed(job, old, is_over=is_over):
            return why
        if not is_over and row.agent != job.agent.kind:
            return "another kind of agent began it"
        for other in (self.entries[id] for id in job.after):
            if old.after is not None and other.id not in old.after:
                if is_over and may_ignore(job, other.job):
                    continue
                return f"it now comes after {other.id}"
            if other.outcome is None or (old.after and old.after[other.id] != other.place.key):
                return f"it was built on an earlier run of {other.id}"
        return None

    def take_as_settled(self, entry: Entry, recalled: Recalled) -> None:
        entry.outcome = recalled.outcome
        entry.rerun, entry.why = False, None
        self._recalled.append((entry, recalled))

    def _set_aside(self, row: JobRow) -> None:
        self._stale.append(row.key)
        self._note_past(row.outcome)

    def _note_past(self, outcome: Outcome) -> None:
        if outcome.attempts:
            self.past.append(attrs.evolve(outcome, text="", check_output="", result=None))

    async def write(self) -> None:
        """Give each job that is to run a row, so that it can be seen and cancelled."""
        for key in self._stale:
            history.replace(self._store, key)
        for entry in self._cancelled:
            assert entry.outcome is not None
            self.close(entry, entry.outcome)
        for entry, recalled in self._recalled:
            self.queue(entry)
            entry.outcome = self.close(entry, recalled.outcome)
        for entry in self._undescribed:  # A merge needs the settings that its row lacks.
            self._log(entry).describe(to_stored(entry.job))
        for count, entry in enumerate(self.entries.values(), 1):
            if entry.outcome is None:
                self.queue(entry)
            if count % _ROWS_A_COMMIT == 0:
                await self._store.flush()
        await self._store.flush()

        def note_fates(db: Connection) -> None:
            for entry, recalled in self._recalled:
                reviews.note(db, entry.place.key, **recalled.columns)

        if self._recalled:
            await self._store.transact(note_fates)

    def queue(self, entry: Entry) -> None:
        job = entry.job
        entry.outcome = None
        self._log(entry).open(
            entry.id, job.prompt, job.agent.kind, labels=job.labels, spec=to_stored(job)
        )
        self._save_basis(entry)

    def start_over(self, entry: Entry) -> None:
        history.replace(self._store, entry.place.key)
        if entry.outcome:
            self._note_past(entry.outcome)
        entry.place = JobPlace(batch=self._name)
        entry.earlier = entry.row = None
        entry.rerun = True

    def close(self, entry: Entry, outcome: Outcome) -> Outcome:
        """Give an outcome to a job that has no loop here: it never began, or it ran elsewhere."""
        outcome = attrs.evolve(outcome, trial_of=entry.job.trial_of)
        self._log(entry).finish(outcome)
        return outcome

    def _log(self, entry: Entry) -> JobLog:
        return JobLog(self._store, entry.place)

    def _save_basis(self, entry: Entry) -> None:
        assert self._surroundings is not None
        after = {id: self.entries[id].place.key for id in entry.job.after}
        basis.save(self._store, entry.place.key, self._surroundings.basis(entry.job, after))


def _is_over(row: JobRow) -> bool:
    return not (row.may_go_on or row.outcome.status == "skipped")


def _has_work_to_keep(row: JobRow) -> bool:
    """A job that could not be launched has none: its old place may have been the mistake."""
    outcome = row.outcome
    if _is_over(row):
        return outcome.status == "succeeded"
    return not (outcome.cause and outcome.cause.kind == "launch")


def _commit_of(row: JobRow, old: Basis) -> str | None:
    """Return a commit that the job's repository must have, for the job's work to be there."""
    # A worker on another machine may keep its results in a clone of its own.
    if row.outcome.result and row.agent != "temporal":
        return row.outcome.result.commit
    return old.commit


def _lock(store_path: str, name: str) -> FileLock:
    try:
        return FileLock(os.path.join(owners.make_folder(store_path), digest(name)))
    except BlockingIOError:
        raise InputError(f"the batch {name} is running already") from None
    except OSError as error:
        raise StoreError(f"cannot lock the batch in {error.filename}: {error.strerror}") from None
