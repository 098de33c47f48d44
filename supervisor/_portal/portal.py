"""Call into a Trio loop that runs in another thread. anyio's portal does the plumbing."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Generic, TypeVar, TypeVarTuple, cast

import attrs
import trio
from anyio.from_thread import BlockingPortal, start_blocking_portal

T = TypeVar("T")
Args = TypeVarTuple("Args")


@attrs.frozen
class Pending(Generic[T]):
    """Work that has been started in Trio."""

    future: Future[T]
    """Done only once the work has ended. After `cancel`, its result means nothing."""
    cancel: Callable[[], None]


class Portal:
    """The way into one supervisor's thread. Any thread may use it, also after it has closed."""

    def __init__(self, portal: BlockingPortal, join: Callable[[], object]) -> None:
        """`join` waits for the thread to end."""
        self._portal = portal
        self._join = join
        self._thread: int | None = portal.call(threading.get_ident)
        # A signal handler may call the supervisor while its own thread holds this.
        self._closing = threading.RLock()

    def call(self, function: Callable[[*Args], T], *arguments: *Args) -> T:
        """Call `function` in Trio, with the caller's context variables.

        This waits for one turn of Trio's loop, which itself never waits for the caller.
        """
        if threading.get_ident() == self._thread:
            return function(*arguments)
        with self._closing:
            if self._thread is None:  # With Trio gone, nothing else can touch what is left.
                return function(*arguments)
            future = self._portal.start_task_soon(function, *arguments)
        return future.result()

    def start(self, work: Callable[[], Awaitable[T]]) -> Pending[T]:
        """Start `work` in a Trio task, with the caller's context variables."""
        if threading.get_ident() == self._thread:
            raise RuntimeError("code that the supervisor awaits cannot block on the supervisor")
        future: Future[T] = Future()
        # If the future itself were cancelled, it would not tell us when the clean-up is over.
        scope = trio.CancelScope()
        with self._closing:
            if self._thread is not None:
                self._portal.start_task_soon(_settle, future, scope, work)
            else:
                # A closed supervisor waits for nothing, but can still give a checkpoint or an
                # outcome. The caller's thread may have a loop already, so this needs another.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(trio.run, _settle, future, scope, work).result()
        return Pending(future, lambda: self.call(scope.cancel))

    def close(self, *, cancel: bool) -> None:
        """Wait for the thread to end, after what still runs there has finished or is cancelled."""
        with self._closing:
            try:
                self._portal.call(self._portal.stop, cancel)
                self._join()
            finally:
                self._thread = None


async def _settle(
    future: Future[T], scope: trio.CancelScope, work: Callable[[], Awaitable[T]]
) -> None:
    result = None
    try:
        with scope:
            result = await work()
    except trio.Cancelled:
        future.set_exception(trio.ClosedResourceError("this supervisor's block has ended"))
        raise
    except BaseException as error:
        # Even a `KeyboardInterrupt` is the caller's to raise. Here it would end the loop.
        future.set_exception(error)
    else:
        future.set_result(cast(T, result))


@contextmanager
def open_portal() -> Iterator[Portal]:
    """Start the thread. Leaving the block joins it, so end all that runs there first."""
    with ExitStack() as stack:
        portal = Portal(stack.enter_context(start_blocking_portal("trio")), stack.close)
        try:
            yield portal
        except BaseException:
            portal.close(cancel=True)
            raise
        portal.close(cancel=False)
