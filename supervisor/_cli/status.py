import json
from collections import Counter
from collections.abc import Sequence

import click

from .._batch.summary import MOST_LINES, ORDER, count, totals
from .._core.text import one_line, plain
from .._store import history, queries
from .._store.history import BatchRow, JobRow
from . import _options
from ._config import look_back
from .report import table


@click.command("status")
@click.argument("name", metavar="[BATCH]", required=False)
@_options.store
@_options.as_json
def command(name: str | None, store: str | None, as_json: bool) -> int:
    """Say how each batch stands, and what is under way. BATCH is a name or a job file."""
    with look_back(store) as db:
        batches = [history.find_batch(db, name)] if name else history.batches(db)
        groups: list[tuple[BatchRow | None, list[JobRow]]]
        groups = [(batch, list(history.jobs_of(db, batch.name))) for batch in batches]
        if not name and (others := [row for row in history.unfinished_jobs(db) if row.state]):
            groups.append((None, others))
        running = (row for _, rows in groups for row in rows if row.state not in (None, "queued"))
        diagnoses = {row.key: queries.diagnosis(db, row.key) for row in running}
    if as_json:
        for batch, rows in groups:
            click.echo(json.dumps(_data(batch, rows)))
    else:
        pages = [_page(batch, rows, diagnoses) for batch, rows in groups]
        click.echo(plain("\n\n".join(pages)) or "There is no batch, and no job is running.")
    return 0


def _data(batch: BatchRow | None, rows: Sequence[JobRow]) -> dict[str, object]:
    return {
        "batch": batch and batch.name,
        "running": batch is None or batch.pid is not None,
        "note": batch and batch.note,
        "counts": Counter(row.standing for row in rows),
        "jobs": {row.id: row.standing for row in rows},
    }


def _page(batch: BatchRow | None, rows: Sequence[JobRow], diagnoses: dict[str, str]) -> str:
    title = "Jobs in no batch"
    if batch:
        running = f"running in process {batch.pid}" if batch.pid else "not running"
        title = f"Batch {batch.name} ({running})"
    lines = [title, count(row.standing for row in rows), totals([row.outcome for row in rows])]
    if batch and batch.note:
        lines.append(batch.note[0].upper() + batch.note[1:])
    notable = [row for row in rows if row.standing not in ("succeeded", "queued", "pending")]
    notable.sort(key=lambda row: (row.state is None, ORDER.index(row.standing)))
    if notable:
        lines.append(table(notable[:MOST_LINES]))
    for row in notable[:MOST_LINES]:
        if diagnoses.get(row.key):
            lines.append(one_line(f"{row.id} is in {diagnoses[row.key]}", 500))
    if len(notable) > MOST_LINES:
        lines.append(f"and {len(notable) - MOST_LINES:,} more, which `supervisor report` lists")
    return "\n".join(lines)
