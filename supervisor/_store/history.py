"""Batches and past jobs: finding them, asking things of them, and forgetting them."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from sqlite3 import Connection, Row
from typing import Any, Literal, TypeVar

import attrs

from .._core.checkpoint import Checkpoint, clip
from .._core.errors import InputError, StoreError
from .._core.launch_record import LaunchRecord
from .._core.outcome import Cause, Outcome, Tally
from .._core.secrets import Secrets
from . import queries, submissions
from .codec import DamagedRowError, decode, decode_mapping, encode, storable
from .engine import owners
from .engine.database import open_to_read
from .engine.schema import connect
from .engine.store import Store
from .log import BRIEF_ANSWER, NEXT_REV

T = TypeVar("T")
Hold = Literal["paused", "halted"]

UNFINISHED = (None, "pending", "interrupted")
_SELECT = """
    SELECT key, id, batch, conversation, digest, agent, state, status, head, outcome, at,
        owner_pid, owner_started, created, started, updated, finished, note, note_until,
        replaced, cancel_requested, EXISTS (SELECT 1 FROM attempts WHERE job = key) began,
        (SELECT json_group_object(name, value) FROM labels WHERE job = key) labels
    FROM jobs WHERE
"""


@attrs.frozen(kw_only=True)
class JobRow:
    """One run of a job. Its times are in seconds since the epoch, except for `at`."""

    key: str
    batch: str | None
    conversation: str | None
    digest: str
    agent: str
    """The kind of its agent."""
    labels: Mapping[str, str]
    state: str | None
    """What it is doing, if a live supervisor has it."""
    note: str | None
    """Why it waits, if it is live and does."""
    note_until: float | None
    outcome: Outcome
    """For a job that has not ended, this is how it would stand if it were cut off now."""
    tally: Tally
    at: float
    """How many seconds from its start the job had come, at the time `updated`."""
    created: float
    started: float | None
    updated: float
    finished: float | None
    replaced: bool
    cancel_requested: bool

    @property
    def id(self) -> str:
        return self.outcome.id

    @property
    def standing(self) -> str:
        return self.state or self.outcome.status


@attrs.frozen
class BatchRow:
    name: str
    pid: int | None
    """Of the process that runs it, if one does."""
    note: str | None
    """Why nothing starts."""
    started: float
    hold: Hold | None = None
    until: float | None = None
    """When its pause is expected to end."""
    ended: float | None = None


@attrs.frozen
class AttemptRow:
    """`at` and `ended_at` count from the job's start, and `started` and `ended` from the epoch."""

    number: int
    at: float
    ended_at: float | None
    resumed: str | None
    cause: Cause | None
    agent: str | None = None
    started: float | None = None
    ended: float | None = None
    launch: LaunchRecord | None = None


@contextmanager
def open_history(path: str | None) -> Iterator[Connection]:
    """For a command that looks back, and so makes no store. None gives an empty one."""
    if path and not os.path.exists(path := os.path.abspath(os.path.expanduser(path))):
        raise InputError(f"there is no store at {path}")
    try:
        with closing(open_to_read(path) if path else connect(None)) as db, db:
            yield db
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the store {path}: {error}") from error


def brief(outcome: Outcome) -> Outcome:
    """Clip a long answer, for whoever holds many outcomes at once. The store has all of it."""
    # Clipping adds a few words, and an answer that has been clipped is left as it is.
    if len(outcome.text) <= BRIEF_ANSWER + 50:
        return outcome
    return attrs.evolve(outcome, text=clip(outcome.text, BRIEF_ANSWER))


