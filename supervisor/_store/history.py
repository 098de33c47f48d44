"""Batches and past jobs: finding them, asking things of them, and forgetting them."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from sqlite3 import Connection

import attrs
import psutil

from .._core.checkpoint import Checkpoint
from .._core.errors import InputError, StoreError
from .._core.outcome import Cause, Outcome, Tally
from .._core.secrets import Secrets
from .codec import decode, encode, storable
from .log import NEXT_REV
from .schema import connect
from .store import Store

UNFINISHED = (None, "pending", "interrupted")
_DETAILS = ("attempts", "calls", "texts", "decisions", "checkpoints")
_SELECT = """
    SELECT key, id, batch, digest, agent, state, status, head, outcome, owner_pid, owner_started,
        updated, replaced, cancel_requested, EXISTS (SELECT 1 FROM attempts WHERE job = key) began
    FROM jobs WHERE
"""


@attrs.frozen
class JobRow:
    key: str
    batch: str | None
    digest: str
    agent: str
    state: str | None
    """What it is doing, if a live supervisor has it."""
    outcome: Outcome
    """For a job that has not ended, this is how it would stand if it were cut off now."""
    tally: Tally
    updated: float
    replaced: bool
    cancel_requested: bool

    @property
    def id(self) -> str:
        return self.outcome.id

    @property
    def standing(self) -> str:
        return self.state or self.outcome.status


@attrs.frozen
class BatchRow:
    name: str
    pid: int | None
    """Of the process that runs it, if one does."""
    note: str | None
    """Why nothing starts."""
    started: float


@attrs.frozen
class AttemptRow:
    number: int
    at: float
    ended_at: float | None
    resumed: str | None
    cause: Cause | None


@contextmanager
def open_history(path: str | None) -> Iterator[Connection]:
    """For a command that looks back, and so makes no store. None gives an empty one."""
    if path and not os.path.exists(path := os.path.abspath(os.path.expanduser(path))):
        raise InputError(f"there is no store at {path}")
    try:
        with closing(connect(path)) as db, db:
            yield db
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the store {path}: {error}") from error


def is_alive(pid: int | None, started: float | None) -> bool:
    if pid is None or started is None:
        return False
    try:
        process = psutil.Process(pid)
        # A start time is worked out from the boot time, which moves when the clock is adjusted.
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _jobs(db: Connection, where: str, *parameters: object) -> Iterator[JobRow]:
    alive: dict[tuple[int, float], bool] = {}
    for row in db.execute(_SELECT + where, parameters):
        if (owner := (row["owner_pid"], row["owner_started"])) not in alive:
            alive[owner] = is_alive(*owner)
        head = decode(row["head"], Checkpoint) if row["head"] and row["began"] else None
        if row["outcome"]:
            outcome = decode(row["outcome"], Outcome)
        elif head:
            outcome = _cut_off(row["id"], head)
        else:
            outcome = Outcome(row["id"], "pending")
        cost, tokens = outcome.cost, outcome.tokens
        yield JobRow(
            row["key"],
            row["batch"],
            row["digest"],
            row["agent"],
            row["state"] if row["status"] is None and alive[owner] else None,
            outcome,
            head.tally if head else Tally(outcome.calls, outcome.tool_timeouts, tokens, cost),
            row["updated"],
            bool(row["replaced"]),
            bool(row["cancel_requested"]),
        )


def _cut_off(id: str, head: Checkpoint) -> Outcome:
    tally = head.tally
    return Outcome(
        id,
        "interrupted",
        attempts=head.attempts + 1,
        calls=tally.calls,
        tool_timeouts=tally.tool_timeouts,
        tokens=tally.tokens,
        cost=None if tally.unpriced else tally.cost,
        conversation_id=head.conversation_id,
        elapsed=head.elapsed,
    )


def jobs_of(db: Connection, batch: str | None, *, replaced: bool = False) -> Iterator[JobRow]:
    """A batch's jobs, or those of no batch. With `replaced`, their earlier runs too."""
    return _jobs(db, "batch IS ? AND replaced <= ? ORDER BY rowid", batch, replaced)


def unfinished_jobs(db: Connection) -> Iterator[JobRow]:
    """Of those in no batch."""
    return _jobs(db, "batch IS NULL AND status IS NULL ORDER BY rowid")


def find_jobs(db: Connection, name: str, batch: str | None = None) -> list[JobRow]:
    """By id or by key, the live ones first and then the latest."""
    where = "(key = ? OR id = ? AND NOT replaced) AND coalesce(batch = ?, ? IS NULL)"
    name = storable(name)
    if rows := list(_jobs(db, where, name, name, batch, batch)):
        return sorted(rows, key=lambda row: (row.state is None, -row.updated))
    raise InputError(f"there is no job {name} in {f'the batch {batch}' if batch else 'the store'}")


def earlier_runs(db: Connection, job: JobRow) -> list[str]:
    rows = db.execute(
        "SELECT key FROM jobs WHERE batch = ? AND id = ? AND replaced AND key != ? ORDER BY rowid",
        (job.batch, job.id, job.key),
    )
    return [key for (key,) in rows]


def prompt(db: Connection, key: str) -> str:
    return str(db.execute("SELECT prompt FROM jobs WHERE key = ?", (key,)).fetchone()[0])


