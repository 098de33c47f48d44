"""An app's jobs, as it finds them in the store."""

from collections.abc import Mapping
from sqlite3 import Connection
from typing import cast, get_args

import attrs

from ..._core.errors import InputError
from ..._core.events import State
from ..._core.outcome import Outcome, Status
from ..._store import history, job_rows
from ..._store.job_rows import JobRow

_STATUSES = [word for word in get_args(State) + get_args(Status) if word not in ("done", "pending")]


@attrs.frozen(kw_only=True)
class JobRecord:
    """A job as the store has it. Secrets in its prompt and its outcome are masked."""

    id: str
    """The job's id."""
    prompt: str
    """Its task."""
    labels: Mapping[str, str] = attrs.field(hash=False)
    """Its labels, which are stored as they are."""
    status: State | Status
    """Its state while a supervisor has it, and afterwards the status of its outcome."""
    outcome: Outcome | None
    """None while a supervisor has it. A job whose supervisor was killed is `interrupted`."""
    created: float
    """When it was started, in seconds since the epoch."""
    updated: float
    """When it last changed."""


def find(db: Connection, id: str) -> JobRecord | None:
    row = job_rows.latest_run(db, id)
    return _record(db, row) if row else None


def select(
    db: Connection, status: str | None, labels: Mapping[str, str] | None, last: int | None
) -> list[JobRecord]:
    """Return the latest run of each job that matches, oldest first."""
    if status is not None and status not in _STATUSES:
        raise InputError(f"status must be one of {', '.join(_STATUSES)}, not {status!r:.60}")
    records: list[JobRecord] = []
    # Whole answers are read only for the rows that match, since they can be large.
    for row in job_rows.select_jobs(db, labels=labels, single=True, may_be=status, answers=False):
        if last is not None and len(records) >= last:
            break
        if status in (None, row.standing):
            (latest,) = job_rows.select_jobs(db, id=row.id, single=True, limit=1)
            if latest.key == row.key:
                records.append(_record(db, latest))
    return records[::-1]


def _record(db: Connection, row: JobRow) -> JobRecord:
    return JobRecord(
        id=row.id,
        prompt=history.prompt(db, row.key),
        labels=row.labels,
        status=cast("State | Status", row.standing),
        outcome=None if row.state else row.outcome,
        created=row.created,
        updated=row.updated,
    )
