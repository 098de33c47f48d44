import functools
import os

import click
import trio

from .._core.deadlines.policy import Policy
from .._core.errors import InputError
from .._store.engine.store import open_store
from .._watchdog.nursery import open_quiet_nursery
from . import _options, _ui
from ._config import load_config
from ._paths import default_store
from ._signals import run_until_signal


@click.command("ui")
@_options.store
@_options.config
@_ui.address_option("Where to listen.")
def command(store: str | None, config: str | None, ui_address: _ui.Address | None) -> int:
    """Serve the live view of a store, to review its jobs and answer its batches, until Ctrl-C."""
    from .._server.actions import Controls, controlling
    from .._server.web import open_view

    path = os.path.expanduser(store or default_store())
    if not os.path.exists(path):
        raise InputError(f"there is no store at {path}")

    settings = load_config(config)

    async def supervise(task_status: trio.TaskStatus[Controls]) -> None:
        """Only a revision needs a supervisor, so that a store which is read-only can be seen."""
        async with settings.open(path) as supervisor:
            settings.share_secrets(supervisor)
            with controlling(supervisor, supplied=settings.supplied()) as controls:
                task_status.started(controls)
                await trio.sleep_forever()

    async def work() -> int:
        # The config's floors and ceilings set the deadlines that the plots show.
        policy = Policy(settings.tools)
        async with open_store(path, only_to_read=True) as opened, open_quiet_nursery() as nursery:
            address = ui_address or _ui.ANY_PORT
            open_controls = functools.partial(nursery.start, supervise)
            async with open_view(opened, *address, None, policy, open_controls) as view:
                _ui.announce(view)
                await trio.sleep_forever()

    return run_until_signal(work)