def _jobs(
    db: Connection, where: str, *parameters: object, answers: bool = True
) -> Iterator[JobRow]:
    alive: dict[owners.Owner, bool] = {}
    for row in db.execute(_SELECT + where, parameters):
        owner = row["owner_pid"], row["owner_started"]
        if row["status"] is None and owner not in alive:
            alive[owner] = owners.is_alive(db, *owner)
        is_live = row["status"] is None and alive[owner]
        head = _decode_if_sound(row["head"], Checkpoint) if row["began"] else None
        outcome = _outcome(row, head, is_live)
        if not answers:
            outcome = brief(outcome)
        elif row["outcome"] and len(outcome.text) > BRIEF_ANSWER:
            outcome = queries.with_whole_answer(db, row["key"], outcome)
        tally = Tally(outcome.calls, outcome.tool_timeouts, outcome.tokens, outcome.cost)
        yield JobRow(
            key=row["key"],
            batch=row["batch"],
            conversation=row["conversation"],
            digest=row["digest"],
            agent=row["agent"],
            labels=decode_mapping(row["labels"]),
            state=row["state"] if is_live else None,
            note=row["note"] if is_live else None,
            note_until=row["note_until"] if is_live else None,
            outcome=outcome,
            tally=head.tally if head else tally,
            at=row["at"],
            created=row["created"],
            started=row["started"],
            updated=row["updated"],
            finished=row["finished"],
            replaced=bool(row["replaced"]),
            cancel_requested=bool(row["cancel_requested"]),
        )


def _decode_if_sound(text: str | None, cls: type[T]) -> T | None:
    if text is not None:
        with suppress(DamagedRowError):
            return decode(text, cls)
    return None


def _outcome(row: Row, head: Checkpoint | None, is_live: bool) -> Outcome:
    if stored := _decode_if_sound(row["outcome"], Outcome):
        return attrs.evolve(stored, id=row["id"])  # Version 1 masked the id inside an outcome.
    if row["status"] is not None:
        # The status has a column of its own, so a job that has finished still stays finished.
        cause = Cause("error", "its record in the store is damaged, so only its status is known")
        return Outcome(row["id"], row["status"], cause=cause)
    if head is None:
        return Outcome(row["id"], "pending")
    outcome = _cut_off(row["id"], head)
    if is_live and row["state"] not in ("queued", "paused"):
        since = max(0.0, time.time() - row["updated"])
        return attrs.evolve(outcome, elapsed=round(outcome.elapsed + since, 3))
    return outcome


def _cut_off(id: str, head: Checkpoint) -> Outcome:
    tally = head.tally
    return Outcome(
        id,
        "interrupted",
        attempts=head.attempts + 1,
        calls=tally.calls,
        tool_timeouts=tally.tool_timeouts,
        tokens=tally.tokens,
        cost=None if tally.unpriced else tally.cost,
        conversation_id=head.conversation_id,
        elapsed=head.elapsed,
        agent=head.agent,
        known_cost=tally.cost or 0.0,
        refusals=head.refusals,
    )


def jobs_of(
    db: Connection, batch: str | None, *, replaced: bool = False, answers: bool = True
) -> Iterator[JobRow]:
    """A batch's jobs, or those of no batch. With `replaced`, their earlier runs too.

    Without `answers`, each outcome is `brief`.
    """
    where = "batch IS ? AND replaced <= ? ORDER BY rowid"
    return _jobs(db, where, batch, replaced, answers=answers)


def select_jobs(
    db: Connection,
    *,
    id: str | None = None,
    batch: str | None = None,
    labels: Mapping[str, str] | None = None,
    single: bool = False,
    may_be: str | None = None,
    limit: int | None = None,
    answers: bool = True,
) -> Iterator[JobRow]:
    """The jobs that match all that is given, the latest first.

    With `single`, those of batches and conversations are left out. With `may_be`, so are those
    that have ended with any other status.
    """
    conditions = ["NOT replaced"]
    if single:
        conditions.append("batch IS NULL AND conversation IS NULL")
    values = []
    for column, wanted in (("id", id), ("batch", batch)):
        if wanted is not None:
            conditions.append(f"{column} = ?")
            values.append(storable(wanted))
    if may_be is not None:
        conditions.append("(status IS NULL OR status = ?)")
        values.append(may_be)
    for name, value in (labels or {}).items():
        conditions.append("key IN (SELECT job FROM labels WHERE name = ? AND value = ?)")
        values += [storable(name), storable(value)]
    where = f"{' AND '.join(conditions)} ORDER BY rowid DESC LIMIT ?"
    return _jobs(db, where, *values, -1 if limit is None else limit, answers=answers)


