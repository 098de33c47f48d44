import json
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import get_args

import attrs
import click

from .._batch.settings import BatchSettings
from .._core.errors import InputError
from .._runtime.supervisor import runner_of
from .._store import history
from .._work.merge import MergeOptions, MergeQueue, Step, Verdict
from ..agents._interface import Permissions
from . import _options
from ._ask import terminal_asker
from ._config import load_config, look_back
from ._display import open_display
from ._signals import run_until_signal

OUTPUT_LINES = 10  # of each failed check, in the summary


@click.command("merge")
@click.option("--batch", metavar="BATCH", required=True, help="Its name, or its file.")
@click.option("--into", metavar="BRANCH", required=True, help="If it is new, it starts at HEAD.")
@click.option("--check", metavar="COMMAND", help="A check of the whole, run after each merge.")
@click.option("--fix", is_flag=True, help="Send what conflicts or fails back to its agent.")
@click.option("--only", metavar="ID", multiple=True, help="Only this job, and those before it.")
@click.option("--agent", metavar="NAME", help="The agent for fixes. [each job's own]")
@_options.permissions
@_options.config
@_options.store
@_options.as_json
def command(
    batch: str,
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
    """Merge a batch's successful results into a branch, each only if its checks pass there.

    It never touches your checkout, and the same command goes on after a crash.
    """
    configured = load_config(config)
    settings = configured.section(BatchSettings)
    if (agent or permissions) and not fix:
        raise InputError("--agent and --permissions are for --fix")
    if check is not None and not check.strip():
        raise InputError("--check is empty")
    configured.agent(agent)  # A wrong name is refused before anything is merged.
    with look_back(store) as db:
        name = history.find_batch(db, batch).name
    options = MergeOptions(
        batch=name,
        into=into,
        check=check,
        only=only,
        fix=fix,
        agent=agent,
        permissions=permissions,
        setup=settings.setup,
        protect=settings.protect,
    )

    async def work() -> int:
        async with configured.open(store, ask=terminal_asker()) as supervisor:
            runner = runner_of(supervisor)
            secrets = runner.services.store.secrets
            for each in configured.agents.values():
                secrets.add(each.secrets)
            async with open_display(supervisor, as_json=as_json, many=True) as display:
                queue = MergeQueue(
                    runner,
                    options,
                    agent_named=configured.agent,
                    on_step=lambda step: display.say(
                        _label(step.verdict), step.reason, job=step.id
                    ),
                    say=lambda text: display.say("note", text),
                )
                await queue.run()
                steps = list(queue.steps.values())
                steps = [attrs.evolve(step, output=secrets.mask(step.output)) for step in steps]
                display.write_masked(_summary(into, steps))
        for step in steps if as_json else ():
            click.echo(json.dumps(attrs.asdict(step)))
        return int(any(step.verdict == "left_out" for step in steps))

    return run_until_signal(work)


def _label(verdict: Verdict) -> str:
    return verdict.replace("_", " ")


def _line(step: Step) -> str:
    return f"{step.id}: {step.reason}" if step.reason else step.id


def _summary(into: str, steps: Sequence[Step]) -> str:
    left_out = [step for step in steps if step.verdict == "left_out"]
    counts = Counter(step.verdict for step in steps)
    parts = [f"{counts[each]:,} {_label(each)}" for each in get_args(Verdict) if counts[each]]
    lines = ["", f"Branch {into}: {', '.join(parts) or 'nothing to merge'}"]
    for step in left_out:
        lines.append(f"left out {_line(step)}")
        # It is indented so that nothing which a check printed can pass for a line of ours.
        ending = step.output.splitlines()[-OUTPUT_LINES:]
        lines += [textwrap.indent(line[:300], "    ") for line in ending]
    return "\n".join(lines)
