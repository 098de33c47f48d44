"""What each job of a batch ran under, so that a later run can tell whether its outcome stands."""

import json
from collections.abc import Mapping
from contextlib import suppress
from sqlite3 import Connection

import attrs

from .._core.secrets import MASK
from .engine.store import Store


@attrs.frozen(kw_only=True)
class Basis:
    """All that an outcome depends on, apart from the prompt. It is compared, so never masked."""

    check: str
    """A digest of the job's check."""
    directory: str
    started_in: str
    """The directory from which the batch was run."""
    worktree: bool
    commit: str | None
    """A commit of the directory's repository, by which that repository is known again."""
    after: Mapping[str, str]
    """For each job that it comes after, the key of the run whose work it builds on."""


def save(store: Store, key: str, terms: Basis) -> None:
    text = json.dumps(attrs.asdict(terms, recurse=False), separators=(",", ":"))
    store.write("UPDATE jobs SET terms = ? WHERE key = ?", text, key)


def of_batch(db: Connection, batch: str) -> dict[str, Basis]:
    """Return terms by their job's key. A job that version 1 stored has none."""
    found = {}
    for key, text in db.execute(
        "SELECT key, terms FROM jobs WHERE batch = ? AND NOT replaced AND terms IS NOT NULL",
        (batch,),
    ):
        with suppress(ValueError, TypeError):  # A damaged row is no reason to run a job again.
            found[key] = Basis(**json.loads(text))
    return found


def directories(db: Connection, batch: str) -> dict[str, str]:
    """Return, by key, where the jobs that have no terms ran. Version 1 masked some of those."""
    found = {}
    for key, head in db.execute(
        "SELECT key, head FROM jobs WHERE batch = ? AND NOT replaced AND terms IS NULL", (batch,)
    ):
        with suppress(ValueError, TypeError, KeyError):
            if MASK not in (directory := json.loads(head)["cwd"]):
                found[key] = directory
    return found
