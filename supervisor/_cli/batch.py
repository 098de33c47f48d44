"""`supervisor batch`: run the jobs of a file, unattended."""

import functools
import os
import sys
from collections.abc import Callable, Container
from contextlib import AsyncExitStack
from typing import Any, NoReturn

import attrs
import click
import trio

from .._batch import recognition, selection
from .._batch.batch import Batch
from .._batch.files.reading import JobFile, check_jobs
from .._batch.files.rows import Templates
from .._batch.settings import BatchSettings
from .._batch.summary import with_masked_remarks
from .._core.errors import InputError
from .._core.outcome import Outcome
from .._core.secrets import Secrets
from .._core.text import plain
from .._runtime.jobs.place import with_sandbox
from .._runtime.jobs.spec import Job
from .._runtime.supervisor import runner_of
from .._store.history import name_for_file, open_history
from .._watchdog.nursery import open_services
from ..agents import Agent
from ..agents._interface import Permissions, with_settings
from . import _options, _preview, _ui
from ._ask import terminal_asker
from ._config import Config, load_config
from ._display import Display, open_display
from ._paths import default_store
from ._signals import run_until_signal

PROGRESS_EVERY = 60.0  # Some CI services end a step whose log is silent for long.


@attrs.frozen(kw_only=True)
class _Flags:
    file: str
    agents: tuple[str, ...]
    config: str | None
    store: str | None
    as_json: bool
    at_once: int | None
    name: str | None
    id: str | None
    prompt: str | None
    check: str | None
    only: tuple[str, ...]
    dry_run: bool
    repeat: int | None
    rerun_failed: bool
    worktrees: bool
    base: str | None
    model: str | None
    permissions: Permissions | None
    sandbox: bool
    temporal: str | None
    ui: _ui.Address | None

    @property
    def compares(self) -> bool:
        return len(set(self.agents)) > 1 or self.repeat is not None


@attrs.frozen(kw_only=True)
class _Invocation:
    """The batch that the flags, the config and the file ask for."""

    flags: _Flags
    config: Config
    settings: BatchSettings
    jobs: list[Job]
    only: set[str] | None
    name: str


@click.command("batch")
@click.argument("file", metavar="JOBS")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    metavar="NAME",
    help="An agent from the config. Give several to compare them. [claude-code]",
)
@_options.config
@_options.store
@_options.as_json
@click.option("--jobs", "at_once", type=click.IntRange(1), metavar="N", help="At once. [4]")
@click.option("--name", metavar="NAME", help="What the batch is known by. [the file's full path]")
@click.option("--id", metavar="TEMPLATE", help="Make each id from columns: 'issue-{number}'.")
@click.option("--prompt", metavar="TEMPLATE", help="The prompt for rows that have none.")
@click.option("--check", metavar="TEMPLATE", help="The check for rows that have none.")
@click.option(
    "--only",
    multiple=True,
    metavar="ID",
    help="Run only the jobs that match, and those that they come after.",
)
@click.option("--dry-run", is_flag=True, help="Print what would run, and run nothing.")
@click.option(
    "--repeat",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Run each job N times on each agent.",
)
@click.option("--rerun-failed", is_flag=True, help="Start again the jobs that did not succeed.")
@click.option("--worktrees", is_flag=True, help="Give each job a repository and a branch.")
@_options.base
@_options.model
@_options.permissions
@click.option("--sandbox", is_flag=True, help="Let each job write only to its own directory.")
@click.option("--temporal", metavar="ADDRESS", help="Run the jobs on this server's workers.")
@_ui.option
def command(**given: Any) -> int:
    """Run the jobs in a JSON, CSV, TOML or Markdown file, or with - in stdin.

    The same command goes on after a crash.
    """
    asked = _read_invocation(_Flags(**given))
    return run_until_signal(functools.partial(_dry_run if asked.flags.dry_run else _run, asked))


def _read_invocation(flags: _Flags) -> _Invocation:
    config = load_config(flags.config)
    settings = config.section(BatchSettings)
    find_agent: Callable[[str | None], Agent] = config.agent
    if flags.temporal is not None:
        from . import _temporal

        permissions = flags.permissions or settings.permissions
        if permissions or flags.sandbox or settings.sandbox:
            what = "permissions are" if permissions else "the sandbox is"
            raise InputError(f"with --temporal, {what} set in each worker's config")
        find_agent = _temporal.agent_named
        settings = attrs.evolve(settings, jobs=_temporal.IN_FLIGHT)
    settings = attrs.evolve(
        settings,
        jobs=flags.at_once or settings.jobs,
        worktrees=flags.worktrees or flags.compares or bool(flags.base) or settings.worktrees,
        base=flags.base or settings.base,
    )
    names: list[str | None] = list(dict.fromkeys(flags.agents or [None]))
    if flags.model and len(names) > 1:
        raise InputError("--model cannot suit several agents; give each its model in the config")

    def agent_named(default: str | None, own: str | None) -> Agent:
        if own and len(names) > 1:
            raise InputError("it names its own agent, so it cannot be given to several")
        agent = find_agent(own or default)
        if flags.permissions:
            agent = with_settings(agent, permissions=flags.permissions)
        return with_sandbox(agent) if flags.sandbox else agent

    for each in names:
        agent_named(each, None)  # A wrong flag must not be blamed on a line of the file.
    templates = Templates.of(flags.id, flags.prompt, flags.check)
    file = JobFile.read(flags.file)
    warn_once = functools.cache(lambda text: click.echo(plain(text), err=True))
    by_agent = [file.jobs(functools.partial(agent_named, n), templates, warn_once) for n in names]
    jobs = selection.trials(by_agent, flags.repeat or 1) if flags.compares else by_agent[0]
    if flags.compares:
        check_jobs(jobs)
    if len(names) > 1 and (job := next((job for job in by_agent[0] if job.model), None)):
        raise InputError(f"job {job.id} names its own model, which cannot suit several agents")
    if flags.model:
        jobs = [attrs.evolve(job, model=job.model or flags.model) for job in jobs]
    name = _name_of(flags, file)
    store = os.path.expanduser(flags.store or default_store())
    with open_history(store if os.path.exists(store) else None) as db:
        jobs = recognition.recognise(db, name, jobs, rerun_failed=flags.rerun_failed)
    only = selection.select(jobs, flags.only) if flags.only else None
    return _Invocation(
        flags=flags, config=config, settings=settings, jobs=jobs, only=only, name=name
    )


