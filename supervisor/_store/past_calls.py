"""The calls in a store, in the form that `replay` takes."""

from sqlite3 import Connection

from .._core.calls import CallRecord
from .._core.deadlines.policy import Key
from .._core.deadlines.replay import PastCall
from .codec import DamagedRowError, decode


def past_calls(db: Connection) -> list[PastCall]:
    """The calls that returned or hung. One that was denied or cut off says nothing of either."""
    calls = []
    for started, text, cwd in db.execute(
        "SELECT calls.started, calls.record,"
        " iif(json_valid(head), json_extract(head, '$.cwd'), NULL)"
        " FROM calls LEFT JOIN jobs ON key = job ORDER BY calls.started, calls.rowid"
    ):
        try:
            record = decode(text, CallRecord)
        except DamagedRowError:
            continue
        if record.status in ("ok", "error", "timeout", "stopped"):
            call, key = record.call, record.deadline and Key.parse(record.deadline.key)
            calls.append(
                PastCall(
                    project=key.project if key else cwd or "",
                    start=started,
                    tool=call.tool,
                    kind=call.kind,
                    command=call.command,
                    timeout=call.timeout,
                    background=call.background,
                    duration=record.duration,
                    healthy=record.status in ("ok", "error"),
                )
            )
    return calls
