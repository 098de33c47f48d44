"""Call into a Trio loop that runs in another thread. anyio's portal does the plumbing."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Generic, TypeVar, cast

import attrs
import trio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from .._runtime.runner import ClosedError

T = TypeVar("T")


@attrs.frozen
class Pending(Generic[T]):
    """Work that has been started in Trio."""

    future: Future[T]
    """Done only once the work has ended. After `cancel`, its result means nothing."""
    cancel: Callable[[], None]


class Portal:
    """The way into one supervisor's thread. Any thread may use it, also after it has closed."""

    def __init__(self, portal: BlockingPortal) -> None:
        self._portal = portal
        self._thread = portal.call(threading.get_ident)
        self._closing = threading.Lock()
        self.closed = False

    def call(self, function: Callable[[], T]) -> T:
        """Call `function` in Trio, with the caller's context variables.

        This waits for one turn of Trio's loop, which itself never waits for the caller.
        """
        if threading.get_ident() != self._thread and (future := self._submit(function)):
            return future.result()
        # With Trio gone nothing else can touch what is left, so it is safe to read from here.
        return function()

    def start(self, work: Callable[[], Awaitable[T]]) -> Pending[T]:
        """Start `work` in a Trio task, with the caller's context variables."""
        # If the future itself were cancelled, it would not tell us when the clean-up is over.
        scope = trio.CancelScope()

        async def cancellable() -> T | None:
            with scope:
                return await work()
            return None

        if threading.get_ident() == self._thread:
            raise RuntimeError("code that the supervisor awaits cannot block on the supervisor")
        if (future := self._submit(cancellable)) is None:
            raise ClosedError("this supervisor's block has ended")
        return Pending(cast(Future[T], future), lambda: self.call(scope.cancel))

    def close(self) -> None:
        with self._closing:
            self.closed = True

    def _submit(self, function: Callable[[], T]) -> Future[T] | None:
        with self._closing:
            return None if self.closed else self._portal.start_task_soon(function)


@contextmanager
def open_portal() -> Iterator[Portal]:
    """Start the thread. Leaving the block joins it, so end all that runs there first."""
    with start_blocking_portal("trio") as blocking:
        portal = Portal(blocking)
        try:
            yield portal
        finally:
            portal.close()
