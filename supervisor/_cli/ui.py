import os

import click
import trio

from .._core.deadlines.policy import Policy
from .._core.errors import InputError
from .._store.engine.store import open_store
from . import _options, _ui
from ._config import load_config
from ._paths import default_store
from ._signals import run_until_signal


@click.command("ui")
@_options.store
@_options.config
@_ui.address_option("Where to listen.")
def command(store: str | None, config: str | None, ui_address: _ui.Address | None) -> int:
    """Serve the live view of a store, until Ctrl-C."""
    from .._server.web import open_view

    path = os.path.expanduser(store or default_store())
    if not os.path.exists(path):
        raise InputError(f"there is no store at {path}")

    # The config's floors and ceilings set the deadlines that the plots show.
    policy = Policy(load_config(config).tools)

    async def work() -> int:
        async with (
            open_store(path, only_to_read=True) as opened,
            open_view(opened, *ui_address or _ui.ANY_PORT, policy=policy) as view,
        ):
            _ui.announce(view)
            await trio.sleep_forever()

    return run_until_signal(work)
