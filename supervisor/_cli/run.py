import os

import attrs
import click

from .._core.errors import InputError
from .._runtime.jobs.caller import Caller
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.place import with_sandbox
from .._runtime.jobs.spec import Job, Worktree, preflight
from .._runtime.supervisor import Supervisor, runner_of
from ..agents._interface import Permissions, with_settings
from . import _options, _ui
from ._ask import terminal_asker
from ._config import load_config
from ._display import Display, open_display
from ._input import text_or_stdin
from ._signals import run_until_signal


@click.command("run")
@click.argument("prompt", callback=text_or_stdin)
@_options.agent
@_options.config
@_options.store
@_options.as_json
@click.option("--cwd", metavar="DIR", help="Where the agent works. [here]")
@_options.model
@_options.permissions
@click.option("--resume", metavar="ID", help="Continue one of the agent's own conversations.")
@click.option("--image", "images", metavar="FILE", multiple=True, help="Attach an image.")
@click.option("--check", metavar="COMMAND", help="Its exit status decides success.")
@click.option("--scrub-env", is_flag=True, help="Pass on only an allowlist of variables.")
@click.option("--sandbox", is_flag=True, help="Let the agent write only to the job's directory.")
@click.option("--worktree", is_flag=True, help="Work in a new git worktree, and leave a result.")
@_options.base
@_ui.option
def command(
    prompt: str,
    agent: str | None,
    config: str | None,
    store: str | None,
    as_json: bool,
    cwd: str | None,
    model: str | None,
    permissions: Permissions | None,
    resume: str | None,
    images: tuple[str, ...],
    check: str | None,
    scrub_env: bool,
    sandbox: bool,
    worktree: bool,
    base: str | None,
    ui: _ui.Address | None,
) -> int:
    """Run one job. With - for PROMPT, it is read from stdin."""
    settings = load_config(config)
    chosen = settings.agent(agent)
    if permissions:
        chosen = with_settings(chosen, permissions=permissions)
    if sandbox:
        chosen = with_sandbox(chosen)
    if (worktree or base) and resume:
        raise InputError(
            "--resume cannot go with --worktree, since an agent keeps a conversation by its "
            "directory; give the earlier worktree as --cwd instead"
        )
    job = Job(
        prompt,
        agent=chosen,
        cwd=cwd,
        model=model,
        resume=resume,
        images=images,
        check=check,
        scrub_env=scrub_env,
    )
    if worktree or base:
        from .._batch.settings import BatchSettings, in_worktree  # Most runs need not wait for it.

        job = in_worktree(
            attrs.evolve(job, worktree=Worktree(base=base)), settings.section(BatchSettings)
        )
    preflight(job, has_cost_cap=bool(settings.limits.cost))

    async def work() -> int:
        if job.worktree:  # A wrong place or base is a mistake of usage, and no job's failure.
            from .._work.repository import find_repository

            await (await find_repository(job.cwd or os.getcwd())).commit_named(job.worktree.base)
        async with (
            settings.open(store, ask=terminal_asker()) as supervisor,
            _ui.open_ui(supervisor, ui),
        ):
            return await run_and_show(supervisor, job, as_json=as_json)

    return run_until_signal(work)


async def run_and_show(supervisor: Supervisor, job: Job, *, as_json: bool) -> int:
    async with open_display(supervisor, as_json=as_json) as display:
        return await follow(runner_of(supervisor).start(job, caller=shown_on(display)), display)


def shown_on(display: Display) -> Caller:
    return Caller(say=lambda text: display.say("note", text))


async def follow(handle: JobHandle, display: Display) -> int:
    try:
        outcome = await handle.finish(resumable=True)
    finally:
        if handle.outcome:
            display.outcome(handle.outcome)
    return 0 if outcome.status == "succeeded" else 1
