"""Conversations: how each is launched, what it can resume, and its turns."""

from sqlite3 import Connection
from typing import Any

from .._core.errors import InputError
from .._core.outcome import Outcome
from .._core.secrets import Secrets
from . import queries
from .codec import decode_mapping, storable
from .engine.owners import is_alive
from .engine.store import Store

TEAM = "team/"  # A member's conversation is named this, and then its address.


def load(db: Connection, name: str) -> dict[str, Any] | None:
    row = db.execute("SELECT record FROM conversations WHERE name = ?", (name,)).fetchone()
    return decode_mapping(row[0]) if row else None


def listing(db: Connection) -> list[tuple[str, str | None]]:
    rows = db.execute("SELECT name, conversation_id FROM conversations ORDER BY name")
    return [(name, id) for name, id in rows]


def claim(
    db: Connection, name: str, record: str, now: float, owner: tuple[int, float]
) -> str | None:
    """Become its one owner, and return the agent's own id for it."""
    row = db.execute(
        "SELECT owner_pid, owner_started, conversation_id FROM conversations WHERE name = ?",
        (name,),
    ).fetchone()
    # Two would resume one history, and each would end the other's agent as a leftover.
    if row and is_alive(db, row[0], row[1]):
        raise InputError(f"the conversation {name} is open in another supervisor (pid {row[0]})")
    db.execute(
        "INSERT INTO conversations VALUES (?, ?, NULL, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET"
        " record = excluded.record, owner_pid = excluded.owner_pid,"
        " owner_started = excluded.owner_started",
        (name, record, now, *owner),
    )
    return row[2] if row else None


def release(store: Store, name: str) -> None:
    store.write("UPDATE conversations SET owner_pid = NULL WHERE name = ?", name)


def save(db: Connection, name: str, record: str) -> None:
    db.execute("UPDATE conversations SET record = ? WHERE name = ?", (record, name))


def remember(store: Store, name: str, conversation_id: str | None) -> None:
    id = conversation_id and storable(conversation_id)
    store.write("UPDATE conversations SET conversation_id = ? WHERE name = ?", id, name)


def recent_turns(
    db: Connection, name: str, count: int, secrets: Secrets | None = None
) -> list[tuple[str, Outcome | None]]:
    """Prompts with their outcomes, oldest first. A turn that never finished has none.

    Each of `secrets` that they held is put back into them.
    """
    rows = db.execute(
        "SELECT key FROM jobs WHERE conversation = ? ORDER BY rowid DESC LIMIT ?",
        (name, count),
    ).fetchall()
    known = secrets or Secrets()
    return [
        (queries.prompt_to_run(db, key, known, strict=False), queries.outcome(db, key, known))
        for (key,) in reversed(rows)
    ]


def cut_off_turns(
    db: Connection, name: str, secrets: Secrets | None = None
) -> list[tuple[str, str, str]]:
    """The key, id and prompt of each turn that a shutdown or a kill left unfinished, in order.

    Each of `secrets` that a prompt held is put back into it.
    """
    rows = db.execute(
        "SELECT key, id FROM jobs WHERE conversation = ?"
        " AND coalesce(status, 'interrupted') = 'interrupted' ORDER BY rowid",
        (name,),
    ).fetchall()
    known = secrets or Secrets()
    return [(key, id, queries.prompt_to_run(db, key, known, strict=False)) for key, id in rows]


def outcome_of(db: Connection, key: str, secrets: Secrets | None = None) -> Outcome | None:
    """None if the turn was cut off, or never began."""
    outcome = queries.outcome(db, key, secrets)
    if outcome is None or outcome.status == "interrupted":
        return None
    return outcome
