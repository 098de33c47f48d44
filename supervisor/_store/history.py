"""Batches and past jobs: what is known of them, and asking things of them."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from sqlite3 import Connection
from typing import TYPE_CHECKING, Literal

import attrs

from .._core.errors import InputError, StoreError
from .._core.launch_record import LaunchRecord
from .._core.outcome import Cause, Outcome
from .._core.secrets import Secrets
from . import submissions
from .codec import (
    decode_if_sound,
    encode,
    storable,
    to_json,
)
from .engine import owners
from .engine.database import open_to_read
from .engine.schema import connect
from .job_rows import UNFINISHED, brief, by_key
from .log import NEXT_REV

if TYPE_CHECKING:  # A command that only reads need not wait for Trio.
    from .engine.store import Store

Hold = Literal["paused", "halted"]


@attrs.frozen
class BatchRow:
    name: str
    pid: int | None
    """Of the process that runs it, if one does."""
    note: str | None
    """Why nothing starts."""
    started: float
    hold: Hold | None = None
    ended: float | None = None


@attrs.frozen
class Listing:
    """What the file of a batch held at its latest run."""

    jobs: dict[str, list[str] | None]
    """The ids in their order, each with the digests of its prompt and its check if known."""
    base: str | None = None
    """The base that was asked for, if one was."""


@attrs.frozen
class AttemptRow:
    """`at` and `ended_at` count from the job's start, and `started` and `ended` from the epoch."""

    number: int
    at: float
    ended_at: float | None
    resumed: str | None
    cause: Cause | None
    agent: str | None = None
    started: float | None = None
    ended: float | None = None
    launch: LaunchRecord | None = None


@contextmanager
def open_history(path: str | None) -> Iterator[Connection]:
    """For a command that looks back, and so makes no store. None gives an empty one."""
    if path and not os.path.exists(path := os.path.abspath(os.path.expanduser(path))):
        raise InputError(f"there is no store at {path}")
    try:
        with closing(open_to_read(path) if path else connect(None)) as db, db:
            yield db
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the store {path}: {error}") from error


def prompt(db: Connection, key: str) -> str:
    return str(db.execute("SELECT prompt FROM jobs WHERE key = ?", (key,)).fetchone()[0])


def attempts(db: Connection, key: str) -> list[AttemptRow]:
    return [
        AttemptRow(
            number=row["number"],
            at=row["at"],
            ended_at=row["ended_at"],
            resumed=row["resumed"],
            cause=decode_if_sound(row["cause"], Cause),
            agent=row["agent"],
            started=row["started"],
            ended=row["ended"],
            launch=decode_if_sound(row["launch"], LaunchRecord),
        )
        for row in db.execute("SELECT * FROM attempts WHERE job = ? ORDER BY rowid", (key,))
    ]


def batches(db: Connection) -> list[BatchRow]:
    """The one that was started last comes last."""
    rows = db.execute(
        "SELECT name, owner_pid, owner_started, note, started, hold, ended FROM batches"
        " ORDER BY started"
    )
    return [
        BatchRow(name, pid if owners.is_alive(db, pid, since) else None, *rest)
        for name, pid, since, *rest in rows
    ]


def name_for_file(path: str) -> str:
    """Return the name of a file's batch, which is the same by whatever path the file is reached."""
    return storable(os.path.realpath(path))


def find_batch(db: Connection, name: str) -> BatchRow:
    """By its name, or by any path to its file."""
    known = {batch.name: batch for batch in batches(db)}
    if batch := known.get(name) or known.get(name_for_file(name)):
        return batch
    raise InputError(f"there is no batch {name} in the store; `supervisor status` lists them")


def claim_batch(db: Connection, name: str, owner: tuple[int, float], now: float) -> None:
    db.execute(
        "INSERT INTO batches (name, owner_pid, owner_started, started) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (name) DO UPDATE SET owner_pid = excluded.owner_pid,"
        " owner_started = excluded.owner_started, started = excluded.started,"
        " note = NULL, hold = NULL, ended = NULL",
        (name, *owner, now),
    )
    db.execute("UPDATE jobs SET retry_requested = 0 WHERE retry_requested AND batch = ?", (name,))


def claim_job(db: Connection, key: str, owner: owners.Owner) -> None:
    """Make a job's row live and ours."""
    db.execute(
        "UPDATE jobs SET state = 'queued', phase = 'queued', status = NULL, outcome = NULL,"
        " finished = NULL, cancel_requested = 0, owner_pid = ?, owner_started = ?,"
        f" rev = {NEXT_REV} WHERE key = ?",
        (*owner, key),
    )


def release_batch(store: Store, name: str) -> None:
    now = store.wall_clock()
    store.write("UPDATE batches SET owner_pid = NULL, ended = ? WHERE name = ?", now, name)


def note_batch(store: Store, name: str, note: str | None, *, hold: Hold | None = None) -> None:
    """Say why a batch starts no jobs. With None, it starts them again."""
    text = note and store.text(note)
    store.write("UPDATE batches SET note = ?, hold = ? WHERE name = ?", text, hold, name)


def save_listing(store: Store, name: str, listing: Listing) -> None:
    text = to_json(attrs.asdict(listing))
    store.write("UPDATE batches SET listing = ? WHERE name = ?", text, name)


def listing(db: Connection, name: str) -> Listing | None:
    (text,) = db.execute("SELECT listing FROM batches WHERE name = ?", (name,)).fetchone()
    return decode_if_sound(text, Listing)


def note_verdict(store: Store, key: str, verdict: str) -> None:
    """Keep what the latest merge made of a job's result."""
    store.write(f"UPDATE jobs SET verdict = ?, rev = {NEXT_REV} WHERE key = ?", verdict, key)


def replace(store: Store, key: str) -> None:
    """Keep a row as history only: its job runs again under another key, or has left the batch."""
    store.write(
        f"UPDATE jobs SET replaced = 1, retry_requested = 0, rev = {NEXT_REV} WHERE key = ?", key
    )


def request_cancel(db: Connection, key: str) -> None:
    """Ask a job's supervisor to end it or, if it has none, see that its batch never resumes it."""
    row = by_key(db, key)
    if row.outcome.status not in UNFINISHED:
        raise InputError(f"the job {row.id} is over: it is {row.outcome.status}")
    if row.state is None and row.agent == "temporal" and submissions.may_be_running(db, key):
        # Marking the row would say that it is over, while a worker went on with it.
        raise InputError(f"the job {row.id} may be on Temporal: run its batch, and then cancel it")
    db.execute(f"UPDATE jobs SET cancel_requested = 1, rev = {NEXT_REV} WHERE key = ?", (key,))
    if row.state is None:
        now = time.time()
        db.execute(
            "UPDATE jobs SET state = 'done', phase = 'done', status = 'cancelled', outcome = ?,"
            " updated = ?, finished = ? WHERE key = ?",
            (encode(brief(cancelled(row.outcome)), Secrets()), now, now, key),
        )


def cancelled(so_far: Outcome) -> Outcome:
    return attrs.evolve(so_far, status="cancelled", cause=Cause("cancelled", "it was cancelled"))


def request_retry(db: Connection, key: str) -> None:
    """Ask a running batch to run one of its jobs again."""
    row = by_key(db, key)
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
