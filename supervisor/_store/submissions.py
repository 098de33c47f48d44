"""Which workflow on a Temporal server each job was given to.

A server forgets a workflow some time after it ends. These rows tell a job that was never submitted
from one that has been forgotten, and let a job be stopped while its submitter is away.
"""

from __future__ import annotations

from sqlite3 import Connection
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:  # A command that only reads need not wait for Trio.
    from .engine.store import Store


_SELECT = "SELECT job, address, namespace, workflow, run, submitted, ended FROM submissions"
_MARK_ENDED = "UPDATE submissions SET ended = 1 WHERE run = ?"


@attrs.frozen
class Submission:
    job: str
    """The key of the job's row."""
    address: str
    namespace: str
    workflow: str
    run: str
    submitted: float
    ended: bool = attrs.field(default=False, converter=bool)
    """Whether we have seen the run end."""


def record(store: Store, submission: Submission) -> None:
    store.write(
        "INSERT OR REPLACE INTO submissions"
        " (job, address, namespace, workflow, run, submitted, ended) VALUES (?, ?, ?, ?, ?, ?, ?)",
        *attrs.astuple(submission),
    )


def record_end(store: Store, run: str) -> None:
    store.write(_MARK_ENDED, run)


def mark_ended(db: Connection, run: str) -> None:
    """Like `record_end`, for a command that has a connection of its own."""
    db.execute(_MARK_ENDED, (run,))


def of_job(db: Connection, key: str) -> Submission | None:
    row = db.execute(f"{_SELECT} WHERE job = ?", (key,)).fetchone()
    return Submission(*row) if row else None


def may_be_running(db: Connection, key: str) -> bool:
    if submission := of_job(db, key):
        return not submission.ended
    # A job gets its head just before it is submitted, which is all that version 1 recorded.
    query = "SELECT 1 FROM jobs WHERE key = ? AND head IS NOT NULL"
    return db.execute(query, (key,)).fetchone() is not None


def is_superseded(db: Connection, run: str) -> bool:
    """Whether this run belongs to a row that a new run of the job has replaced."""
    query = "SELECT 1 FROM submissions JOIN jobs ON key = job WHERE run = ? AND replaced"
    return db.execute(query, (run,)).fetchone() is not None


def unwanted(db: Connection, address: str, namespace: str) -> list[Submission]:
    """The runs that may still be going on, although their jobs were cancelled or replaced."""
    rows = db.execute(
        f"{_SELECT} JOIN jobs ON key = job WHERE NOT ended AND address = ? AND namespace = ?"
        " AND (status = 'cancelled' OR replaced)",
        (address, namespace),
    )
    return [Submission(*row) for row in rows]