def _name_of(flags: _Flags, file: JobFile) -> str:
    if flags.name is not None:
        return flags.name
    # A pipe's own path is new each time, and would make the same jobs a new batch.
    path = os.path.join(os.getcwd(), "stdin") if file.is_pipe else flags.file
    return name_for_file(path)


async def _run(asked: _Invocation) -> int:
    flags = asked.flags
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        supervisor = await enter(asked.config.open(flags.store, ask=terminal_asker()))
        await enter(_ui.open_ui(supervisor, flags.ui))
        display = await enter(open_display(supervisor, as_json=flags.as_json, many=True))
        last_words = await enter(AsyncExitStack())  # These come after the submitter's own.
        elsewhere = None
        if flags.temporal is not None:
            from . import _temporal

            elsewhere = await enter(
                _temporal.open_submitter(
                    flags.temporal,
                    asked.config,
                    supervisor,
                    asked.jobs,
                    settings=asked.settings,
                    say=display.say,
                )
            )
        batch = Batch(
            runner_of(supervisor),
            asked.name,
            asked.jobs,
            asked.settings,
            on_outcome=lambda outcome: _show(display, outcome, flags.as_json),
            say=functools.partial(_note, display, {job.id for job in asked.jobs}),
            elsewhere=elsewhere,
            only=asked.only,
            drain=display.drain,
        )
        last_words.callback(_sum_up, display, batch, runner_of(supervisor).services.store.secrets)
        display.footer = lambda: _progress(batch, len(asked.only or asked.jobs))
        await enter(open_services(lambda: _log_progress(display)))
        result = await batch.run(rerun_failed=flags.rerun_failed)
    return 0 if result.succeeded else 1


async def _dry_run(asked: _Invocation) -> int:
    flags = asked.flags
    store = flags.store or default_store()
    if not await (await trio.Path(store).expanduser()).exists():
        store = ":memory:"
    async with asked.config.open(store) as supervisor:
        runner = runner_of(supervisor)
        secrets = runner.services.store.secrets
        batch = Batch(
            runner,
            asked.name,
            asked.jobs,
            asked.settings,
            on_outcome=lambda outcome: None,
            say=lambda text: click.echo(plain(secrets.mask(text)), err=True),
            only=asked.only,
        )
        entries = await batch.preview(rerun_failed=flags.rerun_failed)
        if flags.as_json:
            for entry in entries:
                click.echo(_preview.as_json(entry, secrets))
        else:
            click.echo(_preview.as_page(batch.name, entries, secrets))
        if flags.temporal is None:
            await batch.check()
    return 0


def _show(display: Display, outcome: Outcome, as_json: bool) -> None:
    if as_json or outcome.status != "pending":  # the summary counts those
        display.outcome(outcome)


def _progress(batch: Batch, total: int) -> str:
    counts = dict(batch.counts)  # copied in one step, since a terminal's thread calls this
    parts = [f"{number:,} {status}" for status, number in counts.items() if number]
    parts.append(f"{len(batch.running):,} under way")
    if why := batch.halted or batch.held:
        parts.append(f"no more start: {why}")
    return f"{sum(counts.values()):,} of {total:,} done: {', '.join(parts)}"


async def _log_progress(display: Display) -> NoReturn:
    while True:
        await trio.sleep(PROGRESS_EVERY)
        if not sys.stdout.isatty():
            display.say("progress", display.footer())


def _note(display: Display, ids: Container[str | None], text: str) -> None:
    """A note about one job begins with its id."""
    id, _, rest = text.partition(": ")
    if id in ids:
        display.say("note", rest, job=id)
    else:
        display.say("note", text)


def _sum_up(display: Display, batch: Batch, secrets: Secrets) -> None:
    if result := batch.result:
        outcomes = tuple(with_masked_remarks(outcome, secrets) for outcome in result.outcomes)
        display.write_masked(f"\n{attrs.evolve(result, outcomes=outcomes).summary}")
