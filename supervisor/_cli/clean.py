import os
from contextlib import suppress
from sqlite3 import Connection

import attrs
import click

from .._core.errors import InputError
from .._core.retry import blames_surroundings
from .._core.text import plain
from .._store import history
from .._work.clean import Cleaned, clean
from .._work.repository import Repository, find_repository, worktree_name
from . import _options
from ._config import look_back
from ._signals import run_until_signal


@attrs.define
class _Known:
    """What the store says about worktrees."""

    folders: set[str] = attrs.Factory(set)
    names: set[str] = attrs.Factory(set)
    unfinished: set[str] = attrs.Factory(set)


@click.command("clean")
@click.option("--batch", metavar="BATCH", help="Only the worktrees of this batch.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@_options.store
def command(batch: str | None, dry_run: bool, store: str | None) -> int:
    """Remove the worktrees whose work is in a result. Results and branches stay.

    It looks in the repository that you are in, and in those where the store's jobs ran.
    """
    with look_back(store) as db:
        known = _read(db, batch)
    seen: list[Cleaned] = []
    verb = "Would remove" if dry_run else "Removed"

    def show(cleaned: Cleaned) -> None:
        seen.append(cleaned)
        if cleaned.kept_because:
            click.echo(plain(f"Kept {cleaned.path}: {cleaned.kept_because}"))
        else:
            click.echo(plain(f"{verb} {cleaned.path}"))

    async def work() -> int:
        only = None if batch is None else known.names
        for repository in await _repositories({os.getcwd(), *known.folders}):
            await clean(
                repository, only=only, unfinished=known.unfinished, dry_run=dry_run, on_each=show
            )
        gone = sum(not cleaned.kept_because for cleaned in seen)
        click.echo(f"{verb} {gone:,} of {len(seen):,} worktrees.")
        return int(any(cleaned.has_failed for cleaned in seen))

    return run_until_signal(work)


def _read(db: Connection, only: str | None) -> _Known:
    known = _Known()
    batches = [None, *(batch.name for batch in history.batches(db))]
    for batch in batches if only is None else [history.find_batch(db, only).name]:
        for row in history.jobs_of(db, batch, answers=False):
            outcome = row.outcome
            name = worktree_name(batch, row.id)
            known.names.add(name)
            if outcome.result:
                known.folders.add(outcome.result.repository)
            # Its batch will carry it on, and it may need files that git ignores.
            if batch and (outcome.status in history.UNFINISHED or blames_surroundings(outcome)):
                known.unfinished.add(name)
    return known


async def _repositories(folders: set[str]) -> list[Repository]:
    found: dict[str, Repository] = {}
    for folder in sorted(folders):
        with suppress(InputError):  # It has been deleted, or is no repository.
            repository = await find_repository(folder)
            found.setdefault(repository.common_dir, repository)
    return list(found.values())
