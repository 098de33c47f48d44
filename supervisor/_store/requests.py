"""Requests of a batch's agents that wait for a person, who may answer from another process.

A row's `answer` is NULL while it is open. The batch deletes a row whose answer it has taken, and
marks one that closed in any other way. So whoever answers can learn whether it was in time.
"""

from __future__ import annotations

import json
from sqlite3 import Connection
from typing import TYPE_CHECKING, Literal

import attrs

from .._core.errors import InputError
from .._core.requests import check_answer
from . import history
from .codec import storable

if TYPE_CHECKING:  # A command that only reads need not wait for Trio.
    from .engine.store import Store

_CLOSED = "null"


@attrs.frozen(kw_only=True)
class Waiting:
    """One open request. Its `text` is masked."""

    id: str
    job: str
    """The key of the job that asks."""
    job_id: str
    batch: str
    tool: str | None
    """The tool that it wants to use, or None for a question."""
    text: str
    command: str
    """A shell command that answers it."""
    asked: float
    options: str = ""
    """What else a shell call is given, besides its command."""


def post(store: Store, request: Waiting) -> None:
    store.write(
        "INSERT OR REPLACE INTO requests (id, job, batch, tool, text, command, asked, options)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(request.id, request.job, request.batch, request.tool and storable(request.tool)),
        *(storable(request.text), storable(request.command), request.asked),
        storable(request.options),
    )


def close(store: Store, id: str, *, took_answer: bool) -> None:
    if took_answer:
        store.write("DELETE FROM requests WHERE id = ?", id)
    else:
        store.write("UPDATE requests SET answer = ? WHERE id = ?", _CLOSED, id)


def forget_batch(db: Connection, batch: str) -> None:
    db.execute("DELETE FROM requests WHERE batch = ?", (batch,))


def waiting(db: Connection) -> list[Waiting]:
    """Return the open requests of the batches that are running, the oldest first."""
    rows = db.execute(
        "SELECT requests.id, job, jobs.id job_id, requests.batch, tool, text, command, asked,"
        " options FROM requests JOIN jobs ON key = job WHERE answer IS NULL ORDER BY asked"
    ).fetchall()
    running = {batch.name for batch in history.batches(db) if batch.pid} if rows else set()
    return [Waiting(**row) for row in rows if row["batch"] in running]


def find(db: Connection, id: str) -> Waiting:
    for request in waiting(db):
        if request.id == id:
            return request
    raise InputError(f"no request {id} is waiting; `supervisor status` lists those that are")


def answer(db: Connection, id: str, given: bool | str) -> None:
    check_answer(given, is_call=find(db, id).tool is not None)
    db.execute("UPDATE requests SET answer = ? WHERE id = ?", (json.dumps(given), id))


def answers(db: Connection, batch: str) -> dict[str, bool | str]:
    """Return the answers that a batch has yet to take, by their request's id."""
    rows = db.execute(
        "SELECT id, answer FROM requests WHERE batch = ? AND answer != ?", (batch, _CLOSED)
    )
    return {id: json.loads(given) for id, given in rows}


def fate(db: Connection, id: str) -> Literal["taken", "too late", "unread"]:
    """Say what has become of an answer."""
    row = db.execute("SELECT answer FROM requests WHERE id = ?", (id,)).fetchone()
    if row is None:
        return "taken"
    return "too late" if row[0] == _CLOSED else "unread"


def why_not_taken(db: Connection, id: str) -> str | None:
    reasons = {"too late": "the request had closed", "unread": "its batch has not read it yet"}
    return reasons.get(fate(db, id))
