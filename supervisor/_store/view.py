"""What the live view reads. Each query is bounded, and says where the next one should go on."""

import json
from collections.abc import Iterable, Iterator
from sqlite3 import Connection, Row
from typing import Any

import attrs

from .._core.calls import as_text
from .._core.checkpoint import clip
from .._core.comparison import compare
from .._core.job_phase import JobPhase
from .._core.secrets import hide
from . import history, job_rows
from .job_rows import JobRow
from .mail import PERSON

Data = dict[str, Any]

PAGE_ROWS = 500
PAGE_SIZE = 256_000  # characters, and the most that is shown of one prompt or piece of text
FIELD_SIZE = 4_000  # characters of a call's input, and of its result
RECENT_CALLS = 2_000
MOST_GATES = 50
TEAM = "team/"  # a member's conversation is named this, and then its address
MOST_MAIL = 20
MOST_ESTIMATES = 500
_SUMMARY_SIZE = 200
_CALLS_SEARCHED = 10
_READ_SIZE = 16 << 20  # of call records, most of which is never sent


@attrs.frozen
class Cursor:
    """How much of one job a reader has, in row ids."""

    text: int = 0
    offset: int = 0
    """How much of the next piece of text."""
    decision: int = 0
    call: int = 0
    open: tuple[int, ...] = ()
    """Calls that were running, whose rows will change."""


def owner(pid: int, started: float) -> str:
    return f"{pid}@{started}"


def jobs(db: Connection, since: int) -> Data:
    """The jobs that changed after revision `since`."""
    # One statement can give many rows the same revision, and a page ends only after them all.
    (reached, newest, total) = db.execute(
        "SELECT (SELECT rev FROM jobs WHERE rev > ? ORDER BY rev LIMIT 1 OFFSET ?),"
        " (SELECT coalesce(max(rev), 0) FROM jobs), (SELECT count(*) FROM jobs)",
        (since, PAGE_ROWS - 1),
    ).fetchone()
    reached = reached or newest
    found = _summaries(db, "rev > ? AND rev <= ? ORDER BY rev", since, reached)
    return {"jobs": found, "cursor": reached, "more": reached < newest, "total": total}


def first_unfinished(db: Connection) -> int:
    """Return the revision from which to read again once an owner has died, which changes no row."""
    query = "SELECT coalesce(min(rev) - 1, (SELECT max(rev) FROM jobs), 0) FROM jobs"
    return int(db.execute(f"{query} WHERE status IS NULL").fetchone()[0])


def summary(db: Connection, key: str) -> Data | None:
    return next(iter(_summaries(db, "key = ?", key)), None)


def summaries(db: Connection, batch: str | None) -> list[Data]:
    return _summaries(db, "batch IS coalesce(?, batch) ORDER BY rev", batch)


def _summaries(db: Connection, where: str, *values: object) -> list[Data]:
    return [_summary(db, row) for row in job_rows.select(db, where, *values, answers=False)]


def _summary(db: Connection, row: JobRow) -> Data:
    outcome = row.outcome
    spent = row.spent
    is_done = row.phase is JobPhase.DONE and row.state is None
    is_turn = row.place.conversation is not None and is_done
    query = "SELECT substr(prompt, 1, ?), state FROM jobs WHERE key = ?"
    prompt, last_state = db.execute(query, (_SUMMARY_SIZE, row.key)).fetchone()
    return {
        "key": row.key,
        "id": row.id,
        "batch": row.batch,
        "conversation": row.place.conversation,
        "agent": row.agent,
        "prompt": prompt,
        "standing": row.standing,
        "fate": row.fate,
        "live": row.state is not None,
        "phase": row.phase,
        "state": last_state,
        "status": outcome.status if is_done else None,
        "at": row.at,
        "created": row.created,
        "updated": row.updated,
        "rev": row.rev,
        "owner": owner(*row.owner),
        "replaced": row.replaced,
        "calls": spent.calls,
        "tokens": spent.tokens,
        "cost": spent.cost if spent.cost or outcome.cost is not None else None,
        "unpriced": not spent.exact,
        "stops": len(outcome.stops),
        "cause": outcome.cause and clip(outcome.cause.message, 2 * _SUMMARY_SIZE),
        "attempts": outcome.attempts,
        "agent_name": outcome.agent,
        "model": outcome.model,
        "changed": outcome.result and outcome.result.changed,
        "answer": outcome.text if is_turn else None,
        "call": _open_call(db, row.key) if row.state not in (None, "queued") else None,
        "pause": row.note and clip(row.note, 2 * _SUMMARY_SIZE),
        "pause_until": row.note_until,
    }


def _open_call(db: Connection, key: str) -> Data | None:
    """Describe a job's latest open call, for a reader whose supervisor does not run the job."""
    query = "SELECT * FROM calls WHERE job = ? ORDER BY seq DESC LIMIT ?"
    for row in db.execute(query, (key, _CALLS_SEARCHED)):
        call = _call(row)
        if call and call["status"] == "running":
            evidence = call.get("evidence") or {}
            return {
                "seq": call["seq"],
                "label": f"{call['tool']}: {call['input'][:120]}",
                "start": call["start"],
                "deadline": call["deadline"] and call["deadline"]["seconds"],
                "finding": evidence.get("finding"),
                "diagnosis": evidence.get("reason"),
            }
    return None


