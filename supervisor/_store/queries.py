"""Reading a job back. Each query takes the connection that `Store.read` lends it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from sqlite3 import Connection, Row
from typing import Any, TypeVar

import attrs

from .._core.calls import CallRecord
from .._core.checkpoint import TEXT_TAIL, Checkpoint, with_calls
from .._core.decision import STOPS, Decision
from .._core.errors import InputError
from .._core.outcome import Outcome, Tally
from .._core.secrets import Secrets
from .codec import DamagedRowError, decode, decode_if_sound, decode_mapping
from .engine.owners import is_alive

T = TypeVar("T")


def calls(db: Connection, key: str) -> list[CallRecord]:
    """A job's calls, in the order in which they began. An open one has its duration so far."""
    rows = db.execute("SELECT record FROM calls WHERE job = ? ORDER BY seq", (key,))
    return _bring_up_to_date(db, key, list(_readable(rows, CallRecord)))


def _bring_up_to_date(db: Connection, key: str, records: list[CallRecord]) -> list[CallRecord]:
    """A call's row is written when it begins, and a kill leaves it saying that the call runs."""
    job = db.execute(
        "SELECT at, updated, status, owner_pid, owner_started FROM jobs WHERE key = ?", (key,)
    ).fetchone()
    if job is None:
        return records
    is_live = job["status"] is None and is_alive(db, job["owner_pid"], job["owner_started"])
    at = job["at"]
    if is_live:
        at += max(0.0, time.time() - job["updated"])

    def update(record: CallRecord) -> CallRecord:
        if record.status != "running":
            return record
        duration = round(max(0.0, at - record.start), 3)
        return attrs.evolve(record, status="running" if is_live else "cut_off", duration=duration)

    return [update(record) for record in records]


def _readable(rows: Iterable[Row], cls: type[T]) -> Iterator[T]:
    """Leave out damaged rows, so that one of them does not hide the rest of its job."""
    for (record,) in rows:
        with suppress(DamagedRowError):
            yield decode(record, cls)


def decisions(db: Connection, key: str) -> list[Decision]:
    rows = db.execute("SELECT record FROM decisions WHERE job = ? ORDER BY rowid", (key,))
    return list(_readable(rows, Decision))


def outcome(db: Connection, key: str, secrets: Secrets | None = None) -> Outcome | None:
    """A job's outcome with its whole answer, or None if it has not ended.

    Each of `secrets` that the answer held is put back into it.
    """
    row = db.execute("SELECT outcome FROM jobs WHERE key = ?", (key,)).fetchone()
    if row is None or row["outcome"] is None:
        return None
    return with_whole_answer(db, key, decode(row["outcome"], Outcome), secrets)


def with_whole_answer(
    db: Connection, key: str, brief: Outcome, secrets: Secrets | None = None
) -> Outcome:
    rows = db.execute("SELECT record FROM whole_answers WHERE job = ?", (key,))
    for sealed in _readable(rows, str):
        return attrs.evolve(brief, text=(secrets or Secrets()).unseal(sealed))
    return brief


def answer(db: Connection, key: str, secrets: Secrets | None = None) -> str:
    """The whole text of a job's outcome."""
    found = outcome(db, key, secrets)
    return found.text if found else ""


def prompt_to_run(db: Connection, key: str, secrets: Secrets, *, strict: bool = True) -> str:
    """A job's prompt as it was given. If `strict`, an unknown secret raises `InputError`."""
    row = db.execute("SELECT id, prompt, sealed_prompt FROM jobs WHERE key = ?", (key,)).fetchone()
    if row["sealed_prompt"] is None:
        return str(row["prompt"])
    try:
        return secrets.unseal(row["sealed_prompt"], strict=strict)
    except InputError as error:
        raise InputError(f"cannot restore the prompt of the job {row['id']}: {error}") from None


def spec(db: Connection, key: str, secrets: Secrets) -> dict[str, Any]:
    """The `spec` that a job's row was opened with. An unknown secret raises `InputError`."""
    row = db.execute("SELECT id, spec FROM jobs WHERE key = ?", (key,)).fetchone()
    try:
        return dict(secrets.unseal_data(decode_mapping(row["spec"] or "{}"), strict=True))
    except InputError as error:
        raise InputError(f"cannot restore the settings of the job {row['id']}: {error}") from None


def said(db: Connection, key: str, kind: str = "text") -> str:
    """The end of what the job's own model said or thought."""
    pieces, size = [], 0
    for (text,) in db.execute(
        "SELECT text FROM texts WHERE job = ? AND kind = ? AND parent IS NULL AND NOT discarded"
        " ORDER BY rowid DESC",
        (key, kind),
    ):
        pieces.append(text)
        if (size := size + len(text)) >= TEXT_TAIL:
            break
    return "".join(reversed(pieces))[-TEXT_TAIL:]


def feedback(db: Connection, key: str) -> tuple[str, ...]:
    """What a person has said, each time that they have sent a job back."""
    (stored,) = db.execute("SELECT head FROM jobs WHERE key = ?", (key,)).fetchone()
    head = decode_if_sound(stored, Checkpoint)
    return head.feedback if head else ()


def checkpoint(db: Connection, key: str) -> Checkpoint | None:
    """All that a job had done when it was last heard of, or None if it never began.

    Its `state` and `answer` are sealed. The `Recorder` of the job that resumes restores them.
    """
    row = db.execute("SELECT id, prompt, head, at FROM jobs WHERE key = ?", (key,)).fetchone()
    if row is None or row["head"] is None:
        return None
    try:
        head = decode(row["head"], Checkpoint)
    except DamagedRowError:  # The job can still go on from its calls and its text.
        (last_call,) = db.execute("SELECT max(seq) FROM calls WHERE job = ?", (key,)).fetchone()
        head = Checkpoint("", "", tally=Tally(calls=last_call or 0))
    began = db.execute("SELECT 1 FROM attempts WHERE job = ?", (key,)).fetchone()
    # A job that was given a checkpoint has work to keep, even if it never left the queue.
    was_given_work = head.attempts or head.tally.calls or head.conversation_id or head.worktree
    if not (began or was_given_work or head.state is not None):
        return None
    return attrs.evolve(
        with_calls(head, calls(db, key)),
        job=row["id"],
        task=row["prompt"],
        at=row["at"],
        text=said(db, key),
        thinking=said(db, key, "thinking"),
        stops=tuple(decision for decision in decisions(db, key) if decision.action in STOPS),
    )


def jobs_to_cancel(db: Connection, owner_pid: int) -> list[str]:
    rows = db.execute("SELECT key FROM jobs WHERE cancel_requested AND owner_pid = ?", (owner_pid,))
    return [key for (key,) in rows]
