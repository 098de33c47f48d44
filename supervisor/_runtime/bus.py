"""Hand events to subscribers, none of whom can hold up an agent."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import trio

from .._core.events import Event, Missed

BUFFER = 10_000
_YIELD_EVERY = 1024


class Subscription(trio.abc.ReceiveChannel[Event]):
    """A channel of events, for `with` or `async with`. If it overflows, `Missed` says so."""

    def __init__(self, bus: "Bus") -> None:
        self._bus = bus
        self._events: deque[Event] = deque(maxlen=BUFFER)
        self._missed = 0
        self._taken = 0
        self._closed = False
        self._waiting = trio.lowlevel.ParkingLot()
        self._asleep = False
        bus.listeners = (*bus.listeners, self._put)
        bus.on_end.append(self._wake)

    def _put(self, event: Event) -> None:
        if len(self._events) == BUFFER:
            self._missed += 1
        self._events.append(event)
        if self._asleep:
            self._wake()

    def _wake(self) -> None:
        self._asleep = False
        self._waiting.unpark_all()

    async def receive(self) -> Event:
        await trio.lowlevel.checkpoint()
        while not self._events:
            if self._closed:
                raise trio.ClosedResourceError
            if self._bus.ended:
                raise trio.EndOfChannel
            self._asleep = True
            await self._waiting.park()
        return self._take()

    async def __anext__(self) -> Event:
        """Like `receive`, but while events are waiting it lets other tasks run only now and then.

        One read from an agent's pipe can hold hundreds of events. A loop that went to the back of
        the queue for each of them could not keep up. It can still be cancelled at every step.
        """
        self._taken += 1
        if self._events and self._taken % _YIELD_EVERY:
            await trio.lowlevel.checkpoint_if_cancelled()
            return self._take()
        return await super().__anext__()

    def _take(self) -> Event:
        if self._missed:
            missed, self._missed = self._missed, 0
            return Missed(missed)
        return self._events.popleft()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._events.clear()
            self._bus.forget(self._put)
            self._bus.on_end.remove(self._wake)
            self._wake()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Bus:
    """The listeners to one job's events, or to those of a whole supervisor."""

    def __init__(self) -> None:
        # A tuple, so that a listener can leave while an event is going round.
        self.listeners: tuple[Callable[[Event], object], ...] = ()
        self.on_end: list[Callable[[], None]] = []
        self.ended = False

    @contextmanager
    def observe(self, listener: Callable[[Event], object]) -> Iterator[None]:
        """For our own parts, which must miss nothing. `listener` must not block or raise."""
        self.listeners = (*self.listeners, listener)
        try:
            yield
        finally:
            self.forget(listener)

    def forget(self, listener: Callable[[Event], object]) -> None:
        self.listeners = tuple(other for other in self.listeners if other != listener)

    def end(self) -> None:
        self.ended = True
        for wake in self.on_end:
            wake()
