"""What a job that is under way is doing now."""

from sqlite3 import Connection

import attrs

from .._core.calls import CallRecord
from . import queries


@attrs.frozen
class Activity:
    calls: tuple[CallRecord, ...]
    """The open calls, each with its duration so far and its latest diagnosis."""
    last_words: str
    """The end of what the model has said."""
    pause: str | None
    """Why the agent itself waits for its provider, if that is the last that was heard of it."""


def activity(db: Connection, key: str) -> Activity:
    last_words = queries.said(db, key).strip().rpartition("\n")[2][-200:]
    calls = tuple(queries.open_calls(db, key))
    return Activity(calls, last_words, _latest_pause(db, key))


def _latest_pause(db: Connection, key: str) -> str | None:
    decisions = queries.decisions(db, key)
    if not decisions or decisions[-1].action != "pause":
        return None
    has_gone_on = db.execute(
        "SELECT 1 FROM texts WHERE job = :key AND at > :at AND kind != 'diagnostic'"
        " UNION ALL SELECT 1 FROM attempts WHERE job = :key AND at > :at"
        " UNION ALL SELECT 1 FROM calls WHERE job = :key"
        " AND iif(json_valid(record), json_extract(record, '$.start') > :at, 0)",
        {"key": key, "at": decisions[-1].at},
    ).fetchone()
    return None if has_gone_on else decisions[-1].reason