def live_owners(db: Connection, since: int) -> tuple[set[tuple[int, float]], int]:
    """The processes that had unfinished jobs after a revision, and the latest revision."""
    rows = db.execute(
        "SELECT DISTINCT owner_pid, owner_started FROM jobs WHERE rev > ? AND state != 'done'",
        (since,),
    )
    found = {(pid, started) for pid, started in rows}
    return found, db.execute("SELECT coalesce(max(rev), 0) FROM jobs").fetchone()[0]


def status(db: Connection, gone: Iterable[tuple[int, float]]) -> Data:
    """What a store alone can say of the present. `gone` are the owners that have died."""
    conversations = db.execute(
        "SELECT name, NULL AS state,"
        " iif(stopped, 'a person has stopped it', trouble) AS note, coalesce(tasks, 0) AS queued"
        " FROM conversations LEFT JOIN mailboxes ON name = ? || address LEFT JOIN"
        " (SELECT worker, count(*) AS tasks FROM tasks WHERE state = 'queued' GROUP BY worker)"
        " ON worker = address ORDER BY created DESC LIMIT ?",
        (TEAM, PAGE_ROWS),
    )
    gates = db.execute(
        "SELECT id, worker, gate, prompt FROM tasks WHERE state = 'gated' ORDER BY rowid LIMIT ?",
        (MOST_GATES,),
    )
    mail = db.execute(
        "SELECT id, sender, text FROM mail JOIN mailboxes ON address = recipient"
        " WHERE recipient = ? AND id > acknowledged ORDER BY id DESC LIMIT ?",
        (PERSON, MOST_MAIL),
    )
    return {
        "mail": [{**dict(row), "text": clip(hide(row["text"]), FIELD_SIZE)} for row in mail],
        "gone": sorted(owner(*process) for process in gone),
        "conversations": [dict(row) for row in conversations],
        "gates": [
            {
                "id": id,
                "worker": to,
                "text": clip(hide(gate), FIELD_SIZE),
                "prompt": clip(hide(task), FIELD_SIZE),
            }
            for id, to, gate, task in gates
        ],
        "batches": [
            {"name": batch.name, "note": batch.note, "running": batch.pid is not None}
            for batch in history.batches(db)[: -PAGE_ROWS - 1 : -1]
        ],
    }


def comparison(db: Connection, batch: str) -> Data:
    """Compare the agents that a batch gave the same tasks, as its report does."""
    outcomes = (row.outcome for row in job_rows.jobs_of(db, batch, answers=False))
    agents = [
        {
            "agent": score.agent,
            "jobs": score.jobs,
            "passed": score.passed,
            "seconds": score.seconds,
            "tokens": score.spent.tokens,
            "price": score.spent.price(),
            "stops": score.stops,
        }
        for score in compare(outcomes)
    ]
    return {"batch": batch, "agents": agents}


def revision(db: Connection, key: str) -> int | None:
    row = db.execute("SELECT rev FROM jobs WHERE key = ?", (key,)).fetchone()
    return None if row is None else int(row[0])


def job(db: Connection, key: str, cursor: Cursor, *, first: bool) -> tuple[Data, Cursor] | None:
    """What one job has done since `cursor`."""
    found = summary(db, key)
    if found is None:
        return None
    page: Data = {"job": found}
    if first:
        page["prompt"] = clip(_column(db, key, "prompt"), PAGE_SIZE)
    if found["state"] == "done":
        outcome = _load(_column(db, key, "outcome")) or {}
        page["answer"] = clip(outcome.get("text", ""), FIELD_SIZE)
        page["check_output"] = outcome.get("check_output", "")
        page["refusals"] = outcome.get("refusals", [])
        page["result"] = outcome.get("result")
    attempts = db.execute(
        "SELECT token, number, at, ended_at FROM attempts WHERE job = ?"
        " ORDER BY rowid DESC LIMIT ?",
        (key, PAGE_ROWS),
    )
    page["attempts"] = [dict(row) for row in reversed(attempts.fetchall())]

    before = cursor
    page["texts"], cursor = _texts(db, key, cursor)
    page["calls"], cursor = _calls(db, key, cursor)
    page["decisions"], cursor = _decisions(db, key, cursor)
    # Text is marked as discarded in the commit that records a fresh start.
    if any(decision["action"] == "start_fresh" for decision in page["decisions"]):
        rows = db.execute("SELECT DISTINCT attempt FROM texts WHERE job = ? AND discarded", (key,))
        page["discarded"] = [attempt for (attempt,) in rows]
    page["more"] = cursor != before and _has_more(db, key, cursor)
    return page, cursor


def _column(db: Connection, key: str, name: str) -> Any:
    return db.execute(f"SELECT {name} FROM jobs WHERE key = ?", (key,)).fetchone()[0]