def unfinished_jobs(db: Connection) -> Iterator[JobRow]:
    """Of those in no batch."""
    return _jobs(db, "batch IS NULL AND status IS NULL ORDER BY rowid")


def find_jobs(db: Connection, name: str, batch: str | None = None) -> list[JobRow]:
    """By id or by key, the live ones first and then the latest."""
    where = "(key = ? OR id = ? AND NOT replaced) AND coalesce(batch = ?, ? IS NULL)"
    name = storable(name)
    if rows := list(_jobs(db, where, name, name, batch, batch)):
        return sorted(rows, key=lambda row: (row.state is None, -row.updated))
    raise InputError(f"there is no job {name} in {f'the batch {batch}' if batch else 'the store'}")


def earlier_runs(db: Connection, job: JobRow) -> list[str]:
    rows = db.execute(
        "SELECT key FROM jobs WHERE batch = ? AND id = ? AND replaced AND key != ? ORDER BY rowid",
        (job.batch, job.id, job.key),
    )
    return [key for (key,) in rows]


def prompt(db: Connection, key: str) -> str:
    return str(db.execute("SELECT prompt FROM jobs WHERE key = ?", (key,)).fetchone()[0])


def attempts(db: Connection, key: str) -> list[AttemptRow]:
    return [
        AttemptRow(
            number=row["number"],
            at=row["at"],
            ended_at=row["ended_at"],
            resumed=row["resumed"],
            cause=_decode_if_sound(row["cause"], Cause),
            agent=row["agent"],
            started=row["started"],
            ended=row["ended"],
            launch=_decode_if_sound(row["launch"], LaunchRecord),
        )
        for row in db.execute("SELECT * FROM attempts WHERE job = ? ORDER BY rowid", (key,))
    ]


def batches(db: Connection) -> list[BatchRow]:
    """The one that was started last comes last."""
    rows = db.execute(
        "SELECT name, owner_pid, owner_started, note, started, hold, until, ended FROM batches"
        " ORDER BY started"
    )
    return [
        BatchRow(name, pid if owners.is_alive(db, pid, since) else None, *rest)
        for name, pid, since, *rest in rows
    ]


def find_batch(db: Connection, name: str) -> BatchRow:
    """By its name, or by any path to its file."""
    known = {batch.name: batch for batch in batches(db)}
    if batch := known.get(name) or known.get(storable(os.path.abspath(name))):
        return batch
    real_path = storable(os.path.realpath(name))
    for batch in reversed(known.values()):
        if os.path.isabs(batch.name) and os.path.realpath(batch.name) == real_path:
            return batch
    raise InputError(f"there is no batch {name} in the store; `supervisor status` lists them")


def claim_batch(db: Connection, name: str, owner: tuple[int, float], now: float) -> None:
    db.execute(
        "INSERT INTO batches (name, owner_pid, owner_started, started) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (name) DO UPDATE SET owner_pid = excluded.owner_pid,"
        " owner_started = excluded.owner_started, started = excluded.started,"
        " note = NULL, hold = NULL, until = NULL, ended = NULL",
        (name, *owner, now),
    )
    db.execute("UPDATE jobs SET retry_requested = 0 WHERE retry_requested AND batch = ?", (name,))


def claim_job(db: Connection, key: str, owner: owners.Owner) -> int:
    """Make a job's row live and ours, and return how often that has been done to it."""
    row = find_jobs(db, key)[0]
    if row.state is not None:
        raise InputError(f"the job {row.id} is running already")
    db.execute(
        "UPDATE jobs SET state = 'queued', status = NULL, outcome = NULL, finished = NULL,"
        " cancel_requested = 0, owner_pid = ?, owner_started = ?, resumes = resumes + 1,"
        f" rev = {NEXT_REV} WHERE key = ?",
        (*owner, key),
    )
    return int(db.execute("SELECT resumes FROM jobs WHERE key = ?", (key,)).fetchone()[0])


