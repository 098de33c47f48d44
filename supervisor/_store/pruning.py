"""Delete the records of old jobs, and give their space back, even on a full disk."""

import sqlite3
from sqlite3 import Connection

import attrs

from .._core.errors import InputError
from . import history
from .engine import owners, wal
from .engine.room import is_for_lack_of_room
from .engine.tables import JOB_TABLES

# Each step's changes must fit in the space that the store's reserve frees.
_ROWS_A_STEP = 16
_PAGES_A_STEP = 64
_INCREMENTAL = 2  # what `PRAGMA auto_vacuum` says of a store that version 2 made


@attrs.frozen
class Selection:
    """What a prune deletes."""

    keys: list[str]
    batches: list[str]


def select(db: Connection, before: float, only: str | None = None) -> Selection:
    """Find what has been idle since `before`, in the whole store or in the batch `only`.

    A batch goes whole or not at all, or its next run would repeat the jobs that it had lost.
    """
    candidates = history.batches(db) if only is None else [history.find_batch(db, only)]
    selection = Selection([], [])
    for batch in candidates:
        if batch.pid is not None:
            if only is not None:
                raise InputError(f"the batch {batch.name} is running")
            continue
        rows = db.execute("SELECT key, updated FROM jobs WHERE batch = ?", (batch.name,)).fetchall()
        if max([batch.started, *(row["updated"] for row in rows)]) < before:
            selection.batches.append(batch.name)
            selection.keys.extend(row["key"] for row in rows)
    if only is None:
        selection.keys.extend(_idle_jobs_of_no_batch(db, before))
    return selection


def _idle_jobs_of_no_batch(db: Connection, before: float) -> list[str]:
    # A team that is started again goes on with these.
    resumable = "SELECT job FROM tasks WHERE state = 'running' UNION SELECT job FROM mailboxes"
    needed = {key for (key,) in db.execute(resumable)}
    rows = db.execute(
        "SELECT key, status, owner_pid, owner_started FROM jobs"
        " WHERE batch IS NULL AND updated < ?",
        (before,),
    )
    return [
        key
        for key, status, *owner in rows
        if key not in needed and (status is not None or not owners.is_alive(db, *owner))
    ]


def prune(db: Connection, before: float, only: str | None = None) -> Selection:
    """Delete what `select` finds, in one transaction if the disk has room for that."""
    # Overwriting what is deleted would take as much room again. It is cut off the file afterwards.
    db.execute("PRAGMA secure_delete = OFF")
    try:
        return _delete_at_once(db, before, only)
    except sqlite3.OperationalError as error:
        if not is_for_lack_of_room(error):
            raise
    _make_room(db, select(db, before, only).keys)
    return _delete_at_once(db, before, only)


def _delete_at_once(db: Connection, before: float, only: str | None) -> Selection:
    with db:
        db.execute("BEGIN IMMEDIATE")
        return delete(db, before, only)


def delete(db: Connection, before: float, only: str | None = None) -> Selection:
    """Delete what `select` finds, inside the caller's transaction."""
    selection = select(db, before, only)
    keys = [(key,) for key in selection.keys]
    for table in JOB_TABLES:
        db.executemany(f"DELETE FROM {table} WHERE job = ?", keys)
    db.executemany("DELETE FROM jobs WHERE key = ?", keys)
    db.executemany("DELETE FROM batches WHERE name = ?", [(name,) for name in selection.batches])
    return selection


def _make_room(db: Connection, keys: list[str]) -> None:
    """Delete the jobs' bulk in small steps. Their outcomes stay, in case we get no further."""
    wal.empty(db)
    for key in keys:
        for table in ("texts", "whole_answers", "calls"):
            some = f"SELECT rowid FROM {table} WHERE job = ? LIMIT {_ROWS_A_STEP}"
            while db.execute(f"DELETE FROM {table} WHERE rowid IN ({some})", (key,)).rowcount:
                wal.empty(db)
                _release_free_pages(db)


def give_space_back(db: Connection) -> None:
    """Shrink the file, or raise `sqlite3.OperationalError`."""
    wal.empty(db)
    if db.execute("PRAGMA auto_vacuum").fetchone()[0] == _INCREMENTAL:
        _release_free_pages(db)
    # A copy holds the store for as long as it takes, which a running batch should be spared.
    elif not any(batch.pid for batch in history.batches(db)):
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("VACUUM")
        wal.empty(db)


def _release_free_pages(db: Connection) -> None:
    pages = _PAGES_A_STEP
    while free := _free_pages(db):
        # `execute` would stop after the first page.
        db.executescript(f"PRAGMA incremental_vacuum({pages})")
        wal.empty(db)
        if _free_pages(db) >= free:
            return
        pages = min(2 * pages, 64 * _PAGES_A_STEP)  # Each step makes room for a larger one.


def _free_pages(db: Connection) -> int:
    return int(db.execute("PRAGMA freelist_count").fetchone()[0])
