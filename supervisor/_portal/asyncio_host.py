"""Run an app's function agents and hooks on its asyncio loop, under a supervisor in Trio."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Generic, TypeVar, TypeVarTuple

import anyio
import attrs
import trio

from .._core.errors import check_takes_one
from ..agents import Agent, Function, Launch, Report, Session
from ..agents._function import FunctionSession
from ..agents._host import Host, Scope
from .portal import Pending, Portal

T = TypeVar("T")
Args = TypeVarTuple("Args")

# asyncio delivers a cancellation once. Code that goes on has this long to clean up, each time.
CANCEL_AGAIN_SECONDS = 3.0


async def finish(pending: Pending[T]) -> T:
    """Await work in Trio from asyncio. Cancelling this cancels the work, and waits for its end."""
    done = asyncio.wrap_future(pending.future)
    try:
        await asyncio.wait([done])
    except asyncio.CancelledError:
        pending.cancel()
        # Under Starlette, anyio would otherwise cancel us again at every turn of the loop.
        with anyio.CancelScope(shield=True):
            while not done.done():  # The supervisor bounds its own clean-up.
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([done])
        done.result()
        raise
    return done.result()


class AsyncioHost(Host):
    """Joins one supervisor to the asyncio loop from which it was opened."""

    def __init__(self, portal: Portal) -> None:
        self._portal = portal
        self._loop = asyncio.get_running_loop()

    async def run_app(self, work: Callable[[], Awaitable[T]]) -> T:
        task = _LoopTask(self._loop, work)
        try:
            await task.done.wait()
        finally:
            # As in Trio, the next attempt must not begin while this one still runs.
            while not task.done.is_set():
                task.cancel()
                with trio.move_on_after(CANCEL_AGAIN_SECONDS, shield=True):
                    await task.done.wait()
        return task.result()

    def call(self, function: Callable[[*Args], T], *arguments: *Args) -> T:
        return self._portal.call(function, *arguments)

    def call_soon(self, function: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(self._portal.call, function)

    async def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        return await finish(self._portal.start(work))

    def scope(self) -> Scope:
        return _TaskScope()

    def adopt(self, agent: Agent) -> Agent:
        """Return the agent with each function in it, fallbacks included, bound to the loop."""
        if agent.fallback:
            agent = attrs.evolve(agent, fallback=tuple(map(self.adopt, agent.fallback)))
        if not isinstance(agent, Function):
            return agent
        fields = {name: getattr(agent, name) for name in attrs.fields_dict(Function)}
        return _LoopFunction(host=self, **fields)

    def hook(
        self, function: Callable[[T], object] | None
    ) -> Callable[[T], Awaitable[object]] | None:
        """Return a hook for Trio that calls `function`, which need not be async, on the loop."""
        if not callable(function):  # The supervisor refuses anything but None.
            return function
        check_takes_one("a hook", function)

        async def on_loop(argument: T) -> object:
            result = function(argument)
            return await result if inspect.isawaitable(result) else result

        async def in_trio(argument: T) -> object:
            return await self.run_app(partial(on_loop, argument))

        return in_trio


@attrs.frozen
class _LoopFunction(Function):
    host: Host = attrs.field(kw_only=True, eq=False, repr=False)

    def session(self, launch: Launch, report: Report) -> Session:
        return FunctionSession(self.function, launch, report, self.host)


class _LoopTask(Generic[T]):
    """An asyncio task, as the Trio task that made it sees it. It has that task's context."""

    _task: asyncio.Task[T]

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[T]]) -> None:
        self.done = trio.Event()
        self._loop = loop
        self._trio = trio.lowlevel.current_trio_token()
        loop.call_soon_threadsafe(self._start, work)

    def cancel(self) -> None:
        # The loop runs callbacks in order, so the task exists by then.
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())

    def result(self) -> T:
        if self._task.cancelled():
            raise RuntimeError("its asyncio task was cancelled, and not by the supervisor")
        return self._task.result()

    def _start(self, work: Callable[[], Awaitable[T]]) -> None:
        async def run() -> T:
            return await work()

        self._task = self._loop.create_task(run(), name="supervisor")
        self._task.add_done_callback(lambda _: self._trio.run_sync_soon(self.done.set))


class _TaskScope:
    """Stops the body of a `with` block as `asyncio.timeout` does, but when Trio's thread says so.

    A body in a worker thread has no task, and cannot be stopped.
    """

    def __init__(self) -> None:
        self.cancelled_caught = False
        self._task: asyncio.Task[object] | None = None
        with suppress(RuntimeError):
            self._task = asyncio.current_task()
        self._cancellations_before = self._task.cancelling() if self._task else 0
        self._was_cancelled = False

    def cancel(self) -> None:
        if task := self._task:
            task.get_loop().call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        if self._task and not self._was_cancelled:
            self._was_cancelled = True
            self._task.cancel()

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> bool:
        task = self._task
        self._task = None  # A stop that is still on its way must not hit the code that follows.
        if task and self._was_cancelled:
            is_only_ours = task.uncancel() <= self._cancellations_before
            self.cancelled_caught = is_only_ours and isinstance(error, asyncio.CancelledError)
        return self.cancelled_caught
