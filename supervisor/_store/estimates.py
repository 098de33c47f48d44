"""Estimates outlive the process. When two processes learn one key, the later write stands."""

from collections.abc import Iterable
from sqlite3 import Connection

from .._core.estimator import Estimate
from .._core.policy import MAX_KEYS, Policy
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
