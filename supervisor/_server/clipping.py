"""Long text is sent in part, with a `ref` by which a client can ask for the whole."""

import json
from sqlite3 import Connection
from typing import Any

from .._core.calls import as_text
from .._core.checkpoint import clip
from .._core.errors import InputError
from .._core.secrets import hide
from .._core.text import uncoloured
from .._store import job_rows

Data = dict[str, Any]

FIELD_SIZE = 4_000  # characters of a call's input or result, and the like
PAGE_SIZE = 256_000  # characters in one message, and the most that is sent unasked of one text

_SEALED = {
    "prompt": "SELECT prompt FROM jobs WHERE key = ?",
    "mail": "SELECT text FROM mail WHERE id = ?",
    "gate": "SELECT gate FROM tasks WHERE id = ?",
    "task": "SELECT prompt FROM tasks WHERE id = ?",
}


def put(data: Data, name: str, text: str, limit: int, ref: str) -> None:
    """Set a field to at most `limit` characters. If that is not all, `data["cut"]` has its ref."""
    data[name] = clip(text, limit)
    if len(text) > limit:
        data.setdefault("cut", {})[name] = ref


def whole(db: Connection, ref: str) -> str:
    """Return the text that a ref stands for, or raise `InputError`."""
    kind, _, name = ref.partition("/")
    if kind == "answer":
        return uncoloured(job_rows.by_key(db, name).outcome.text)
    if kind == "text":
        query = "SELECT text FROM texts WHERE job = ? AND kind = 'text' AND NOT discarded"
        return uncoloured("".join(text for (text,) in db.execute(query, (name,))))
    if kind in ("input", "result"):
        key, _, seq = name.partition("/")
        for (text,) in db.execute("SELECT record FROM calls WHERE job = ? AND seq = ?", (key, seq)):
            if record := load(text):
                return input_of(record["call"]) if kind == "input" else uncoloured(record["result"])
    for (text,) in db.execute(_SEALED[kind], (name,)) if kind in _SEALED else ():
        return hide(text or "")
    raise InputError("the store has no such text")


def input_of(call: Data) -> str:
    return call["command"] or as_text(call["input"])


def load(text: str | None) -> Any:
    """Return None for a record that is damaged, so that it does not cost the reader the rest."""
    try:
        # Python writes Infinity, which a browser would refuse to read.
        return json.loads(text or "null", parse_constant=lambda _: None)
    except ValueError:
        return None
