"""What the live view reads. Each query is bounded, and says where the next one should go on."""

import json
from collections.abc import Iterable, Iterator
from sqlite3 import Connection, Row
from typing import Any

import attrs

from .._core.calls import as_text
from .._core.checkpoint import clip
from .._core.comparison import compare
from .._core.secrets import hide
from . import history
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

# Objects, not strings, are taken out of JSON: SQLite would turn "\ud800" into invalid UTF-8.
_JOB = f"""
    SELECT key, id, batch, conversation, agent, state, status, at, created, updated, rev,
        replaced, owner_pid, owner_started, substr(prompt, 1, {_SUMMARY_SIZE}) AS prompt,
        note, note_until,
        iif(json_valid(head), json_extract(head, '$.tally'), NULL) AS tally,
        iif(json_valid(head), json_extract(head, '$.attempts'), NULL) AS spent,
        iif(json_valid(outcome), json_array_length(outcome, '$.stops'), NULL) AS stops,
        iif(
            json_valid(outcome),
            json_remove(outcome, '$.text', '$.stops', '$.check_output', '$.result.files'),
            NULL
        ) AS outcome,
        EXISTS (SELECT 1 FROM attempts WHERE job = key) AS began
    FROM jobs
"""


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
    rows = db.execute(f"{_JOB} WHERE rev > ? ORDER BY rev LIMIT ?", (since, PAGE_ROWS)).fetchall()
    if len(rows) == PAGE_ROWS:  # one statement can give many rows the same revision
        last = rows[-1]["rev"]
        rows = [row for row in rows if row["rev"] != last]
        rows += db.execute(f"{_JOB} WHERE rev = ?", (last,))
    (newest,) = db.execute("SELECT coalesce(max(rev), 0) FROM jobs").fetchone()
    (total,) = db.execute("SELECT count(*) FROM jobs").fetchone()
    reached = rows[-1]["rev"] if rows else newest
    summaries = [_summary(db, row) for row in rows]
    return {"jobs": summaries, "cursor": reached, "more": reached < newest, "total": total}


def summary(db: Connection, key: str) -> Data | None:
    row = db.execute(f"{_JOB} WHERE key = ?", (key,)).fetchone()
    return row and _summary(db, row)


def summaries(db: Connection, batch: str | None) -> list[Data]:
    rows = db.execute(
        f"{_JOB} WHERE NOT replaced AND batch IS coalesce(?, batch) ORDER BY rev", (batch,)
    )
    return [_summary(db, row) for row in rows]


def _summary(db: Connection, row: Row) -> Data:
    tally = _load(row["tally"]) or {}
    outcome = _load(row["outcome"]) or {}
    cause = outcome.get("cause")
    result = outcome.get("result")
    # This is counted as `show` counts it, in which a pause and a restart spend no attempt.
    attempts = outcome.get("attempts", (row["spent"] or 0) + 1 if row["began"] else 0)
    is_turn = row["conversation"] is not None and row["state"] == "done"
    plain = "key id batch conversation agent prompt state status at created updated rev"
    return {
        **{name: row[name] for name in plain.split()},
        "owner": owner(row["owner_pid"], row["owner_started"]),
        "replaced": bool(row["replaced"]),
        "calls": tally.get("calls", 0),
        "tokens": sum(tally.get("tokens", {}).values()),
        "cost": tally.get("cost"),
        "unpriced": tally.get("unpriced", False),
        "stops": row["stops"] or 0,
        "cause": cause and clip(cause["message"], 2 * _SUMMARY_SIZE),
        "attempts": attempts,
        "agent_name": outcome.get("agent"),
        "model": outcome.get("model"),
        "changed": result and result["changed"],
        "answer": _answer(db, row["key"]) if is_turn else None,
        "call": _open_call(db, row["key"]) if row["state"] not in ("done", "queued") else None,
        "pause": row["note"] and clip(row["note"], 2 * _SUMMARY_SIZE),
        "pause_until": row["note_until"],
    }


def _answer(db: Connection, key: str) -> str:
    outcome = _load(_column(db, key, "outcome")) or {}
    return clip(outcome.get("text", ""), FIELD_SIZE)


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
    outcomes = (row.outcome for row in history.jobs_of(db, batch, answers=False))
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
