import os

import click

from .._batch.headroom import wait_for_headroom
from .._batch.settings import AT_ONCE, BatchSettings
from .._runtime.supervisor import runner_of
from .._temporal.connect import open_server
from .._temporal.settings import TemporalSettings
from .._temporal.worker import work
from . import _options
from ._config import load_config
from ._display import open_display
from ._paths import default_store
from ._signals import run_until_signal


@click.command("worker")
@click.option("--temporal", "address", metavar="ADDRESS", required=True, help="Its HOST:PORT.")
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="How many run at once. [4]")
@_options.config
@_options.store
@_options.as_json
def command(
    address: str, jobs: int | None, config: str | None, store: str | None, as_json: bool
) -> int:
    """Run the jobs that batches submit to a Temporal server, until stopped."""
    settings = load_config(config)
    batch, temporal = settings.section(BatchSettings), settings.section(TemporalSettings)
    slots = jobs or batch.jobs or AT_ONCE
    folders = [os.getcwd(), os.path.dirname(os.path.abspath(store or default_store()))]

    async def serve() -> int:
        async with (
            settings.open(store) as supervisor,
            open_display(supervisor, as_json=as_json, many=True) as display,
            open_server(temporal, address, display.say) as server,
        ):

            def say_why_held(reason: str | None) -> None:
                display.say("note", f"taking no job: {reason}" if reason else "taking jobs again")

            runner = runner_of(supervisor)
            display.say("ready", f"for {slots} at once, from the task queue {temporal.task_queue}")
            await work(
                server,
                runner,
                settings.agent,
                slots=slots,
                stagger=batch.stagger,
                admit=lambda: wait_for_headroom(
                    runner.services.clock, batch, folders, say_why_held
                ),
                on_outcome=display.outcome,
            )

    return run_until_signal(serve)
