import json
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import get_args

import attrs
import click

from .._batch.settings import BatchSettings
from .._core.errors import InputError
from .._runtime.merging import selection
from .._runtime.merging.candidate import MergeStep, MergeVerdict
from .._runtime.merging.queue import MergeOptions, MergeQueue
from .._runtime.supervisor import runner_of
from ..agents._interface import Permissions
from . import _options
from ._ask import terminal_asker
from ._config import load_config
from ._display import open_display
from ._history import look_back
from ._signals import run_until_signal

OUTPUT_LINES = 10  # of each failed check, in the summary


@click.command("merge")
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@click.option("--batch", metavar="BATCH", help="All the jobs of a batch, by its name or its file.")
@click.option(
    "--into", metavar="BRANCH", required=True, help="If it is new, it starts at the base."
)
@click.option("--check", metavar="COMMAND", help="A check of the whole, run at the root.")
@click.option("--fix", is_flag=True, help="Send what conflicts or fails back to its agent.")
@click.option(
    "--only", metavar="ID", multiple=True, help="Only the jobs that match, and those before them."
)
@click.option("--agent", metavar="NAME", help="The agent for fixes. [each job's own]")
@_options.permissions
@_options.config
@_options.store
@_options.as_json
def command(
    jobs: tuple[str, ...],
    batch: str | None,
    into: str,
    check: str | None,
    fix: bool,
    only: tuple[str, ...],
    agent: str | None,
    permissions: Permissions | None,
    config: str | None,
    store: str | None,
    as_json: bool,
) -> int:
    """Merge successful results into a branch, as far as their checks pass there.

    It never touches your checkout, and the same command goes on after a crash.

    --only takes globs and commas, and may be repeated. Each line of --json has id, verdict, reason,
    commit and the failed check's output.

    A fix works in a worktree that holds the branch and the result together, in a new conversation,
    with the original task and the conflict or the check's output. It has the original job's agent,
    permissions, sandbox, limits and attempts. A merge that is repeated carries on a fix that was
    cut off, and reuses one that had succeeded.
    """
    configured = load_config(config)
    settings = configured.section(BatchSettings)
    if (agent or permissions) and not fix:
        raise InputError("--agent and --permissions are for --fix")
    if check is not None and not check.strip():
        raise InputError("--check is empty")
    if bool(jobs) == (batch is not None) or (only and jobs):
        raise InputError("give either some jobs, or --batch and perhaps --only")
    fixer = configured.agent(agent) if agent else None
    with look_back(store) as db:
        chosen = selection.of_batch_or_jobs(db, batch, only, jobs)
    options = MergeOptions(
        into=into,
        check=check or settings.check,
        fix=fix,
        agent=fixer,
        permissions=permissions,
        setup=settings.setup,
        protect=settings.protect,
        supplied=configured.supplied(),
    )

    async def work() -> int:
        async with (
            configured.open(store, ask=terminal_asker()) as supervisor,
            open_display(supervisor, as_json=as_json, many=True) as display,
        ):
            configured.share_secrets(supervisor)
            queue = MergeQueue(
                runner_of(supervisor),
                options,
                on_step=lambda step: display.say(_label(step.verdict), step.reason, job=step.id),
                say=lambda text: display.say("note", text),
            )
            steps = await queue.run(chosen)
            display.write_masked(_summary(into, steps))
        for step in steps if as_json else ():
            click.echo(json.dumps(attrs.asdict(step)))
        verdicts = {step.verdict for step in steps}
        return int("left_out" in verdicts or verdicts <= {"skipped"})

    return run_until_signal(work)


def _label(verdict: MergeVerdict) -> str:
    return verdict.replace("_", " ")


def _line(step: MergeStep) -> str:
    return f"{step.id}: {step.reason}" if step.reason else step.id


def _summary(into: str, steps: Sequence[MergeStep]) -> str:
    left_out = [step for step in steps if step.verdict == "left_out"]
    counts = Counter(step.verdict for step in steps)
    parts = [f"{counts[each]:,} {_label(each)}" for each in get_args(MergeVerdict) if counts[each]]
    lines = ["", f"Branch {into}: {', '.join(parts) or 'nothing to merge'}"]
    if counts.keys() <= {"skipped"}:
        lines.append("No job has succeeded, so nothing was merged.")
    for step in left_out:
        lines.append(f"left out {_line(step)}")
        # It is indented so that nothing which a check printed can pass for a line of ours.
        ending = step.output.splitlines()[-OUTPUT_LINES:]
        lines += [textwrap.indent(line[:300], "    ") for line in ending]
    return "\n".join(lines)
