"""Temporal's SDK runs only on asyncio, so an asyncio loop gets a thread of its own.

Calls go one way, from Trio to that loop. The SDK never runs code of ours in Trio's thread, and so
cannot throw a cancellation into Trio's scheduler, as it does into a synchronous activity.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import trio

from .._watchdog.nursery import open_quiet_nursery

T = TypeVar("T")


class Bridge:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the asyncio loop. Cancelling this cancels it, and does not wait."""
        done, token = trio.Event(), trio.lowlevel.current_trio_token()
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        future.add_done_callback(lambda _: token.run_sync_soon(done.set))
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()


@asynccontextmanager
async def open_bridge() -> AsyncIterator[Bridge]:
    loop, closing = asyncio.new_event_loop(), asyncio.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(closing.wait())

    async def serve_in_thread() -> None:
        with trio.CancelScope(shield=True):  # clean-up after a cancellation still makes calls
            await trio.to_thread.run_sync(serve, thread_name="supervisor asyncio")

    async with open_quiet_nursery() as nursery:
        nursery.start_soon(serve_in_thread)
        try:
            yield Bridge(loop)
        finally:
            with suppress(RuntimeError):  # the thread failed, and the nursery will say how
                loop.call_soon_threadsafe(closing.set)
