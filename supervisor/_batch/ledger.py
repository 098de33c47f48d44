"""A batch's rows in the store: what earlier runs left there, and what this one adds."""

import fcntl
import graphlib
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from sqlite3 import Connection
from typing import BinaryIO

import attrs
import trio

from .._core.errors import InputError, StoreError
from .._core.outcome import Outcome
from .._core.retry import blames_surroundings
from .._runtime.jobs.budget import Budget
from .._runtime.jobs.spec import Job
from .._store import basis as terms
from .._store import history, requests
from .._store.basis import Basis
from .._store.codec import storable
from .._store.engine.store import Store
from .._store.history import JobRow
from .._store.log import JobLog, JobPlace, digest
from .staleness import Surroundings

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
        self._cancelled: list[tuple[JobLog, Outcome]] = []
        self._without_terms: list[Entry] = []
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
                history.claim_batch(db, name, store.owner, now)
                requests.forget_batch(db, name)

            await store.transact(claim)
            try:
                yield
            finally:
                history.release_batch(store, name)
                with trio.CancelScope(shield=True), suppress(StoreError):
                    await store.flush()

    async def read(self, budget: Budget, *, rerun_failed: bool, worktrees: bool) -> None:
        """Match the jobs with their rows. This changes nothing in the store."""

        def query(db: Connection) -> tuple[list[JobRow], dict[str, Basis]]:
            rows = history.jobs_of(db, self._name, replaced=True, answers=False)
            return list(rows), terms.of_batch(db, self._name)

        all_rows, old_terms = await self._store.read(query)
        rows = {}
        commits = {}
        for row in all_rows:
            budget.count(row.tally.calls, row.tally.tokens.total, row.tally.cost)
            if row.id in self._left_alone:
                continue
            if row.replaced:
                self._note_past(row.outcome)
            elif row.id in self.entries:
                rows[row.id] = row
                if commit := _commit_of(row, old_terms.get(row.key)):
                    commits[row.id] = commit
            elif _is_over(row):  # It stays, so that putting it back in the file does not rerun it.
                self._note_past(row.outcome)
            else:
                self._set_aside(row)

        jobs = [entry.job for entry in self.entries.values()]
        self._surroundings = await self._store.clock.run_blocking(
            lambda: Surroundings(jobs, commits, worktrees)
        )
        for entry in self._dependencies_first():
            if found := rows.get(entry.id):
                self._match(entry, found, old_terms.get(found.key), rerun_failed)
        await self._keep_those_in_their_place()

    async def _keep_those_in_their_place(self) -> None:
        """A job that version 1 finished gets today's terms only if it ran where it would today.

        Otherwise one run with a forgotten `cd` or flag would make the right command repeat it.
        """
        entries = self._without_terms
        surroundings = self._surroundings
        assert surroundings is not None

        def query(db: Connection) -> list[Entry]:
            places = terms.directories(db, self._name)
            return [e for e in entries if surroundings.may_be_in(e.job, places.get(e.place.key))]

        if entries:
            self._without_terms = await self._store.read(query)

    def _dependencies_first(self) -> Iterator[Entry]:
        graph = {id: entry.job.after for id, entry in self.entries.items()}
        return (self.entries[id] for id in graphlib.TopologicalSorter(graph).static_order())

    def _match(self, entry: Entry, row: JobRow, old: Basis | None, rerun_failed: bool) -> None:
        outcome = row.outcome
        is_over = _is_over(row)
        why = self._what_changed(entry, row, old)
        if why or (is_over and rerun_failed and outcome.status != "succeeded"):
            self._set_aside(row)
            entry.rerun = is_over or outcome.attempts > 0
            entry.why = why if entry.rerun else None
            return
        entry.place = JobPlace(row.key, self._name)
        if is_over:
            entry.outcome = outcome
            if old is None:
                self._without_terms.append(entry)
        elif row.cancel_requested:
            entry.outcome = history.cancelled(outcome)
            self._cancelled.append((self.log(entry), entry.outcome))
        else:
            entry.earlier = outcome

    def _what_changed(self, entry: Entry, row: JobRow, old: Basis | None) -> str | None:
        """Return why the work that a row records no longer counts, if it does not."""
        assert self._surroundings is not None
        job = entry.job
        is_over = _is_over(row)
        has_work = (is_over or row.outcome.attempts > 0) and row.outcome.status != "cancelled"
        if row.digest != digest(job.prompt):
            return "its prompt has changed"
        if not has_work:
            return None
        # A job that version 1 stored has no terms, and is given the benefit of the doubt.
        if old and (slip := self._surroundings.slip(job, old)):
            if _has_work_to_keep(row):
                # To run it again would repeat a night's work, and probably in the wrong place.
                raise InputError(f"{slip}, or give the batch a new name to run its jobs again")
            if is_over:
                return None  # A failure may stand, and `rerun_failed` tries it in the new place.
        if old and (why := self._surroundings.what_changed(job, old, is_over=is_over)):
            return why
        if not is_over and row.agent != job.agent.kind:
            return "another kind of agent began it"
        for other in (self.entries[id] for id in job.after):
            if old and other.id not in old.after:
                return f"it now comes after {other.id}"
            if other.outcome is None or (old and old.after[other.id] != other.place.key):
                return f"it was built on an earlier run of {other.id}"
        return None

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
        for log, outcome in self._cancelled:
            log.finish(outcome)
        for entry in self._without_terms:
            self._save_terms(entry)
        for count, entry in enumerate(self.entries.values(), 1):
            if entry.outcome is None:
                self.queue(entry)
            if count % _ROWS_A_COMMIT == 0:
                await self._store.flush()
        await self._store.flush()

    def queue(self, entry: Entry) -> None:
        job = entry.job
        entry.outcome = None
        self.log(entry).open(entry.id, job.prompt, job.agent.kind, labels=job.labels)
        self._save_terms(entry)

    def start_over(self, entry: Entry) -> None:
        history.replace(self._store, entry.place.key)
        if entry.outcome:
            self._note_past(entry.outcome)
        entry.place = JobPlace(batch=self._name)
        entry.earlier = None
        entry.rerun = True

    def log(self, entry: Entry) -> JobLog:
        return JobLog(self._store, entry.place)

    def _save_terms(self, entry: Entry) -> None:
        assert self._surroundings is not None
        after = {id: self.entries[id].place.key for id in entry.job.after}
        terms.save(self._store, entry.place.key, self._surroundings.terms(entry.job, after))