def release_batch(store: Store, name: str) -> None:
    now = store.wall_clock()
    store.write("UPDATE batches SET owner_pid = NULL, ended = ? WHERE name = ?", now, name)


def note_batch(
    store: Store,
    name: str,
    note: str | None,
    *,
    hold: Hold | None = None,
    until: float | None = None,
) -> None:
    """Say why a batch starts no jobs, and until when. With None, it starts them again."""
    store.write(
        "UPDATE batches SET note = ?, hold = ?, until = ? WHERE name = ?",
        *(note and store.text(note), hold, until, name),
    )


def plan_batch(store: Store, name: str, plan: Mapping[str, Any]) -> None:
    """Keep what a later command must know of a batch, such as the order of its jobs."""
    store.write("UPDATE batches SET plan = ? WHERE name = ?", store.encode_sealed(plan), name)


def batch_plan(db: Connection, name: str, secrets: Secrets) -> dict[str, Any]:
    """Return what `plan_batch` kept. An unknown secret in it raises `InputError`."""
    (plan,) = db.execute("SELECT plan FROM batches WHERE name = ?", (name,)).fetchone()
    try:
        return dict(secrets.unseal_data(decode_mapping(plan or "{}"), strict=True))
    except InputError as error:
        raise InputError(f"cannot restore the settings of the batch {name}: {error}") from None


def replace(store: Store, key: str) -> None:
    """Keep a row as history only: its job runs again under another key, or has left the batch."""
    store.write(
        f"UPDATE jobs SET replaced = 1, retry_requested = 0, rev = {NEXT_REV} WHERE key = ?", key
    )


def request_cancel(db: Connection, key: str) -> None:
    """Ask a job's supervisor to end it or, if it has none, see that its batch never resumes it."""
    row = find_jobs(db, key)[0]
    if row.outcome.status not in UNFINISHED:
        raise InputError(f"the job {row.id} is over: it is {row.outcome.status}")
    if row.state is None and row.agent == "temporal" and submissions.may_be_running(db, key):
        # Marking the row would say that it is over, while a worker went on with it.
        raise InputError(f"the job {row.id} may be on Temporal: run its batch, and then cancel it")
    db.execute(f"UPDATE jobs SET cancel_requested = 1, rev = {NEXT_REV} WHERE key = ?", (key,))
    if row.state is None:
        now = time.time()
        db.execute(
            "UPDATE jobs SET state = 'done', status = 'cancelled', outcome = ?, updated = ?,"
            " finished = ? WHERE key = ?",
            (encode(brief(cancelled(row.outcome)), Secrets()), now, now, key),
        )


def cancelled(so_far: Outcome) -> Outcome:
    return attrs.evolve(so_far, status="cancelled", cause=Cause("cancelled", "it was cancelled"))


def request_retry(db: Connection, key: str) -> None:
    """Ask a running batch to run one of its jobs again."""
    row = find_jobs(db, key)[0]
    if row.batch is None:
        raise InputError(f"the job {row.id} is in no batch")
    if row.replaced or row.outcome.status not in ("failed", "blocked", "cancelled"):
        raise InputError(f"the job {row.id} is {'replaced' if row.replaced else row.standing}")
    if find_batch(db, row.batch).pid is None:
        raise InputError("its batch is not running; run it again with --rerun-failed")
    db.execute(f"UPDATE jobs SET retry_requested = 1, rev = {NEXT_REV} WHERE key = ?", (key,))


def requests(db: Connection, batch: str) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """The ids and keys of the jobs to cancel, and of those to retry."""
    # Left to choose, SQLite would walk the whole batch each second.
    query = "SELECT id, key FROM jobs INDEXED BY jobs_to_{0} WHERE {0}_requested AND batch = ?"
    to_cancel = db.execute(query.format("cancel"), (batch,)).fetchall()
    return to_cancel, db.execute(query.format("retry"), (batch,)).fetchall()
