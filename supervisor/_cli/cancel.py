import time
from sqlite3 import Connection

import click

from .._core.errors import InputError
from .._core.text import plain
from .._store import history, job_rows, submissions
from . import _options
from ._config import load_config
from ._history import look_back

PATIENCE = 30.0


@click.command("cancel")
@click.argument("job")
@_options.batch
@_options.config
@_options.store
def command(job: str, batch: str | None, config: str | None, store: str | None) -> int:
    """End one job, running or queued, and wait until it is over. The rest of its batch goes on."""
    with look_back(store) as db:
        row = _choose(db, job, batch)
        submission = submissions.of_job(db, row.key)
        if submission and not submission.ended and row.state is None:
            from ._temporal import cancel_submitted  # Its submitter is away, and cannot pass it on.

            cancel_submitted(submission, load_config(config), PATIENCE)
            submissions.mark_ended(db, submission.run)
        with db:
            db.execute("BEGIN IMMEDIATE")
            history.request_cancel(db, row.key)
        until = time.monotonic() + PATIENCE
        while (row := job_rows.by_key(db, row.key)).state and time.monotonic() < until:
            time.sleep(0.1)
    if row.state:
        click.echo(plain(f"{row.id} is still {row.state}; the request stands"), err=True)
    else:
        click.echo(plain(f"{row.outcome.status} {row.id}"))
    return 0 if row.standing == "cancelled" else 1


def _choose(db: Connection, job: str, batch: str | None) -> job_rows.JobRow:
    rows = job_rows.find_jobs(db, job, batch and history.find_batch(db, batch).name)
    unfinished = [row for row in rows if row.outcome.status in job_rows.UNFINISHED]
    row, *others = [row for row in rows if row.state] or unfinished or rows[:1]
    if others:
        choices = ", ".join(f"{r.key} ({r.batch or 'no batch'})" for r in (row, *others))
        raise InputError(f"several jobs are called {job}; give one of these: {choices}")
    return row
