"""What each job of a batch ran under, so that a later run can tell whether its outcome stands."""

import json
from collections.abc import Mapping
from contextlib import suppress
from sqlite3 import Connection

import attrs

from .engine.store import Store


@attrs.frozen(kw_only=True)
class Basis:
    """What an outcome rests on, apart from the prompt. It is compared, so it is never masked.

    None stands for what is not known, which is never a reason to run a job again.
    """

    check: str | None = None
    """A digest of the job's check."""
    directory: str | None = None
    started_in: str | None = None
    """The directory from which the batch was run."""
    worktree: bool | None = None
    commit: str | None = None
    """A commit of the directory's repository, by which that repository is known again."""
    after: Mapping[str, str] | None = None
    """For each job that it comes after, the key of the run whose work it builds on."""
    has_details: bool = False
    """False for a job of release 0.1, which read less of a backlog's row into the prompt."""


def save(store: Store, key: str, basis: Basis) -> None:
    text = json.dumps(attrs.asdict(basis, recurse=False), separators=(",", ":"))
    store.write("UPDATE jobs SET basis = ? WHERE key = ?", text, key)


def of_batch(db: Connection, batch: str) -> dict[str, Basis]:
    """Return the basis of each of a batch's jobs, by the job's key."""
    found = {}
    query = "SELECT key, basis FROM jobs WHERE batch = ? AND NOT replaced"
    for key, text in db.execute(query, (batch,)):
        found[key] = Basis()
        with suppress(ValueError, TypeError):  # A damaged row is no reason to run a job again.
            found[key] = Basis(**json.loads(text))
    return found
