"""The `--ui` option, which several commands take."""

from __future__ import annotations

import functools
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from .._runtime.supervisor import Supervisor
    from .._server.web import LiveView

Address = tuple[str, int]
LOOPBACK = "127.0.0.1"
ANY_PORT = LOOPBACK, 0

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^]]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})")


def parse_address(_: object, __: object, text: str | None) -> Address | None:
    if text is None:
        return None
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match["port"]) > 65535:
        raise click.BadParameter(f"{text!r} is not PORT or HOST:PORT, such as 127.0.0.1:8000")
    return match["v6"] or match["host"] or LOOPBACK, int(match["port"])


def address_option(help: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    return click.option(
        "--ui-address",
        metavar="[HOST:]PORT",
        callback=parse_address,
        help=f"{help} [a free port on {LOOPBACK}]",
    )


def option(command: Callable[..., int]) -> Callable[..., int]:
    """Gives the command one argument, `ui`, which is for `open_ui`."""

    # Two options, since an optional value would swallow the PROMPT of `run --ui PROMPT`.
    @click.option("--ui", is_flag=True, help="Serve the live view, and print its address.")
    @address_option("Like --ui, at this address.")
    @functools.wraps(command)
    def with_ui(*, ui: bool, ui_address: Address | None, **others: Any) -> int:
        return command(ui=ui_address or (ANY_PORT if ui else None), **others)

    return with_ui


@asynccontextmanager
async def open_ui(
    supervisor: Supervisor, ui: Address | None, *, team: Any = None
) -> AsyncIterator[None]:
    """Serve the live view for as long as the block runs, if it was asked for."""
    if ui is None:
        yield
        return
    from .._server.web import open_live_view

    async with open_live_view(supervisor, host=ui[0], port=ui[1], team=team) as view:
        announce(view)
        yield


def announce(view: LiveView) -> None:
    click.echo(f"Live view: {view.url}", err=True)
    if not view.on_loopback:
        click.echo("It is served without TLS, to whoever can reach it and has the token.", err=True)
