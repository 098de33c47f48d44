import click

from .._store import reviews
from . import _options
from ._decision import decide


@click.command("accept")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@_options.batch
@_options.store
def command(jobs: tuple[str, ...], batch: str | None, store: str | None) -> int:
    """Release jobs that are held, or take a rejection back, so that they can be merged."""
    return decide(reviews.accept, jobs, batch, store)
