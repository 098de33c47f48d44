"""Run an app's code with the context variables of whoever it is for."""

from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TypeVar

from .nursery import open_quiet_nursery

T = TypeVar("T")


async def run_in_context(context: Context, work: Callable[[], Awaitable[T]]) -> T:
    """Await `work` in a copy of `context`, rather than in that of the current task."""
    results: list[T] = []

    async def keep_result() -> None:
        results.append(await work())

    async with open_quiet_nursery() as nursery:
        # A new task takes the context from which it is started.
        context.copy().run(nursery.start_soon, keep_result)
    return results[0]
