"""Put a store back after its files were deleted, as an agent's `git clean` does.

A connection that was open at the time can still read everything, and is the only copy.
"""

import os
import sqlite3
from contextlib import closing, suppress
from sqlite3 import Connection

from ..._os.file_lock import FileLock
from .owners import Owner, make_folder
from .schema import connect
from .tables import JOB_TABLES

FileId = tuple[int, int] | None

# Of these, a store that has taken the place of ours gets the rows that it lacks.
_SHARED_TABLES = (
    *("batches", "estimates", "conversations", "recoveries"),
    *("team", "mailboxes", "mail", "answers", "tasks"),
)


def file_id(path: str) -> FileId:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def restore(old: Connection, old_id: FileId, path: str, owner: Owner) -> Connection:
    """Return a connection to a store at `path` that has all that `old` holds."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    # Several supervisors may have shared the store. The first copies it, and the others merge.
    with FileLock(os.path.join(make_folder(path), "restoring")):
        # The file is still there if only its write-ahead log was deleted.
        if file_id(path) in (None, old_id):
            _copy(old, path)
            return connect(path)
        new = connect(path)
        try:
            with new:
                new.execute("BEGIN IMMEDIATE")
                _merge(old, new, owner)
        except BaseException:
            new.close()
            raise
        return new


def _copy(old: Connection, path: str) -> None:
    partial = f"{path}-restoring"
    try:
        os.close(os.open(partial, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
        with closing(sqlite3.connect(partial)) as copy:
            old.backup(copy)
        for suffix in ("-wal", "-shm"):
            with suppress(FileNotFoundError):
                os.unlink(path + suffix)
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _merge(old: Connection, new: Connection, owner: Owner) -> None:
    present = {key for (key,) in new.execute("SELECT key FROM jobs")}
    for key, *job_owner in old.execute("SELECT key, owner_pid, owner_started FROM jobs"):
        if key in present and tuple(job_owner) != owner:
            continue
        _copy_rows(old, new, "REPLACE", "jobs", "key = ?", key)
        for table in JOB_TABLES:
            new.execute(f"DELETE FROM {table} WHERE job = ?", (key,))
            _copy_rows(old, new, "REPLACE", table, "job = ?", key)
    for table in ("batches", "conversations"):
        _copy_rows(old, new, "REPLACE", table, "owner_pid = ? AND owner_started = ?", *owner)
    for table in _SHARED_TABLES:
        _copy_rows(old, new, "IGNORE", table, "1")


def _copy_rows(
    old: Connection, new: Connection, on_conflict: str, table: str, where: str, *values: object
) -> None:
    rows = old.execute(f"SELECT * FROM {table} WHERE {where} ORDER BY rowid", values)
    marks = ", ".join("?" * len(rows.description))
    new.executemany(f"INSERT OR {on_conflict} INTO {table} VALUES ({marks})", rows)
