"""Which jobs a merge is about, and in which order."""

import json
from collections.abc import Iterator, Mapping, Sequence
from sqlite3 import Connection

import attrs

from ..._core.errors import InputError
from ..._core.names import names_matching
from ..._store import basis, history, job_rows
from ..._store.basis import Basis
from ..._store.job_rows import JobRow
from ..._store.reviews import BUILT_ON_REVISED
from ..._work.conflicts import quote_names


@attrs.frozen
class Listed:
    """A job that a merge is asked to take."""

    id: str
    row: JobRow | None
    after: Sequence[str] = ()
    outdated: str | None = None
    """Why its result no longer stands for the job, if it does not."""

    @property
    def why_not(self) -> str:
        """Why a job that has not succeeded has nothing to give."""
        row = self.row
        if row and row.fate == "held" and row.outcome.cause:
            return f"it is held until you accept it: {row.outcome.cause.message}"
        if row and row.fate == "rejected":
            return "it was rejected"
        return f"its status is {row.standing if row else 'pending'}"

    @property
    def task(self) -> str:
        """The copies of one job that several agents have run share this."""
        return (self.row and self.row.outcome.trial_of) or self.id


@attrs.frozen
class Selection:
    groups: list[list[Listed]]
    """The copies of each task, in the order given, but after those that they come after."""
    base: str | None = None
    """Where a new branch starts, if the batch was given a base."""
    note: str | None = None


def of_batch_or_jobs(
    db: Connection, batch: str | None, only: Sequence[str], names: Sequence[str]
) -> Selection:
    """`batch` is a name or a job file."""
    if batch is None:
        return of_jobs(db, names)
    return _of_batch(db, history.find_batch(db, batch).name, only)


def _of_batch(db: Connection, batch: str, only: Sequence[str]) -> Selection:
    listing = history.listing(db, batch)
    if listing is None:
        raise InputError(
            f"the batch {batch} has no results to merge; run its command with --worktrees"
        )
    jobs = _Batch(db, batch).listed(listing.jobs)
    names = {name for job in jobs.values() for name in (job.id, job.task)}
    only = [name for text in only for name in names_matching(text, names)]
    wanted = [job for job in jobs.values() if not only or job.id in only or job.task in only]
    rows = job_rows.jobs_of(db, batch, answers=False) if not only else ()
    note = None
    if dropped := [
        r.id for r in rows if r.id not in jobs and r.standing == "succeeded" and r.outcome.result
    ]:
        note = (
            "these jobs succeeded, but are not merged now, since the batch's latest run did not "
            f"have them: {quote_names(dropped)}"
        )
    return Selection(_in_order(wanted, jobs), listing.base, note)


def of_jobs(db: Connection, names: Sequence[str]) -> Selection:
    """Each name is a key, an id, or a prefix of one."""
    wanted = [job_rows.find_jobs(db, name)[0] for name in names]
    batches: dict[str, _Batch] = {}
    jobs: dict[str, Listed] = {}
    unvisited = list(wanted)
    for row in unvisited:
        if row.id in jobs:
            continue
        if row.batch and row.batch not in batches:
            batches[row.batch] = _Batch(db, row.batch)
        job = (
            batches[row.batch].one(row)
            if row.batch
            else Listed(row.id, row, _after(db, row), _revised(row))
        )
        for id in job.after:
            for earlier in job_rows.select_jobs(
                db, id=id, batch=row.batch, single=not row.batch, limit=1
            ):
                unvisited.append(earlier)
                if row.finished and earlier.created > row.finished:
                    job = attrs.evolve(job, outdated=f"it was built on an earlier run of {id}")
        jobs[row.id] = job
    base = _field(db, wanted[0], "$.worktree.base")
    if batch := wanted[0].batch:  # Its jobs have the commit for which the batch's base stood.
        base = (history.listing(db, batch) or history.Listing({})).base
    return Selection(_in_order([jobs[row.id] for row in wanted], jobs), base)


class _Batch:
    """The rows of one batch, and what has changed since each was run."""

    def __init__(self, db: Connection, name: str) -> None:
        self._db = db
        self._rows = {row.id: row for row in job_rows.jobs_of(db, name, answers=False)}
        self._bases = basis.of_batch(db, name)
        listing = history.listing(db, name)
        self._digests = listing.jobs if listing else {}

    def listed(self, ids: Mapping[str, object]) -> dict[str, Listed]:
        return {
            id: self.one(self._rows[id]) if id in self._rows else Listed(id, None) for id in ids
        }

    def one(self, row: JobRow) -> Listed:
        return Listed(row.id, row, _after(self._db, row), self._outdated(row))

    def _outdated(self, row: JobRow) -> str | None:
        """`batch --only` leaves such a job as it is, where the whole batch would run it again."""
        old = self._bases.get(row.key, Basis())
        prompt, check = self._digests.get(row.id) or (row.digest, old.check)
        if prompt != row.digest:
            return "its prompt has changed since it ran"
        if old.check not in (None, check):
            return "its check has changed since it ran"
        for earlier, key in (old.after or {}).items():
            if earlier in self._rows and self._rows[earlier].key != key:
                return f"it was built on an earlier run of {earlier}"
        return _revised(row)


def _revised(row: JobRow) -> str | None:
    return BUILT_ON_REVISED if row.review == "outdated" else None


def _after(db: Connection, row: JobRow) -> list[str]:
    return list(json.loads(_field(db, row, "$.after") or "[]"))


def _field(db: Connection, row: JobRow, path: str) -> str | None:
    query = "SELECT iif(json_valid(spec), json_extract(spec, ?), NULL) FROM jobs WHERE key = ?"
    found: str | None = db.execute(query, (path, row.key)).fetchone()[0]
    return found


def _in_order(wanted: Sequence[Listed], by_id: Mapping[str, Listed]) -> list[list[Listed]]:
    groups: dict[str, list[Listed]] = {}
    for job in _dependencies_first(wanted, by_id):
        groups.setdefault(job.task, []).append(job)
    return list(groups.values())


def _dependencies_first(wanted: Sequence[Listed], by_id: Mapping[str, Listed]) -> Iterator[Listed]:
    position = {id: number for number, id in enumerate(by_id)}
    opened: set[str] = set()
    done: set[str] = set()
    stack = list(reversed(wanted))  # A chain may be too long for recursion.
    while stack:
        job = stack[-1]
        opened.add(job.id)
        if waiting := [id for id in job.after if id in by_id and id not in opened]:
            stack += [by_id[id] for id in sorted(waiting, key=position.__getitem__, reverse=True)]
            continue
        stack.pop()
        if job.id not in done:
            done.add(job.id)
            yield job