def _after(db: Connection, table: str, key: str, rowid: int) -> Iterator[Row]:
    return db.execute(
        f"SELECT rowid, * FROM {table} WHERE job = ? AND rowid > ? ORDER BY rowid LIMIT ?",
        (key, rowid, PAGE_ROWS),
    )


def _has_more(db: Connection, key: str, cursor: Cursor) -> bool:
    places = {"texts": cursor.text, "calls": cursor.call, "decisions": cursor.decision}
    return any(
        db.execute(f"SELECT 1 FROM {table} WHERE job = ? AND rowid > ?", (key, rowid)).fetchone()
        for table, rowid in places.items()
    )


def _texts(db: Connection, key: str, cursor: Cursor) -> tuple[list[Data], Cursor]:
    texts, room, last, offset = [], PAGE_SIZE, cursor.text, cursor.offset
    for row in _after(db, "texts", key, last):
        whole = row["text"]
        text = whole[offset : offset + room]
        about = {name: row[name] for name in ("attempt", "at", "kind", "parent")}
        texts.append({**about, "text": text, "discarded": bool(row["discarded"])})
        offset, room = offset + len(text), room - len(text)
        if offset >= len(whole):
            last, offset = row["rowid"], 0
        if not room:
            break
    return texts, attrs.evolve(cursor, text=last, offset=offset)


def text_tail(db: Connection, key: str, size: int) -> Cursor:
    """A cursor that leaves out all but the last `size` characters of a job's text."""
    for rowid, length in db.execute(
        "SELECT rowid, length(text) FROM texts WHERE job = ? ORDER BY rowid DESC", (key,)
    ):
        if (size := size - length) < 0:
            return Cursor(text=rowid - 1, offset=-size)
    return Cursor()


def _calls(db: Connection, key: str, cursor: Cursor) -> tuple[list[Data], Cursor]:
    calls, still_open, last, sent, read = [], [], cursor.call, 0, 0
    for rowid in cursor.open:
        query = "SELECT * FROM calls WHERE job = ? AND rowid = ?"
        for row in db.execute(query, (key, rowid)):
            if not (call := _call(row)):
                continue
            if call["status"] == "running":
                still_open.append(rowid)
            # A late call's diagnosis changes while it runs.
            if call["status"] != "running" or call.get("evidence"):
                calls.append(call)
    for row in _after(db, "calls", key, last):
        last = row["rowid"]
        if not (call := _call(row)):
            continue
        calls.append(call)
        if call["status"] == "running":
            still_open.append(last)
        sent, read = sent + len(call["input"]) + len(call["result"]), read + len(row["record"])
        if sent >= PAGE_SIZE or read >= _READ_SIZE:
            break
    return calls, attrs.evolve(cursor, call=last, open=tuple(still_open))


def _call(row: Row) -> Data | None:
    if not (record := _load(row["record"])):
        return None
    call = record.pop("call")
    return {
        **record,
        "seq": row["seq"],
        "id": call["id"],
        "tool": clip(call["tool"], _SUMMARY_SIZE),
        "parent": call["parent"],
        "input": clip(call["command"] or as_text(call["input"]), FIELD_SIZE),
        "result": clip(record["result"], FIELD_SIZE),
    }


def _decisions(db: Connection, key: str, cursor: Cursor) -> tuple[list[Data], Cursor]:
    decisions, last = [], cursor.decision
    for row in _up_to(_after(db, "decisions", key, last), PAGE_SIZE):
        last = row["rowid"]
        if decision := _load(row["record"]):
            decisions.append({**decision, "reason": clip(decision["reason"], FIELD_SIZE)})
    return decisions, attrs.evolve(cursor, decision=last)


def recent_calls(db: Connection, batch: str | None = None) -> list[Data]:
    """The latest calls that have ended, oldest first, with no more than a plot needs."""
    rows = db.execute(
        "SELECT * FROM calls WHERE ? IS NULL OR +job IN (SELECT key FROM jobs WHERE batch = ?)"
        " ORDER BY rowid DESC LIMIT ?",
        (batch, batch, RECENT_CALLS),
    )
    calls = []
    for row in _up_to(rows, 4 * _READ_SIZE):
        call = _call(row)
        if call and call["status"] != "running" and call["deadline"]:
            kept = {name: call[name] for name in ("seq", "tool", "status", "duration")}
            deadline = {name: call["deadline"][name] for name in ("seconds", "basis", "key")}
            calls.append(
                {**kept, "job": row["job"], "input": call["input"][:80], "deadline": deadline}
            )
    return calls[::-1]


def _up_to(rows: Iterable[Row], size: int) -> Iterator[Row]:
    for row in rows:
        yield row
        if (size := size - len(row["record"])) <= 0:
            return


def _load(text: str | None) -> Any:
    """Return None for a record that is damaged, so that it does not cost the reader the rest."""
    try:
        # Python writes Infinity, which a browser would refuse to read.
        return json.loads(text or "null", parse_constant=lambda _: None)
    except ValueError:
        return None