def name_for_file(db: Connection, path: str) -> str:
    """Return the name of a file's batch, which is the same by whatever path the file is reached.

    It is the file's real path, unless the store knows the batch by a path with a symlink in it.
    """
    real_path = storable(os.path.realpath(path))
    given = storable(os.path.abspath(path))
    known = [
        batch
        for batch in history.batches(db)
        if os.path.isabs(batch.name) and os.path.realpath(batch.name) == real_path
    ]
    # Version 1 may have left several. One that is running comes first, so that we are refused.
    known.sort(key=lambda batch: (batch.pid is not None, batch.name == given))
    return known[-1].name if known else real_path


def _is_over(row: JobRow) -> bool:
    is_left = row.outcome.status in (*history.UNFINISHED, "skipped")
    return not (is_left or blames_surroundings(row.outcome))


def _has_work_to_keep(row: JobRow) -> bool:
    """A job that could not be launched has none: its old place may have been the mistake."""
    outcome = row.outcome
    if _is_over(row):
        return outcome.status == "succeeded"
    return not (outcome.cause and outcome.cause.kind == "launch")


def _commit_of(row: JobRow, old: Basis | None) -> str | None:
    """Return a commit that the job's repository must have, for the job's work to be there."""
    # A worker on another machine may keep its results in a clone of its own.
    if row.outcome.result and row.agent != "temporal":
        return row.outcome.result.commit
    return old.commit if old else None


def _lock(store_path: str, name: str) -> BinaryIO:
    folder = f"{os.path.realpath(store_path)}-locks"
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with ExitStack() as unless_locked:
            file = unless_locked.enter_context(open(os.path.join(folder, digest(name)), "ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            unless_locked.pop_all()
    except BlockingIOError:
        raise InputError(f"the batch {name} is running already") from None
    except OSError as error:
        raise StoreError(f"cannot lock the batch in {folder}: {error.strerror}") from None
    return file
