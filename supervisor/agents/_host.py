"""Where a function agent's own code runs, which is not always where the supervisor does."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import TracebackType
from typing import Protocol, TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Args = TypeVarTuple("Args")


def _untraced(call: str | None) -> AbstractContextManager[object]:
    return nullcontext()


enter_span: ContextVar[Callable[[str | None], AbstractContextManager[object]]] = ContextVar(
    "enter_span", default=_untraced
)
"""Makes the span of a call, or with None of the attempt, the parent of the app's own spans.

Tracing sets this in a job's task, so that nothing here has to import it.
"""


class Scope(Protocol):
    """The part of `trio.CancelScope` that stops the body of a call."""

    @property
    def cancelled_caught(self) -> bool: ...

    def cancel(self) -> None:
        """The supervisor calls this from its own thread."""

    def __enter__(self) -> object: ...

    def __exit__(
        self,
        type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> bool: ...


class Host:
    """Runs the app's code in the supervisor's own Trio loop. `supervisor.aio` has a subclass."""

    async def run_app(self, work: Callable[[], Awaitable[T]]) -> T:
        """The supervisor awaits the app's code. Cancelling this cancels that, and waits for it."""
        return await work()

    def call(self, function: Callable[[*Args], T], *arguments: *Args) -> T:
        """The app's code calls the supervisor."""
        return function(*arguments)

    def call_soon(self, function: Callable[[], None]) -> None:
        """Like `call`, but the supervisor acts on it only once the app's code next waits."""
        function()

    async def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """The app's code awaits the supervisor."""
        return await work()

    def scope(self) -> Scope:
        """The app's code begins something that the supervisor may stop."""
        return trio.CancelScope()
