import click

from .._core.errors import InputError
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.place import with_sandbox
from .._runtime.jobs.spec import Job, preflight
from .._runtime.supervisor import Supervisor, runner_of
from ..agents._interface import Permissions, with_settings
from . import _options, _ui
from ._ask import terminal_asker
from ._config import Config, load_config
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
    ui: _ui.Address | None,
) -> int:
    """Run one job. With - for PROMPT, it is read from stdin."""
    settings = load_config(config)
    chosen = settings.agent(agent)
    if permissions:
        chosen = with_settings(chosen, permissions=permissions)
    if sandbox:
        chosen = with_sandbox(chosen)
    if worktree and resume:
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
    preflight(job)

    async def work() -> int:
        async with (
            settings.open(store, ask=terminal_asker()) as supervisor,
            _ui.open_ui(supervisor, ui),
        ):
            if worktree:
                return await _run_in_worktree(supervisor, job, settings, as_json=as_json)
            return await run_and_show(supervisor, job, as_json=as_json)

    return run_until_signal(work)


async def run_and_show(supervisor: Supervisor, job: Job, *, as_json: bool) -> int:
    async with open_display(supervisor, as_json=as_json) as display:
        return await _follow(runner_of(supervisor).start(job), display)


async def _run_in_worktree(
    supervisor: Supervisor, job: Job, config: Config, *, as_json: bool
) -> int:
    # A run in place need not wait for these imports.
    from .._batch.settings import BatchSettings
    from .._work.worktree import open_worktree

    rules = config.section(BatchSettings)
    async with (
        open_display(supervisor, as_json=as_json) as display,
        open_worktree(
            runner_of(supervisor),
            job,
            setup=rules.setup,
            protect=rules.protect,
            say=lambda text: display.say("note", text),
        ) as worktree,
    ):
        return await _follow(worktree.start(), display)


async def _follow(handle: JobHandle, display: Display) -> int:
    try:
        outcome = await handle.finish(resumable=True)
    finally:
        if handle.outcome:
            display.outcome(handle.outcome)
    return 0 if outcome.status == "succeeded" else 1
