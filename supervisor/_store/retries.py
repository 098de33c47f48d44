"""Follow a request to retry a batch's job, so that a person is told what really became of it."""

from sqlite3 import Connection

from . import history, job_rows


def has_begun(db: Connection, key: str) -> bool:
    """A batch runs a job again in a new row, and marks the old one as replaced."""
    row = db.execute("SELECT replaced FROM jobs WHERE key = ?", (key,)).fetchone()
    return bool(row and row[0])


def withdraw(db: Connection, key: str) -> str | None:
    """Take back a request that the batch has not acted on, and return why it has not."""
    if has_begun(db, key):
        return None
    db.execute("UPDATE jobs SET retry_requested = 0 WHERE key = ?", (key,))
    batch = history.find_batch(db, job_rows.by_key(db, key).batch or "")
    if batch.pid is None:
        return "its batch has ended; run the batch again with --rerun-failed"
    if batch.hold == "halted":
        return f"its batch starts nothing more, since {batch.note}"
    return "its batch has not taken it up: a job that it comes after may not have succeeded"