def attempts(db: Connection, key: str) -> list[AttemptRow]:
    rows = db.execute(
        "SELECT number, at, ended_at, resumed, cause FROM attempts WHERE job = ? ORDER BY rowid",
        (key,),
    )
    return [
        AttemptRow(number, at, ended_at, resumed, cause and decode(cause, Cause))
        for number, at, ended_at, resumed, cause in rows
    ]


def batches(db: Connection) -> list[BatchRow]:
    """The one that was started last comes last."""
    rows = db.execute(
        "SELECT name, owner_pid, owner_started, note, started FROM batches ORDER BY started"
    )
    return [
        BatchRow(name, pid if is_alive(pid, since) else None, note, started)
        for name, pid, since, note, started in rows
    ]


def find_batch(db: Connection, name: str) -> BatchRow:
    """By its name, or by any path to its file."""
    known = {batch.name: batch for batch in batches(db)}
    if batch := known.get(name) or known.get(storable(os.path.abspath(name))):
        return batch
    raise InputError(f"there is no batch {name} in the store; `supervisor status` lists them")


def claim_batch(db: Connection, name: str, owner: tuple[int, float], now: float) -> None:
    db.execute(
        "INSERT OR REPLACE INTO batches (name, owner_pid, owner_started, started)"
        " VALUES (?, ?, ?, ?)",
        (name, *owner, now),
    )
    db.execute("UPDATE jobs SET retry_requested = 0 WHERE retry_requested AND batch = ?", (name,))


def release_batch(store: Store, name: str) -> None:
    store.write("UPDATE batches SET owner_pid = NULL WHERE name = ?", name)


def note_batch(store: Store, name: str, note: str | None) -> None:
    store.write("UPDATE batches SET note = ? WHERE name = ?", note and store.text(note), name)


def replace(store: Store, key: str) -> None:
    """Keep a row as history only: its job runs again under another key, or has left the batch."""
    store.write(
        f"UPDATE jobs SET replaced = 1, retry_requested = 0, rev = {NEXT_REV} WHERE key = ?", key
    )


def request_cancel(db: Connection, key: str) -> None:
    """Ask a job's supervisor to end it or, if it has none, see that its batch never resumes it."""
    row = find_jobs(db, key)[0]
    if row.outcome.status not in UNFINISHED:
        raise InputError(f"the job {row.id} is over: it is {row.outcome.status}")
    if row.state is None and row.agent == "temporal":
        # Marking the row would say that it is over, while a worker went on with it.
        raise InputError(f"the job {row.id} is on Temporal: attach its batch, and then cancel it")
    db.execute(f"UPDATE jobs SET cancel_requested = 1, rev = {NEXT_REV} WHERE key = ?", (key,))
    if row.state is None:
        db.execute(
            "UPDATE jobs SET state = 'done', status = 'cancelled', outcome = ?, updated = ?"
            " WHERE key = ?",
            (encode(cancelled(row.outcome), Secrets()), time.time(), key),
        )


def cancelled(so_far: Outcome) -> Outcome:
    return attrs.evolve(so_far, status="cancelled", cause=Cause("cancelled", "it was cancelled"))


def request_retry(db: Connection, key: str) -> None:
    """Ask a running batch to run one of its jobs again."""
    row = find_jobs(db, key)[0]
    if row.batch is None:
        raise InputError(f"the job {row.id} is in no batch")
    if row.replaced or row.outcome.status not in ("failed", "blocked", "cancelled"):
        raise InputError(f"the job {row.id} is {'replaced' if row.replaced else row.standing}")
    if find_batch(db, row.batch).pid is None:
        raise InputError("its batch is not running; run it again with --rerun-failed")
    db.execute(f"UPDATE jobs SET retry_requested = 1, rev = {NEXT_REV} WHERE key = ?", (key,))


def requests(db: Connection, batch: str) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """The ids and keys of the jobs to cancel, and of those to retry."""
    # Left to choose, SQLite would walk the whole batch each second.
    query = "SELECT id, key FROM jobs INDEXED BY jobs_to_{0} WHERE {0}_requested AND batch = ?"
    to_cancel = db.execute(query.format("cancel"), (batch,)).fetchall()
    return to_cancel, db.execute(query.format("retry"), (batch,)).fetchall()


def prune(db: Connection, before: float, only: str | None = None) -> tuple[int, list[str]]:
    """Delete what has been idle since `before`. Return the number of jobs, and the batches.

    A batch goes whole or not at all, or its next run would repeat the jobs that it had lost.
    """
    keys, gone = [], []
    for batch in batches(db):
        rows = db.execute("SELECT key, updated FROM jobs WHERE batch = ?", (batch.name,)).fetchall()
        idle = batch.pid is None and max([batch.started, *(row[1] for row in rows)]) < before
        if idle and only in (None, batch.name):
            gone.append(batch.name)
            keys += [(key,) for key, _ in rows]
    if only is None:
        old = _jobs(db, "batch IS NULL AND updated < ?", before)
        resumable = "SELECT job FROM tasks WHERE state = 'running' UNION SELECT job FROM mailboxes"
        needed = {key for (key,) in db.execute(resumable)}  # by a team that is started again
        keys += [(row.key,) for row in old if row.state is None and row.key not in needed]
    for table in _DETAILS:
        db.executemany(f"DELETE FROM {table} WHERE job = ?", keys)
    db.executemany("DELETE FROM jobs WHERE key = ?", keys)
    db.executemany("DELETE FROM batches WHERE name = ?", [(name,) for name in gone])
    return len(keys), gone
