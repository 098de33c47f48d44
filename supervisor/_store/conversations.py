"""Conversations: how each is launched, what it can resume, and its turns."""

import json
from sqlite3 import Connection
from typing import Any

from .._core.outcome import Outcome
from .codec import decode, storable
from .store import Store


def load(db: Connection, name: str) -> tuple[dict[str, Any], str | None] | None:
    """Its settings, and the agent's own id for it."""
    row = db.execute(
        "SELECT record, conversation_id FROM conversations WHERE name = ?", (name,)
    ).fetchone()
    return row and (json.loads(row[0]), row[1])


def listing(db: Connection) -> list[tuple[str, str | None]]:
    rows = db.execute("SELECT name, conversation_id FROM conversations ORDER BY name")
    return [(name, id) for name, id in rows]


def save(store: Store, name: str, settings: dict[str, Any]) -> None:
    store.write(
        "INSERT INTO conversations (name, record, created) VALUES (?, ?, ?)"
        " ON CONFLICT DO UPDATE SET record = excluded.record",
        *(name, store.encode(settings), store.wall_clock()),
    )


def remember(store: Store, name: str, conversation_id: str | None) -> None:
    id = conversation_id and storable(conversation_id)
    store.write("UPDATE conversations SET conversation_id = ? WHERE name = ?", id, name)


def recent_turns(db: Connection, name: str, count: int) -> list[tuple[str, Outcome | None]]:
    """Prompts with their outcomes, oldest first. A turn that never finished has none."""
    rows = db.execute(
        "SELECT prompt, outcome FROM jobs WHERE conversation = ? ORDER BY rowid DESC LIMIT ?",
        (name, count),
    ).fetchall()
    return [(prompt, outcome and decode(outcome, Outcome)) for prompt, outcome in reversed(rows)]
