"""Copy the write-ahead log into the store, in a way that SQLite's WAL-reset bug cannot reach.

From 3.7.0 to 3.51.2, a checkpoint that begins just as another connection's commit restarts the log
can leave that commit marked as copied, so that it is later lost. Several processes may write to a
store, and SQLite's automatic checkpoints take no write lock. So we turn those off, and hold the
write lock round our own. The one at the last close is safe, since it locks the whole file.
"""

import os
import sqlite3
from contextlib import closing, suppress

LONGEST_LOG = 4 << 20  # bytes, which is about when SQLite itself would make a checkpoint


def prepare(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA wal_autocheckpoint = 0")
    # A log that restarts is cut back to this size, so a larger file means a longer log.
    db.execute(f"PRAGMA journal_size_limit = {LONGEST_LOG}")


def checkpoint_if_due(db: sqlite3.Connection, path: str) -> None:
    """Call this after a commit. That commit stands if this fails, and the next one tries again."""
    with suppress(OSError, sqlite3.Error):
        if os.path.getsize(f"{path}-wal") > LONGEST_LOG:
            _checkpoint(db)


def empty(db: sqlite3.Connection) -> None:
    """Give back the room that the log takes, as far as its readers allow.

    SQLite's own TRUNCATE would go on without the write lock, if it could not get that.
    """
    _checkpoint(db)
    db.execute("PRAGMA journal_size_limit = 0")
    try:
        with db:  # Any write restarts a log that has been copied in full.
            db.execute("BEGIN IMMEDIATE")
            db.execute(f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]}")
    finally:
        prepare(db)


def _checkpoint(db: sqlite3.Connection) -> None:
    """A connection cannot make one inside its own transaction, so this takes a second."""
    path = db.execute("SELECT store_path()").fetchone()[0]
    if path is None:
        return
    with db, closing(sqlite3.connect(path)) as other:
        db.execute("BEGIN IMMEDIATE")
        other.execute("PRAGMA synchronous = FULL")
        other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
