import math
import time

import click

from .._core.errors import InputError
from .._core.text import plain
from .._store import history
from . import _options
from ._config import look_back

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
    with look_back(store) as db:
        db.execute("BEGIN IMMEDIATE")
        batch = None if name is None else history.find_batch(db, name)
        if batch and batch.pid:
            raise InputError(f"the batch {batch.name} is running")
        before = time.time() - days * 86_400
        jobs, batches = history.prune(db, before, batch.name if batch else None)
        db.execute("ROLLBACK" if dry_run else "COMMIT")
        # It holds the store for as long as a copy takes, which a running batch should be spared.
        if jobs and not dry_run and not any(other.pid for other in history.batches(db)):
            db.execute("VACUUM")
    verb = "Would delete" if dry_run else "Deleted"
    click.echo(f"{verb} {jobs:,} job{'' if jobs == 1 else 's'}.")
    for gone in batches:
        click.echo(plain(f"{verb} the batch {gone}"))
    return 0
