import click

from .._store import reviews
from . import _options
from ._decision import decide


@click.command("reject")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@_options.batch
@_options.store
def command(jobs: tuple[str, ...], batch: str | None, store: str | None) -> int:
    """Turn results down for good. They are not merged, and no batch does their tasks again."""
    return decide(reviews.reject, jobs, batch, store)
