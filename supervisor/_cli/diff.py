import os
import shlex
import sys
from contextlib import closing

import click
import trio

from .._core.result import Result
from .._core.secrets import Secrets
from .._core.text import plain
from .._store import history, job_rows
from .._work.diff import result_to_show, stream_diff
from . import _options
from ._history import look_back


@click.command("diff")
@click.argument("job")
@click.option("--batch", metavar="BATCH", help="If several have a job of this id.")
@click.option("--stat", is_flag=True, help="Only count each file's changed lines.")
@_options.store
def command(job: str, batch: str | None, stat: bool, store: str | None) -> int:
    """Print what a job changed in its worktree, as a patch."""
    with look_back(store) as db:
        row, *others = job_rows.find_jobs(db, job, batch and history.find_batch(db, batch).name)
    result = trio.run(result_to_show, row)
    if others:
        click.echo(f"{len(others) + 1} jobs have this id; choose with --batch.", err=True)
    if not result.changed:
        click.echo(plain(f"The job {row.id} changed nothing."), err=True)
    elif stat:
        _print(result, "--stat")
    elif sys.stdout.isatty():
        _print(result, "--patch")
    else:
        _print(result, "--patch", "--binary")  # This is what `git apply` needs.
    return 0


def _print(result: Result, *options: str) -> None:
    secrets = Secrets(os.environ)
    is_terminal = sys.stdout.isatty()
    was_masked = False
    with closing(stream_diff(result, *options)) as lines:
        for line in lines:
            masked = secrets.mask(line)
            was_masked |= masked != line
            shown = plain(masked) if is_terminal else masked
            sys.stdout.buffer.write(shown.encode(errors="surrogateescape"))
    sys.stdout.flush()
    if was_masked:
        exact = shlex.join(["git", "-C", result.repository, "diff", result.base, result.commit])
        click.echo(
            plain(f"The result holds a secret, which is masked here. See: {exact}"), err=True
        )
