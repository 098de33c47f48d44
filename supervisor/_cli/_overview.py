"""How a batch stands, as `status` and `report` print it."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from sqlite3 import Connection

import attrs

from .._batch import summary
from .._core.figures import clock, columns, counted
from .._core.outcome import Outcome
from .._core.text import one_line, uncoloured
from .._store import job_rows, requests
from .._store.activity import activity
from .._store.history import BatchRow
from .._store.job_rows import JobRow
from .._store.requests import Waiting
from ._output import result_lines

FILES_IN_STATUS = 5


@attrs.frozen
class Overview:
    """The jobs of a batch, or some that are in none. Long answers are clipped."""

    batch: BatchRow | None
    rows: Sequence[JobRow]
    earlier: Sequence[Outcome]
    """The runs that have been replaced, whose spend still counts."""
    doing: Mapping[str, str]
    """What each job that is under way is doing, by its key."""
    waiting: Sequence[Waiting]
    fixes: Sequence[Outcome] = ()
    """The jobs that merges have started to mend these."""

    @property
    def outcomes(self) -> list[Outcome]:
        return [row.outcome for row in self.rows]


def read_batch(db: Connection, batch: BatchRow | None) -> Overview:
    rows = job_rows.jobs_of(db, batch.name if batch else None, replaced=True, answers=False)
    return read_jobs(db, batch, rows)


def read_jobs(db: Connection, batch: BatchRow | None, rows: Iterable[JobRow]) -> Overview:
    current = []
    earlier = []
    for row in rows:
        if row.replaced:
            earlier.append(row.outcome)
        else:
            current.append(row)
    doing = {row.key: doing_now(db, row) for row in current if row.state not in (None, "queued")}
    waiting = [request for request in requests.waiting(db) if request.job in doing]
    fixes = [row.outcome for row in job_rows.fixes_of(db, batch.name)] if batch else []
    return Overview(batch, current, earlier, doing, waiting, fixes)


def doing_now(db: Connection, row: JobRow) -> str:
    """Say in one line what a job that is under way is doing, or why it waits."""
    now = time.time()
    doing = activity(db, row)
    if row.note:
        return row.note + _until(row.note_until)
    if call := doing.current:
        line = f"in {call.record.call} for {clock(call.elapsed(row.time_at(now)))}"
        if len(doing.calls) > 1:
            line += f", and in {counted(len(doing.calls) - 1, 'other call')}"
        if seen := call.record.evidence:
            line += f"; {seen.finding or seen.state}: {seen.reason}"
        return line
    silence = doing.silence(now)
    parts = (silence and f"silent for {clock(silence)}", uncoloured(doing.news))
    return "; ".join(part for part in parts if part)


def _until(moment: float | None) -> str:
    if moment is None or moment <= time.time():
        return ""
    return f" (until {time.strftime('%H:%M:%S', time.localtime(moment))})"


def heading(overview: Overview) -> list[str]:
    """Return the lines that say what is held, count the jobs and their spend, and name waits."""
    standings = (row.standing for row in overview.rows)
    lines = summary.held(overview.outcomes)
    lines += [
        summary.count(standings),
        summary.totals(overview.outcomes, overview.earlier, overview.fixes),
    ]
    if fates := Counter(row.fate for row in overview.rows if row.fate not in (None, "held")):
        lines.append("Since then: " + ", ".join(f"{n:,} {fate}" for fate, n in fates.items()))
    batch = overview.batch
    if batch and batch.note:
        lines.append(batch.note[0].upper() + batch.note[1:])
    for request in overview.waiting:
        lines += request_lines(request)
    return lines


def request_lines(request: Waiting) -> list[str]:
    asks = f"asks to use {request.tool}" if request.tool else "asks"
    return [
        one_line(f"{request.job_id} {asks}: {request.text}", 1000),
        f"  To answer: {request.command}",
    ]


def by_urgency(rows: Iterable[JobRow]) -> list[JobRow]:
    return sorted(rows, key=lambda row: summary.ORDER.index(row.standing))


def table(rows: Sequence[JobRow], doing: Mapping[str, str]) -> str:
    cells = [["JOB", "STATUS", "AGENT", "ATTEMPTS", "CALLS", "STOPS", "TIME", "COST", "DETAIL"]]
    for row in rows:
        outcome = row.outcome
        numbers = [f"{n:,}" for n in (outcome.attempts, outcome.calls, len(outcome.stops))]
        if row.key in doing:
            detail = one_line(doing[row.key], 500)
        else:
            detail = outcome.cause.message if outcome.cause else outcome.text
            detail = one_line(uncoloured(detail), 100)
        if row.fate and row.fate != "rejected":
            detail = f"{row.fate}: {row.pull_request or detail}".rstrip(": ")
        who = [row.id, row.standing, summary.agent_and_model(outcome)]
        cells.append([*who, *numbers, clock(outcome.elapsed), _cost(row), detail])
    return columns(cells, "<<<>>>>><")


def _cost(row: JobRow) -> str:
    if not row.outcome.attempts:
        return ""
    spent = row.spent
    return spent.price() if spent.exact or spent.cost else "?"


def findings(overview: Overview, *, brief: bool) -> list[str]:
    """Return the lines below the table: caveats, results and the comparison of agents."""
    most = summary.MOST_LINES if brief else None
    outcomes = overview.outcomes
    lines = summary.caveats(outcomes, most)
    with_results = [outcome for outcome in outcomes if outcome.result]
    for outcome in with_results[:most]:
        size, *details = result_lines(outcome, FILES_IN_STATUS if brief else None)
        lines.append(f"{summary.result_title(outcome)}: {size}")
        lines += [f"  {detail}" for detail in details]
    if most and len(with_results) > most:
        lines.append(summary.left_out(len(with_results) - most))
    return lines + summary.comparison(outcomes)
