"""What `accept` and `reject` share."""

from collections.abc import Callable, Sequence
from sqlite3 import Connection

import click
import trio

from .._core.text import plain
from .._runtime.review import decisions
from .._runtime.supervisor import runner_of
from .._store.job_rows import JobRow
from ._config import Config
from ._history import find_job


def decide(
    decision: Callable[[Connection, JobRow], None],
    jobs: Sequence[str],
    batch: str | None,
    store: str | None,
) -> int:
    keys = [find_job(store, job, batch).key for job in jobs]

    async def work() -> list[JobRow]:
        async with Config().open(store) as supervisor:
            return await decisions.decide(runner_of(supervisor).services.store, keys, decision)

    for row in trio.run(work):
        click.echo(plain(f"{row.review or 'not held'} {row.id}"))
        if row.review == "rejected" and row.pull_request:
            click.echo(plain(f"Its pull request stays as it is: {row.pull_request}"), err=True)
        if row.review == "rejected" and row.is_merged:
            click.echo("A branch that it has been merged into still has it.", err=True)
    return 0
