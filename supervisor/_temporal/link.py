"""The way to a server, and what the rest of this package needs to know about one."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol, TypeVar

import trio

T = TypeVar("T")
Say = Callable[[str, str], object]
"""Shows a label and a line to whoever runs the command."""

RETRY = 1.0


class Unreachable(Exception):
    """A request failed in a way that may pass. Whether the server acted on it is unknown."""


class LeasedJob(Protocol):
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
