import math
import os
import sqlite3
import time

import click

from .._core.errors import InputError
from .._core.text import plain
from .._store import pruning
from .._store.engine import room
from . import _options
from ._history import look_back
from ._paths import default_store

DEFAULT_DAYS = 30.0


@click.command("prune")
@click.argument("name", metavar="[BATCH]", required=False)
@click.option("--older-than", "days", type=float, metavar="DAYS", help="[30, or 0 with BATCH]")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@_options.store
def command(name: str | None, days: float | None, dry_run: bool, store: str | None) -> int:
    """Delete the records of old jobs, or of one batch.

    What runs, the learned deadlines and all worktrees stay. A batch that is pruned is forgotten:
    its command would run every job again.
    """
    if days is None:
        days = 0.0 if name else DEFAULT_DAYS
    if not 0 <= days < math.inf:
        raise InputError(f"--older-than must be a number of days, 0 or more, not {days:g}")
    before = time.time() - days * 86_400
    path = os.path.abspath(os.path.expanduser(store or default_store()))
    if not dry_run and room.for_text(path) < 0:
        room.spend_reserve(path)
    with look_back(store) as db:
        if dry_run:
            _report("Would delete", pruning.select(db, before, name))
            return 0
        deleted = pruning.prune(db, before, name)
        _report("Deleted", deleted)
        try:
            if deleted.keys:
                pruning.give_space_back(db)
        except sqlite3.OperationalError as error:
            click.echo(f"The store will reuse their space, but could not shrink: {error}", err=True)
    return 0


def _report(verb: str, selection: pruning.Selection) -> None:
    jobs = len(selection.keys)
    click.echo(f"{verb} {jobs:,} job{'' if jobs == 1 else 's'}.")
    for batch in selection.batches:
        click.echo(plain(f"{verb} the batch {batch}"))
