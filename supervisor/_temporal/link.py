"""The way to a server, and what the rest of this package needs to know about one."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import trio

from .._core.errors import InputError
from .bridge import open_bridge
from .settings import TemporalSettings

if TYPE_CHECKING:
    from .server import Server

T = TypeVar("T")
Say = Callable[[str, str], object]
"""Shows a label and a line to whoever runs the command."""

RETRY = 1.0
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]{1,5}", re.ASCII)


class Unreachable(Exception):
    """A request failed in a way that may pass. Whether the server acted on it is unknown."""


class Task(Protocol):
    """A job that the server has given to this worker. Each method may raise `Unreachable`."""

    order: Any
    progress: Any
    """What the last heartbeat held, if another worker had the job before."""
    timeout: float

    async def heartbeat(self, progress: Any) -> Literal["go on", "cancel", "let go"]:
        """Returns once the server has stored `progress`."""

    async def complete(self, result: Any) -> bool:
        """False if the job is no longer ours."""

    async def hand_back(self, progress: Any, why: str) -> None: ...


async def persist(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request until the server answers it."""
    while True:
        try:
            return await request()
        except Unreachable:
            await trio.sleep(RETRY)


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
