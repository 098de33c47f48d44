import json
from collections import Counter

import attrs
import click

from .._batch.summary import MOST_LINES, changed_nothing, left_out
from .._core.comparison import compare
from .._core.spending import spending
from .._core.text import plain
from .._store import history, job_rows
from .._store.job_rows import JobRow
from . import _options
from ._history import look_back
from ._overview import Overview, by_urgency, findings, heading, read_batch, read_jobs, table

_UNREMARKABLE = ("succeeded", "queued", "pending")


@click.command("status")
@click.argument("name", metavar="[BATCH]", required=False)
@_options.store
@_options.as_json
def command(name: str | None, store: str | None, as_json: bool) -> int:
    """Say how each batch stands, and what is under way. BATCH is a name or a job file."""
    with look_back(store) as db:
        db.execute("BEGIN")  # One snapshot of the batches that run.
        batches = [history.find_batch(db, name)] if name else history.batches(db)
        overviews = [read_batch(db, batch) for batch in batches]
        if not name and (others := [row for row in job_rows.unfinished_jobs(db) if row.state]):
            overviews.append(read_jobs(db, None, others))
    if as_json:
        for overview in overviews:
            click.echo(json.dumps(_data(overview)))
    else:
        pages = "\n\n".join(map(_page, overviews))
        click.echo(plain(pages) or "There is no batch, and no job is running.")
    return 0


def _data(overview: Overview) -> dict[str, object]:
    batch = overview.batch
    rows = overview.rows
    return {
        "batch": batch and batch.name,
        "running": batch is None or batch.pid is not None,
        "note": batch and batch.note,
        "counts": Counter(row.standing for row in rows),
        "jobs": {row.id: row.standing for row in rows},
        "spent": attrs.asdict(spending([*overview.outcomes, *overview.earlier, *overview.fixes])),
        "details": {row.id: _details(overview, row) for row in rows if row.outcome.attempts},
        "requests": [attrs.asdict(request) for request in overview.waiting],
        "comparison": [attrs.asdict(score) for score in compare(overview.outcomes)],
    }


def _details(overview: Overview, row: JobRow) -> dict[str, object]:
    outcome = row.outcome
    return {
        "fate": row.fate,
        "pull_request": row.pull_request,
        "agent": outcome.agent,
        "model": outcome.model,
        "elapsed": outcome.elapsed,
        "doing": overview.doing.get(row.key),
        "refusals": outcome.refusals,
        "result": outcome.result and attrs.asdict(outcome.result),
        "changed_nothing": changed_nothing(outcome),
    }


def _page(overview: Overview) -> str:
    batch = overview.batch
    title = "Jobs in no batch"
    if batch:
        running = f"running in process {batch.pid}" if batch.pid else "not running"
        title = f"Batch {batch.name} ({running})"
    lines = [title, *heading(overview)]
    notable = by_urgency(row for row in overview.rows if row.standing not in _UNREMARKABLE)
    notable.sort(key=lambda row: row.state is None)
    if notable:
        lines.append(table(notable[:MOST_LINES], overview.doing))
    if len(notable) > MOST_LINES:
        lines.append(left_out(len(notable) - MOST_LINES))
    return "\n".join(lines + findings(overview, brief=True))
