"""Requests that wait for a person."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import attrs
import trio

from .._core.requests import Request

Answer = bool | str | None
"""Only True allows a call, and only a string answers a question."""
Ask = Callable[[Request], Awaitable[Answer]]


@attrs.define
class _Pending:
    request: Request
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    answer: Answer = None


class PendingRequests:
    """The requests that wait for one person, or for one member of a team.

    The app's callback and any server that the person can reach may both answer. The first stands.
    """

    def __init__(self, callback: Ask | None) -> None:
        self.callback: Ask | None = callback
        self.is_for_every_agent: bool = callback is not None
        """An app's callback also answers an agent with no `permissions`. A terminal does not."""
        self._pending: dict[str, _Pending] = {}
        self._servers = 0

    @property
    def attended(self) -> bool:
        return self.callback is not None or self._servers > 0

    @property
    def open(self) -> list[Request]:
        return [pending.request for pending in self._pending.values()]

    @contextmanager
    def attend(self) -> Iterator[None]:
        """Say that a person can call `answer`, so that a request is worth keeping open."""
        self._servers += 1
        try:
            yield
        finally:
            self._servers -= 1

    def answer(self, id: str, answer: Answer) -> bool:
        """False if the request is no longer open."""
        pending = self._pending.pop(id, None)
        if pending:
            pending.answer = answer
            pending.scope.cancel()
        return pending is not None

    async def ask(self, request: Request) -> Answer:
        pending = self._pending[request.id] = _Pending(request)
        try:
            with pending.scope:
                if self.callback is None:
                    await trio.sleep_forever()
                else:
                    return await self.callback(request)
        finally:
            self._pending.pop(request.id, None)
        return pending.answer
