"""What a job that is under way is doing now."""

from sqlite3 import Connection

import attrs

from .._core.calls import CallRecord
from . import queries


@attrs.frozen
class Activity:
    calls: tuple[CallRecord, ...]
    """The open calls, each with its duration so far and its latest diagnosis."""
    is_checking: bool
    """Whether the agent has answered, so that only the job's check is left."""
    last_words: str
    """The end of what the model has said."""


def activity(db: Connection, key: str) -> Activity:
    (is_checking,) = db.execute(
        "SELECT iif(json_valid(head), json_extract(head, '$.answer') IS NOT NULL, 0)"
        " FROM jobs WHERE key = ?",
        (key,),
    ).fetchone()
    last_words = queries.said(db, key).strip().rpartition("\n")[2][-200:]
    return Activity(tuple(queries.open_calls(db, key)), bool(is_checking), last_words)
