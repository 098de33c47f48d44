"""How long a tool waits, and the progress notifications that it sends meanwhile."""

import itertools
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

import trio
from mcp.server.mcpserver import Context
from pydantic import Field

from .._core.errors import InputError, StoreError
from .._watchdog.nursery import open_quiet_nursery

# Many clients give up on a tool after 60 s.
DEFAULT_WAIT = 45.0
PROGRESS_SECONDS = 5.0

Wait = Annotated[
    float,
    Field(
        ge=-1,
        description=(
            "Seconds to wait. 0 returns at once, and -1 waits until the end. "
            "Running out of time never stops the work."
        ),
    ),
]


def seconds_of(wait: float) -> float:
    return math.inf if wait < 0 else wait


@asynccontextmanager
async def reporting_progress(
    context: Context[Any, Any], describe: Callable[[], Awaitable[str]]
) -> AsyncIterator[None]:
    """Tell the client how the work stands, every few seconds, for as long as the block runs."""

    async def report() -> None:
        for count in itertools.count(1):
            await trio.sleep(PROGRESS_SECONDS)
            # The wait itself meets the same trouble, and is the one to report it.
            with suppress(InputError, StoreError):
                await context.report_progress(count, message=await describe())

    async with open_quiet_nursery() as nursery:
        nursery.start_soon(report)
        yield
        nursery.cancel_scope.cancel()
