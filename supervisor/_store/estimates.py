"""Estimates outlive the process. When two processes learn one key, the later write stands."""

from collections.abc import Iterable
from sqlite3 import Connection

from .._core.deadlines.estimator import Estimate
from .._core.deadlines.policy import MAX_KEYS, Policy
from .._core.secrets import Secrets, hide
from .codec import storable
from .engine.store import Store


def load(db: Connection, secrets: Secrets | None = None) -> dict[str, Estimate]:
    """The least recently used first. A key is masked, unless its secret is among `secrets`."""
    rows = db.execute(
        "SELECT key, samples, srtt, rttvar, backoff FROM estimates ORDER BY updated DESC LIMIT ?",
        (MAX_KEYS,),
    ).fetchall()
    known = secrets or Secrets()
    return {
        known.unseal(key): Estimate(*numbers)
        for key, *numbers in reversed(rows)
        if all(isinstance(number, int | float) for number in numbers)  # or the row is damaged
    }


def save(store: Store, policy: Policy) -> None:
    changed, policy.changed = policy.changed, set()
    for key in changed:
        estimate = policy.estimates[key]
        store.write(
            "INSERT OR REPLACE INTO estimates VALUES (?, ?, ?, ?, ?, ?)",
            *(
                _sealed(store, key),
                estimate.samples,
                estimate.srtt,
                estimate.rttvar,
                estimate.backoff,
            ),
            store.wall_clock(),
            expendable=True,
        )


def _sealed(store: Store, key: str) -> str:
    """Of a key's parts only the last, a command's shape, is anything but a name."""
    names, tab, shape = key.rpartition("\t")
    return storable(names) + tab + store.seal(shape)


def trim(store: Store) -> None:
    store.write(
        "DELETE FROM estimates WHERE key IN"
        " (SELECT key FROM estimates ORDER BY updated DESC LIMIT -1 OFFSET ?)",
        MAX_KEYS,
    )


def forget(db: Connection, keys: Iterable[str]) -> None:
    """`keys` are as `load` gives them to a caller with no secrets."""
    unwanted = set(keys)
    stored = [(key,) for (key,) in db.execute("SELECT key FROM estimates") if hide(key) in unwanted]
    db.executemany("DELETE FROM estimates WHERE key = ?", stored)
