import os
import sys
import textwrap
from collections.abc import Iterable, Iterator

import click
import trio

from .._core.checkpoint import clip
from .._core.errors import InputError
from .._core.result import Result, remarks_on
from .._core.secrets import Secrets
from .._core.text import plain, uncoloured
from .._store import history, job_rows, queries
from .._store.job_rows import JobRow
from .._work.conflicts import quote_names
from .._work.diff import RENAMES, exact_patch, result_to_show, shown_patch, stream_diff
from .._work.results import edits_by_hand, repository_of
from . import _options
from ._history import look_back

LONGEST_TEXT = 4_000


@click.command("diff")
@click.argument("job", required=False)
@click.option("--batch", metavar="BATCH", help="The job's batch or, with no JOB, all its jobs.")
@click.option("--stat", is_flag=True, help="Only count each file's changed lines.")
@_options.store
def command(job: str | None, batch: str | None, stat: bool, store: str | None) -> int:
    """Print what a job changed in its worktree, as a patch, or page through a whole batch."""
    if job is None and batch is None:
        raise InputError("give a job, or --batch")
    secrets = Secrets(os.environ)
    with look_back(store) as db:
        batch = batch and history.find_batch(db, batch).name
        if job is None:
            rows = [
                row for row in job_rows.jobs_of(db, batch, answers=False) if not row.is_recalled
            ]
            tasks = [queries.prompt_to_run(db, row.key, Secrets(), strict=False) for row in rows]
        else:
            row, *others = job_rows.find_jobs(db, job, batch)
    if job is None:
        pages = (_page(row, task, stat) for row, task in zip(rows, tasks, strict=True))
        click.echo_via_pager(plain(secrets.mask(line)) for page in pages for line in page)
        return 0

    result, notes = trio.run(_look_at, row)
    if others:
        notes.append(f"{len(others) + 1} jobs have this id; choose with --batch.")
    for note in notes:
        click.echo(plain(note), err=True)
    lines: Iterable[str]
    if stat or sys.stdout.isatty():
        lines = (plain(secrets.mask(line)) for line in _to_read(result, stat))
    else:
        lines = exact_patch(result, secrets)
    sys.stdout.buffer.writelines(line.encode(errors="surrogateescape") for line in lines)
    sys.stdout.flush()
    return 0


async def _look_at(row: JobRow) -> tuple[Result, list[str]]:
    result = await result_to_show(row)
    notes = [] if result.changed else [f"The job {row.id} changed nothing."]
    if edits := await edits_by_hand(await repository_of(result), result):
        notes.append(f"These edits in {result.path} are not committed: {quote_names(edits)}")
    return result, notes


def _to_read(result: Result, stat: bool) -> Iterator[str]:
    return stream_diff(result, "--stat", RENAMES) if stat else shown_patch(result)


def _page(row: JobRow, task: str, stat: bool) -> Iterator[str]:
    outcome = row.outcome
    yield f"=== {row.id}: {', '.join(filter(None, (row.standing, row.fate)))}\n"
    why = outcome.cause.message if outcome.cause else ""
    for title, text in (("Why", why), ("Task", task), ("Answer", uncoloured(outcome.text))):
        # With this margin, nothing that an agent said can pass for a line of the patch.
        quoted = textwrap.indent(clip(text.strip(), LONGEST_TEXT), "  | ", lambda line: True)
        yield f"{title}:\n{quoted}\n" if text.strip() else ""
    try:
        result, notes = trio.run(_look_at, row)
        yield from (f"Note: {note}\n" for note in (*remarks_on(result), *notes))
        yield "\n"
        yield from _to_read(result, stat)
    except InputError as error:
        yield f"Note: {error}\n"
    yield "\n"
