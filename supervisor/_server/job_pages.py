"""One job's own page, read in bounded parts. Each says where the next should go on."""

import time
from collections.abc import Iterable, Iterator
from sqlite3 import Connection, Row

import attrs

from .._core import holds
from .._core.checkpoint import clip
from .._core.result import remarks_on
from .._core.secrets import Secrets
from .._core.text import uncoloured
from .._store import history, job_rows, queries
from .._store.activity import activity
from .._store.codec import to_data
from .._store.job_rows import JobRow
from . import clipping, summaries
from .clipping import FIELD_SIZE, PAGE_SIZE, Data, load

PAGE_ROWS = 500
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


def revision(db: Connection, key: str) -> int | None:
    row = db.execute("SELECT rev FROM jobs WHERE key = ?", (key,)).fetchone()
    return None if row is None else int(row[0])


def job(
    db: Connection, key: str, cursor: Cursor, *, first: bool
) -> tuple[Data, Cursor, JobRow] | None:
    """Return what one job has done since `cursor`."""
    row = next(job_rows.select(db, "key = ?", key), None)
    if row is None:
        return None
    prompt = history.prompt(db, key)
    doing = activity(db, row) if row.state else None
    page: Data = {"job": summaries.summary(job_rows.briefly(row), prompt, doing, time.time())}
    if first:
        clipping.put(page, "prompt", prompt, PAGE_SIZE, f"prompt/{key}")
    page["feedback"] = [clip(text, FIELD_SIZE) for text in queries.feedback(db, key)]
    if page["job"]["status"]:
        _add_outcome(page, row)
    attempts = db.execute(
        "SELECT token, number, at, ended_at FROM attempts WHERE job = ?"
        " ORDER BY rowid DESC LIMIT ?",
        (key, PAGE_ROWS),
    )
    page["attempts"] = [dict(each) for each in reversed(attempts.fetchall())]

    before = cursor
    page["texts"], cursor = _texts(db, key, cursor)
    page["calls"], cursor = _calls(db, row, cursor)
    page["decisions"], cursor = _decisions(db, key, cursor)
    # Text is marked as discarded in the commit that records a fresh start.
    if any(decision["action"] == "start_fresh" for decision in page["decisions"]):
        rows = db.execute("SELECT DISTINCT attempt FROM texts WHERE job = ? AND discarded", (key,))
        page["discarded"] = [attempt for (attempt,) in rows]
    page["more"] = cursor != before and _has_more(db, key, cursor)
    return page, cursor, row


def _add_outcome(page: Data, row: JobRow) -> None:
    outcome = row.outcome
    clipping.put(page, "answer", uncoloured(outcome.text), PAGE_SIZE, f"answer/{row.key}")
    output = page["check_output"] = uncoloured(outcome.check_output)
    has_failed = outcome.cause and outcome.cause.kind in ("check", "base", "launch")
    page["failure_line"] = holds.first_failure(output) if has_failed else None
    page["refusals"] = outcome.refusals
    page["result"] = to_data(outcome.result, Secrets())  # The store has masked it.
    page["remarks"] = remarks_on(outcome.result) if outcome.result else []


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


def _calls(db: Connection, job: JobRow, cursor: Cursor) -> tuple[list[Data], Cursor]:
    calls, still_open, last, sent, read = [], [], cursor.call, 0, 0
    for rowid in cursor.open:
        query = "SELECT * FROM calls WHERE job = ? AND rowid = ?"
        for row in db.execute(query, (job.key, rowid)):
            if not (call := _call(job, row)):
                continue
            if row["clock"]:
                still_open.append(rowid)
            # A late call's diagnosis changes while it runs.
            if call["status"] != "running" or call.get("evidence"):
                calls.append(call)
    for row in _after(db, "calls", job.key, last):
        last = row["rowid"]
        if not (call := _call(job, row)):
            continue
        calls.append(call)
        if row["clock"]:
            still_open.append(last)
        sent, read = sent + len(call["input"]) + len(call["result"]), read + len(row["record"])
        if sent >= PAGE_SIZE or read >= _READ_SIZE:
            break
    return calls, attrs.evolve(cursor, call=last, open=tuple(still_open))


def _call(job: JobRow, row: Row) -> Data | None:
    if not (record := load(row["record"])):
        return None
    call = record.pop("call")
    data = {**record, "seq": row["seq"], "id": call["id"], "parent": call["parent"]}
    data["tool"] = clip(call["tool"], summaries.LINE_SIZE)
    if record["status"] == "running" and not job.state:  # A kill leaves its row as it was.
        data |= {"status": "cut_off", "duration": max(0.0, job.at - record["start"])}
    texts = {"input": clipping.input_of(call), "result": uncoloured(record["result"])}
    for name, text in texts.items():
        clipping.put(data, name, text, FIELD_SIZE, f"{name}/{job.key}/{row['seq']}")
    return data


def _decisions(db: Connection, key: str, cursor: Cursor) -> tuple[list[Data], Cursor]:
    decisions, last = [], cursor.decision
    for row in _up_to(_after(db, "decisions", key, last), PAGE_SIZE):
        last = row["rowid"]
        if decision := load(row["record"]):
            decisions.append({**decision, "reason": uncoloured(decision["reason"])})
    return decisions, attrs.evolve(cursor, decision=last)


def _up_to(rows: Iterable[Row], size: int) -> Iterator[Row]:
    for row in rows:
        yield row
        if (size := size - len(row["record"])) <= 0:
            return
