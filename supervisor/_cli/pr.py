import json

import attrs
import click

from .._core.errors import InputError
from .._core.text import plain
from .._runtime.merging import selection
from .._runtime.review.pull_requests import PullRequests, PullStep
from .._runtime.supervisor import runner_of
from . import _options
from ._config import load_config
from ._history import look_back
from ._signals import run_until_signal


@click.command("pr")
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@click.option("--batch", metavar="BATCH", help="All the jobs of a batch, by its name or its file.")
@click.option("--only", metavar="ID", multiple=True, help="Only those, and the jobs before them.")
@click.option(
    "--into", metavar="BRANCH", help="The remote's branch. [the one that the jobs began on]"
)
@click.option("--remote", metavar="NAME", default="origin", help="[origin]")
@click.option("--draft", is_flag=True, help="Open new pull requests as drafts.")
@_options.config
@_options.store
@_options.as_json
def command(
    jobs: tuple[str, ...],
    batch: str | None,
    only: tuple[str, ...],
    into: str | None,
    remote: str,
    draft: bool,
    config: str | None,
    store: str | None,
    as_json: bool,
) -> int:
    """Push each successful result to a branch of its own, and open a pull request with `gh`.

    Running it again updates what has changed. No other command ever pushes.

    An update keeps what people have added to the body. A commit that `pr` did not make in this
    repository is never overwritten: merge it into the job's branch, and the rest is added on top. A
    revision of work that is merged gets a request of its own, and so does a task whose words have
    changed.

    The requests are for the remote's branch that the batch's --base or your current branch names,
    or else for its default one. A result that began at a commit which that branch lacks is left
    out, so that your unpushed commits stay with you. So is a job that comes after two separate
    requests, until one of them is merged.

    Each job is listed as opened, updated, up to date, already merged, unchanged, closed, left out
    or skipped.
    """
    if bool(jobs) == (batch is not None) or (only and jobs):
        raise InputError("give either some jobs, or --batch and perhaps --only")
    configured = load_config(config)
    with look_back(store) as db:
        chosen = selection.of_batch_or_jobs(db, batch, only, jobs)

    def show(step: PullStep) -> None:
        details = "".join(f": {text}" for text in (step.url, step.reason) if text)
        line = plain(f"{step.verdict.replace('_', ' ')} {step.id}{details}")
        click.echo(json.dumps(attrs.asdict(step)) if as_json else line)

    async def work() -> int:
        async with configured.open(store) as supervisor:
            configured.share_secrets(supervisor)
            steps = await PullRequests(
                store=runner_of(supervisor).services.store,
                remote=remote,
                into=into,
                is_draft=draft,
                on_step=show,
                say=lambda text: click.echo(plain(text), err=True),
            ).run(chosen)
        verdicts = {step.verdict for step in steps}
        return int("left_out" in verdicts or verdicts <= {"skipped"})

    return run_until_signal(work)
