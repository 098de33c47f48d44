"""Estimates outlive the process. When two processes learn one key, the later write stands."""

from collections.abc import Iterable
from sqlite3 import Connection

from .._core.calls import CallRecord
from .._core.estimator import Estimate
from .._core.policy import MAX_KEYS, Key, Policy
from .._core.replay import PastCall
from .codec import decode
from .store import Store


def load(db: Connection) -> dict[str, Estimate]:
    """The least recently used first."""
    rows = db.execute(
        "SELECT key, samples, srtt, rttvar, backoff FROM estimates ORDER BY updated DESC LIMIT ?",
        (MAX_KEYS,),
    ).fetchall()
    return {key: Estimate(*numbers) for key, *numbers in reversed(rows)}


def save(store: Store, policy: Policy) -> None:
    changed, policy.changed = policy.changed, set()
    for key in changed:
        estimate = policy.estimates[key]
        store.write(
            "INSERT OR REPLACE INTO estimates VALUES (?, ?, ?, ?, ?, ?)",
            *(store.text(key), estimate.samples, estimate.srtt, estimate.rttvar, estimate.backoff),
            store.wall_clock(),
            expendable=True,
        )


def trim(store: Store) -> None:
    store.write(
        "DELETE FROM estimates WHERE key IN"
        " (SELECT key FROM estimates ORDER BY updated DESC LIMIT -1 OFFSET ?)",
        MAX_KEYS,
    )


def forget(db: Connection, keys: Iterable[str]) -> None:
    db.executemany("DELETE FROM estimates WHERE key = ?", [(key,) for key in keys])


def past_calls(db: Connection) -> list[PastCall]:
    """The calls that returned or hung. One that was denied or cut off says nothing of either."""
    calls = []
    for started, text, cwd in db.execute(
        "SELECT started, calls.record, json_extract(head, '$.cwd')"
        " FROM calls LEFT JOIN jobs ON key = job ORDER BY started, calls.rowid"
    ):
        record = decode(text, CallRecord)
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
