import os

import click

from .._core.errors import InputError
from .._core.figures import counted
from .._core.text import plain
from .._store import history, job_rows
from .._work.clean import Cleaned, Cleaning
from . import _options
from ._history import look_back
from ._signals import run_until_signal


@click.command("clean")
@click.option("--batch", metavar="BATCH", help="Only the worktrees of this batch, wherever it ran.")
@click.option("--all", "everywhere", is_flag=True, help="Also where the store's other jobs ran.")
@click.option("--merged", is_flag=True, help="Delete the branches and refs of merged work too.")
@click.option(
    "--force", is_flag=True, help="Also what was left out, or has files that git ignores."
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@_options.store
def command(
    batch: str | None, everywhere: bool, merged: bool, force: bool, dry_run: bool, store: str | None
) -> int:
    """Remove this repository's worktrees whose work is in a result.

    The files in it that git ignores go too. This needs no free disk space.

    It keeps one whose job is running or will be carried on, unless you cancel the job, and one that
    has changed since its result was made or has a file named .git/locked. Without --force, it also
    keeps one whose job is held, or whose result was left out of a merge, or lacks files, a branch
    or the stash of the worktree.
    """
    if batch and everywhere:
        raise InputError("give --batch or --all, and not both")
    with look_back(store) as db:
        name = batch and history.find_batch(db, batch).name
        rows = job_rows.with_worktrees(db)
    seen: list[Cleaned] = []
    verb = "Would remove" if dry_run else "Removed"

    def show(cleaned: Cleaned) -> None:
        seen.append(cleaned)
        if cleaned.kept_because:
            click.echo(plain(f"Kept {cleaned.path}: {cleaned.kept_because}"))
        else:
            click.echo(plain(f"{verb} {cleaned.path}"))

    async def work() -> int:
        cleaning = Cleaning(rows=rows, merged=merged, force=force, dry_run=dry_run, on_each=show)
        if name or everywhere:
            chosen = [row for row in rows if everywhere or row.batch == name]
            await cleaning.clean_jobs(chosen, and_the_rest=everywhere)
        else:
            await cleaning.clean_folder(os.getcwd())
        worktrees = [cleaned for cleaned in seen if not cleaned.is_branch]
        gone = sum(not cleaned.kept_because for cleaned in worktrees)
        branches = (
            f", and the refs of {counted(len(seen) - len(worktrees), 'job')}" if merged else ""
        )
        click.echo(f"{verb} {gone:,} of {len(worktrees):,} worktrees{branches}.")
        return int(any(cleaned.has_failed for cleaned in seen))

    return run_until_signal(work)
