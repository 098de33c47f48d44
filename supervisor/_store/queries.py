"""Reading a job back. Each query takes the connection that `Store.read` lends it."""

from sqlite3 import Connection

import attrs

from .._core.calls import CallRecord
from .._core.checkpoint import TEXT_TAIL, Checkpoint, with_calls
from .._core.decision import STOPS, Decision
from .codec import decode


def calls(db: Connection, key: str) -> list[CallRecord]:
    rows = db.execute("SELECT record FROM calls WHERE job = ? ORDER BY seq", (key,))
    return [decode(record, CallRecord) for (record,) in rows]


def diagnosis(db: Connection, key: str) -> str:
    """Say what the latest of a job's late calls is doing, if one is open."""
    row = db.execute(
        "SELECT record FROM calls WHERE job = ? AND json_extract(record, '$.status') = 'running'"
        " AND json_extract(record, '$.evidence') IS NOT NULL ORDER BY seq DESC LIMIT 1",
        (key,),
    ).fetchone()
    record = decode(row[0], CallRecord) if row else None
    return f"{record.call}: {record.evidence.reason}" if record and record.evidence else ""


def decisions(db: Connection, key: str) -> list[Decision]:
    rows = db.execute("SELECT record FROM decisions WHERE job = ? ORDER BY rowid", (key,))
    return [decode(record, Decision) for (record,) in rows]


def said(db: Connection, key: str, kind: str = "text") -> str:
    """The end of what the job's own model said or thought."""
    pieces, size = [], 0
    for (text,) in db.execute(
        "SELECT text FROM texts WHERE job = ? AND kind = ? AND parent IS NULL AND NOT discarded"
        " ORDER BY rowid DESC",
        (key, kind),
    ):
        pieces.append(text)
        if (size := size + len(text)) >= TEXT_TAIL:
            break
    return "".join(reversed(pieces))[-TEXT_TAIL:]


def checkpoint(db: Connection, key: str) -> Checkpoint | None:
    """All that a job had done when it was last heard of, or None if it never began."""
    row = db.execute("SELECT id, prompt, head FROM jobs WHERE key = ?", (key,)).fetchone()
    began = db.execute("SELECT 1 FROM attempts WHERE job = ?", (key,)).fetchone()
    if row is None or row["head"] is None or began is None:
        return None
    return attrs.evolve(
        with_calls(decode(row["head"], Checkpoint), calls(db, key)),
        job=row["id"],
        task=row["prompt"],
        text=said(db, key),
        thinking=said(db, key, "thinking"),
        stops=tuple(decision for decision in decisions(db, key) if decision.action in STOPS),
    )


def jobs_to_cancel(db: Connection, owner_pid: int) -> list[str]:
    rows = db.execute("SELECT key FROM jobs WHERE cancel_requested AND owner_pid = ?", (owner_pid,))
    return [key for (key,) in rows]
