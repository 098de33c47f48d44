"""What a person has made of a job's result. Each function is part of its caller's transaction."""

from collections import defaultdict
from sqlite3 import Connection

import attrs

from .._core.errors import InputError
from .._core.outcome import Cause, Outcome
from .._core.secrets import Secrets
from . import history, job_rows
from .codec import encode
from .job_rows import JobRow, Review
from .log import NEXT_REV

BUILT_ON_REVISED = "a job that it was built on has been revised"
TURNED_DOWN = Cause("turned_down", "it was rejected in review")


def open_to(row: JobRow) -> list[str]:
    """Return the decisions that are worth offering. Each is checked again when it is taken."""
    if row.state or row.replaced or row.place.conversation or not row.outcome.attempts:
        return []
    has_work = row.fate == "held" or bool(row.outcome.result)
    offered = {
        "accept": row.fate in ("held", "rejected"),
        "reject": has_work and row.fate not in ("rejected", "merged"),
        "revise": row.review != "outdated",
    }
    return [name for name, is_offered in offered.items() if is_offered]


def accept(db: Connection, row: JobRow) -> None:
    """Release a job that is held, or take a rejection back."""
    outcome = row.outcome
    if row.review == "outdated":
        raise InputError(f"{row.id} is outdated: {BUILT_ON_REVISED}, so run it again")
    if row.standing == "succeeded":
        return
    if row.fate not in ("held", "rejected") or row.is_recalled:
        raise InputError(f"the job {row.id} is not held: its status is {row.standing}")
    result = outcome.result
    if result and outcome.cause:
        remark = f"it was accepted after this: {outcome.cause.message}"
        result = attrs.evolve(result, remarks=(*result.remarks, remark))
    _save(db, row, attrs.evolve(outcome, status="succeeded", cause=None, result=result), "accepted")


def reject(db: Connection, row: JobRow) -> None:
    if row.state:
        raise InputError(f"the job {row.id} is running; cancel it first")
    _refuse_in_running_batch(db, row)  # It would go on to build on this result.
    _save(db, row, attrs.evolve(row.outcome, status="cancelled", cause=TURNED_DOWN), "rejected")


def begin_revision(db: Connection, row: JobRow) -> None:
    """Refuse a job that cannot be sent back, and mark what was built on it as outdated."""
    if row.place.conversation is not None:
        raise InputError(f"the job {row.id} is a turn of a conversation, so send a new message")
    if row.state or row.replaced or not row.outcome.attempts:
        why = "is running" if row.state else "was run again" if row.replaced else "never ran"
        raise InputError(f"the job {row.id} {why}, so there is nothing to revise")
    if row.review == "outdated":
        raise InputError(f"{row.id} is outdated: {BUILT_ON_REVISED}, so run it again first")
    _refuse_in_running_batch(db, row)
    query = """
        SELECT earlier.value, jobs.id, jobs.key
        FROM jobs, json_each(iif(json_valid(spec), spec, '{}'), '$.after') earlier
        WHERE batch IS ? AND NOT replaced
    """
    later = defaultdict(list)
    for earlier, id, key in db.execute(query, (row.batch,)):
        later[earlier].append((id, key))
    unvisited = [row.id]
    while unvisited:
        for id, key in later.pop(unvisited.pop(), ()):
            unvisited.append(id)
            other = job_rows.by_key(db, key)
            if other.outcome.attempts and other.review != "rejected":
                note(db, key, review="outdated")


def note(db: Connection, key: str, **columns: str) -> None:
    """Set a job's `review`, `verdict` or `pull_request`."""
    settings = "".join(f"{name} = ?, " for name in columns)
    db.execute(
        f"UPDATE jobs SET {settings} rev = {NEXT_REV} WHERE key = ?", (*columns.values(), key)
    )


def _refuse_in_running_batch(db: Connection, row: JobRow) -> None:
    if row.batch is not None and history.find_batch(db, row.batch).pid:
        raise InputError(f"the batch of {row.id} is still running; wait for it, or stop it")


def _save(db: Connection, row: JobRow, outcome: Outcome, review: Review) -> None:
    db.execute(
        "UPDATE jobs SET state = 'done', phase = 'done', status = ?, outcome = ? WHERE key = ?",
        (outcome.status, encode(job_rows.brief(outcome), Secrets()), row.key),
    )
    note(db, row.key, review=review)
