import os
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import NoReturn

import attrs
import click
import trio

from .._batch.batch import Batch
from .._batch.files import read_jobs
from .._batch.settings import BatchSettings
from .._core.errors import InputError
from .._core.outcome import Outcome
from .._core.text import plain
from .._runtime.supervisor import Supervisor, runner_of
from .._watchdog.nursery import open_services
from ..agents import Agent
from ..agents._interface import Permissions
from . import _options, _ui
from ._ask import terminal_asker
from ._config import load_config
from ._display import Display, open_display
from ._signals import run_until_signal

PROGRESS_EVERY = 60.0  # in a log; some CI services end a step that is silent for long


@click.command("batch")
@click.argument("file", metavar="JOBS")
@_options.agent
@_options.config
@_options.store
@_options.as_json
@click.option("--jobs", "at_once", type=click.IntRange(1), metavar="N", help="At once. [4]")
@click.option("--name", metavar="NAME", help="What the batch is known by. [the file's full path]")
@click.option("--rerun-failed", is_flag=True, help="Start again the jobs that did not succeed.")
@click.option("--worktrees", is_flag=True, help="Give each job a git worktree and a branch.")
@_options.model
@_options.permissions
@click.option("--temporal", metavar="ADDRESS", help="Run the jobs on this server's workers.")
@_ui.option
def command(
    file: str,
    agent: str | None,
    config: str | None,
    store: str | None,
    as_json: bool,
    at_once: int | None,
    name: str | None,
    rerun_failed: bool,
    worktrees: bool,
    model: str | None,
    permissions: Permissions | None,
    temporal: str | None,
    ui: _ui.Address | None,
) -> int:
    """Run the jobs in a .jsonl, .csv or .toml file. The same command goes on after a crash."""
    configured = load_config(config)
    settings = configured.section(BatchSettings)
    find_agent: Callable[[str | None], Agent] = configured.agent
    if temporal is not None:
        from . import _temporal

        if permissions:
            raise InputError("with --temporal, permissions are set in each worker's config")
        find_agent, at_once = _temporal.agent_named, at_once or _temporal.IN_FLIGHT
    settings = attrs.evolve(
        settings, jobs=at_once or settings.jobs, worktrees=worktrees or settings.worktrees
    )

    def agent_named(named: str | None) -> Agent:
        found = find_agent(named or agent)
        return attrs.evolve(found, permissions=permissions) if permissions else found

    find_agent(agent)  # so that a wrong flag is not blamed on a line of the file
    jobs = read_jobs(file, agent_named)
    if model:
        jobs = [attrs.evolve(job, model=job.model or model) for job in jobs]
    known_as = os.path.abspath(file) if name is None else name

    async def work() -> int:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            supervisor = await enter(configured.open(store, ask=terminal_asker()))
            await enter(_ui.open_ui(supervisor, ui))
            last_words = await enter(AsyncExitStack())  # for when the display has closed
            display = await enter(open_display(supervisor, as_json=as_json, many=True))
            elsewhere = None
            if temporal is not None:
                elsewhere = await enter(
                    _temporal.open_submitter(
                        temporal, configured, supervisor, jobs, say=display.say
                    )
                )
            batch = Batch(
                runner_of(supervisor),
                known_as,
                jobs,
                settings,
                on_outcome=lambda outcome: _show(display, outcome, as_json),
                say=lambda text: display.say("note", text),
                elsewhere=elsewhere,
            )
            last_words.callback(_sum_up, supervisor, batch, as_json)
            display.footer = lambda: _progress(batch, len(jobs))
            await enter(open_services(lambda: _log_progress(display)))
            result = await batch.run(rerun_failed=rerun_failed)
        return 0 if result.succeeded else 1

    return run_until_signal(work)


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


def _sum_up(supervisor: Supervisor, batch: Batch, as_json: bool) -> None:
    if batch.result:
        summary = runner_of(supervisor).services.store.secrets.mask(batch.result.summary)
        with suppress(OSError):  # the reader has gone
            click.echo(f"\n{plain(summary)}", nl=False, err=as_json)
