"""Reach a Temporal server, or say plainly that its SDK is missing."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from .._core.errors import InputError
from .bridge import open_bridge
from .link import Say
from .settings import TemporalSettings

if TYPE_CHECKING:
    from .server import Server

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]{1,5}", re.ASCII)


@asynccontextmanager
async def open_server(
    settings: TemporalSettings, address: str, say: Say
) -> AsyncIterator["Server"]:
    """Raises `InputError` if the SDK is missing or the server cannot be used."""
    if not _ADDRESS.fullmatch(address := address.strip()):
        raise InputError(f"--temporal takes HOST:PORT, such as 127.0.0.1:7233, not {address!r:.80}")
    try:
        from .server import connect
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("temporalio"):
            raise
        raise InputError(
            "--temporal needs an extra: pip install 'trio-agent-supervisor[temporal]'"
        ) from None
    async with open_bridge() as bridge:
        yield await connect(bridge, settings, address, say)
