"""A team's mailboxes. A message stays here until its reader acknowledges it."""

import hashlib
import json
from collections.abc import Callable
from sqlite3 import Connection
from typing import TypeVar

import attrs

from .._core.errors import InputError
from .engine.store import Store

T = TypeVar("T")

PERSON = "person"
RUNTIME = "supervisor"
CLIENT = "mcp:client"
"""An MCP client that is no member. No member's name can have a colon."""

BATCH_MESSAGES = 50
BATCH_CHARACTERS = 25_000  # agents cut a command's output short at about 30,000
KEPT_ANSWERS = 10_000


@attrs.frozen
class Mail:
    """One message in a member's mailbox."""

    id: int
    """Its number."""
    sender: str
    """The address of whoever sent it."""
    text: str
    """What it says."""
    task: str | None = None
    """The task whose outcome this reports."""


@attrs.frozen
class Delivery:
    """One batch of mail."""

    id: int
    """What to give `Team.ack`, once it has been dealt with."""
    mail: tuple[Mail, ...]
    """Its messages, oldest first."""


@attrs.frozen
class Mailbox:
    unread: int
    """All that is not acknowledged."""
    newest: int
    batch: int | None
    """The last message of the batch that has been read and not acknowledged."""
    pointed: int
    """Mail up to here has had its turn."""
    job: str | None
    """The key of the latest turn that pointed to mail."""
    stopped: bool
    trouble: str | None

    @property
    def needs_pointer(self) -> bool:
        return self.newest > self.pointed and self.batch is None and not self.stopped


def create(db: Connection, address: str) -> None:
    db.execute("INSERT OR IGNORE INTO mailboxes (address) VALUES (?)", (address,))


def mailbox(db: Connection, address: str) -> Mailbox:
    unread, newest = db.execute(
        "SELECT count(*), coalesce(max(id), 0) FROM mail WHERE recipient = ?", (address,)
    ).fetchone()
    batch, pointed, job, stopped, trouble = db.execute(
        "SELECT batch, pointed, job, stopped, trouble FROM mailboxes WHERE address = ?", (address,)
    ).fetchone()
    return Mailbox(unread, newest, batch, pointed, job, bool(stopped), trouble)


def first_sender(db: Connection, address: str) -> str:
    row = db.execute(
        "SELECT sender FROM mail WHERE recipient = ? ORDER BY id LIMIT 1", (address,)
    ).fetchone()
    return str(row[0]) if row else RUNTIME


def post(db: Connection, sender: str, recipient: str, text: str, task: str | None = None) -> int:
    cursor = db.execute(
        "INSERT INTO mail (recipient, sender, text, task) VALUES (?, ?, ?, ?)",
        (recipient, sender, text, task),
    )
    assert cursor.lastrowid is not None
    return cursor.lastrowid


def read(db: Connection, address: str) -> Delivery | None:
    (batch,) = db.execute("SELECT batch FROM mailboxes WHERE address = ?", (address,)).fetchone()
    rows = db.execute(
        "SELECT id, sender, text, task FROM mail WHERE recipient = ? AND id <= coalesce(?, id)"
        " ORDER BY id LIMIT ?",
        (address, batch, BATCH_MESSAGES),
    ).fetchall()
    taken: list[Mail] = []
    size = 0
    for row in rows:
        size += len(row["text"])
        if taken and size > BATCH_CHARACTERS:
            break
        taken.append(Mail(*row))
    if not taken:
        return None
    if batch is None:
        db.execute("UPDATE mailboxes SET batch = ? WHERE address = ?", (taken[-1].id, address))
    return Delivery(taken[-1].id, tuple(taken))


def acknowledge(db: Connection, address: str, id: int) -> None:
    done, batch = db.execute(
        "SELECT acknowledged, batch FROM mailboxes WHERE address = ?", (address,)
    ).fetchone()
    if id == batch:
        db.execute("DELETE FROM mail WHERE recipient = ? AND id <= ?", (address, id))
        # Whatever did not fit in the batch is owed a pointer again.
        db.execute(
            "UPDATE mailboxes SET acknowledged = batch, pointed = batch, batch = NULL,"
            " trouble = NULL WHERE address = ?",
            (address,),
        )
    elif not 0 < id <= done:
        held = f"the one to acknowledge is {batch}" if batch else "read first"
        raise InputError(f"{address} has not been given batch {id}; {held}")


def hand_over_reports(db: Connection, old: str, new: str) -> None:
    """A batch never changes, so a report that has been read is copied rather than moved."""
    db.execute(
        "INSERT INTO mail (recipient, sender, text, task) SELECT ?, sender, text, task FROM mail"
        " WHERE recipient = ? AND task IN"
        " (SELECT id FROM tasks WHERE json_array_length(givers) = 1) ORDER BY id",
        (new, old),
    )
    db.execute(
        "DELETE FROM mail WHERE recipient = :old AND task IN"
        " (SELECT id FROM tasks WHERE json_array_length(givers) = 1)"
        " AND id > (SELECT coalesce(batch, 0) FROM mailboxes WHERE address = :old)",
        {"old": old},
    )


def set_stopped(db: Connection, address: str, stopped: bool) -> None:
    db.execute("UPDATE mailboxes SET stopped = ? WHERE address = ?", (stopped, address))


def forget_pointer(db: Connection, address: str) -> None:
    db.execute("UPDATE mailboxes SET pointed = 0, trouble = NULL WHERE address = ?", (address,))


def note_trouble(db: Connection, address: str, trouble: str | None) -> None:
    db.execute("UPDATE mailboxes SET trouble = ? WHERE address = ?", (trouble, address))


# These two are queued, and so reach the disk before anything that the agent does next.


def pointer_started(store: Store, address: str, key: str, newest: int) -> None:
    store.write(
        "UPDATE mailboxes SET job = ?, pointing = ? WHERE address = ?", key, newest, address
    )


def pointer_spent(store: Store, address: str) -> None:
    """Only the first call for a pointer has any effect."""
    store.write(
        "UPDATE mailboxes SET pointed = pointing, pointing = NULL"
        " WHERE address = ? AND pointing IS NOT NULL",
        address,
    )


def once(db: Connection, caller: str, request: str | None, what: object, act: Callable[[], T]) -> T:
    """Run `act`, unless this request has been answered. `what` is all that the request says."""
    if request is None:
        return act()
    digest = hashlib.sha256(ascii(what).encode()).hexdigest()[:32]
    row = db.execute(
        "SELECT digest, record FROM answers WHERE caller = ? AND request = ?", (caller, request)
    ).fetchone()
    if row and row["digest"] != digest:
        raise InputError(f"the request id {request} has been used for something else")
    answer: T = json.loads(row["record"]) if row else act()
    if not row:
        record = json.dumps(answer)
        db.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", (caller, request, digest, record))
        db.execute("DELETE FROM answers WHERE rowid <= last_insert_rowid() - ?", (KEPT_ANSWERS,))
    return answer
