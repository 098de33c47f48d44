"""Finding a turn of a team's member again, so that its answer can be fetched later."""

import json
from collections.abc import Iterable
from sqlite3 import Connection

import attrs


@attrs.frozen
class TurnRow:
    key: str
    id: str
    conversation: str
    status: str
    """How it ended or, until then, what it is doing."""


def latest(
    db: Connection, conversations: Iterable[str], count: int, id: str | None = None
) -> list[TurnRow]:
    """Return the last turns of these conversations, oldest first, or only those with this `id`."""
    rows = db.execute(
        "SELECT key, id, conversation, coalesce(status, state) FROM jobs"
        " WHERE conversation IN (SELECT value FROM json_each(?)) AND id = coalesce(?, id)"
        " ORDER BY rowid DESC LIMIT ?",
        (json.dumps(list(conversations)), id, count),
    ).fetchall()
    return [TurnRow(*row) for row in reversed(rows)]
