"""Hand events to subscribers, none of whom can hold up an agent."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import trio

from .._core.events import CallEnded, Event, Finished, JobEvent, Missed, Text, Thinking

BUFFER = 10_000
LARGE = 400  # characters of text, or of a call's result, in one event
KEPT_CHARACTERS = 4 << 20  # in the large events that one job keeps
NUMBERS_PER_START = 10**9
_YIELD_EVERY = 1024


class Subscription(trio.abc.ReceiveChannel[Event]):
    """A `trio.abc.ReceiveChannel` of events. Open it with ``with``, and read it with ``async for``.

    It never holds up an agent. If it falls 10,000 events behind, the oldest are dropped, and
    `~supervisor.event.Missed` says so.
    """

    def __init__(self, bus: "Bus", earlier: Iterable[Event] = (), missed: int = 0) -> None:
        """It begins with the `earlier` events, before which `missed` others were dropped."""
        self._bus = bus
        self._events: deque[Event] = deque(earlier, maxlen=BUFFER)
        self._missed = missed
        self._taken = 0
        self._closed = False
        self._waiting = trio.lowlevel.ParkingLot()
        self._asleep = False
        if not bus.ended:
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
        """Wait for the next event. After the last, this raises `trio.EndOfChannel`."""
        await trio.lowlevel.checkpoint()
        while not (self._events or self._closed or self._bus.ended):
            self._asleep = True
            await self._waiting.park()
        return self.receive_nowait()

    def receive_nowait(self) -> Event:
        """Like `receive`, but it raises `trio.WouldBlock` where that would wait."""
        if self._closed:
            raise trio.ClosedResourceError
        if self._events and self._missed:
            missed = Missed(self._missed)
            self._missed = 0
            return missed
        if self._events:
            return self._events.popleft()
        if self._bus.ended:
            raise trio.EndOfChannel
        raise trio.WouldBlock

    async def __anext__(self) -> Event:
        """Like `receive`, but while events are waiting it lets other tasks run only now and then.

        One read from an agent's pipe can hold hundreds of events. A loop that went to the back of
        the queue for each of them could not keep up. It can still be cancelled at every step.
        """
        self._taken += 1
        if self._events and not self._missed and self._taken % _YIELD_EVERY:
            await trio.lowlevel.checkpoint_if_cancelled()
            return self._events.popleft()
        return await super().__anext__()

    def close(self) -> None:
        """Stop listening, and drop the events that wait."""
        if not self._closed:
            self._closed = True
            self._events.clear()
            self._bus.forget(self._put)
            self._bus.on_end.remove(self._wake)
            self._wake()

    async def aclose(self) -> None:
        """The same as `close`."""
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
        self.log: Callable[[Event], object] | None = None
        """A listener that is spared the pieces of text, which are nearly all of the events."""
        self.on_end: list[Callable[[], None]] = []
        self.ended: bool = False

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

    def _forget_all(self) -> None:
        self.listeners = ()

    def end(self) -> None:
        self.ended = True
        for wake in self.on_end:
            wake()


class JobBus(Bus):
    """Numbers one job's events, and can keep the latest for a subscriber who comes late.

    The job's `Recorder` owns it.
    """

    def __init__(self, everyone: Bus, wall_clock: Callable[[], float]) -> None:
        """`everyone` is the supervisor's own bus, which gets each event too."""
        super().__init__()
        self._everyone = everyone
        self._wall_clock = wall_clock
        self._first = 1
        self._next = 1
        self._kept: deque[JobEvent] | None = None
        self._kept_at_end: Iterable[JobEvent] = ()
        self._large: deque[tuple[int, int]] = deque()
        self._large_characters = 0

    def number_after(self, resumes: int) -> None:
        """Begin above any number that the job had used before it was resumed.

        After a kill nobody knows the last number, so each start has a range of its own.
        """
        self._first = self._next = resumes * NUMBERS_PER_START + 1

    def keep_events(self) -> None:
        """Only an app's `Run` can ask for past events, so no other job pays for them."""
        if self._kept is None:
            self._kept = deque(maxlen=BUFFER)

    def publish(self, event: JobEvent) -> None:
        fields = event.__dict__  # See `Stamped`.
        fields["seq"] = self._next
        fields["time"] = self._wall_clock()
        self._next += 1
        if self._kept is not None:
            self._kept.append(event)
            self._make_room(self._kept, event)
        if self._everyone.log:
            self._everyone.log(event)
        for listener in self._everyone.listeners + self.listeners:
            listener(event)

    def publish_text(self, job: str, at: float, text: str, parent: str | None) -> None:
        """Do what `publish(Text(...))` does, but more quickly.

        Nearly every event is a small piece of text, so this decides how fast a stream is read.
        """
        event = object.__new__(Text)
        fields = event.__dict__
        fields["seq"] = self._next
        fields["time"] = self._wall_clock()
        fields["job"] = job
        fields["at"] = at
        fields["text"] = text
        fields["parent"] = parent
        self._next += 1
        if self._kept is not None:
            self._kept.append(event)
            if len(text) > LARGE:
                self._make_room(self._kept, event)
        for listener in self._everyone.listeners + self.listeners:
            listener(event)

    def end(self) -> None:
        """Work that outlives the job can still report, but `Finished` stays the last event."""
        super().end()
        self._forget_all()
        self._kept_at_end = self._kept or self._kept_at_end
        self._kept = None

    def subscribe(self, since: int | None) -> Subscription:
        """Follow the events after the number `since`, or with None those from now on."""
        kept = self._kept or self._kept_at_end
        if since is None:
            return Subscription(self, [event for event in kept if isinstance(event, Finished)])
        # A number that we have not reached is from another job that had this id.
        if not self._first <= since < self._next:
            since = self._first - 1
        earlier = [event for event in kept if event.seq > since]
        oldest = earlier[0].seq if earlier else self._next
        return Subscription(self, earlier, missed=oldest - since - 1)

    def _make_room(self, kept: deque[JobEvent], latest: JobEvent) -> None:
        """Drop the oldest events until the large ones fit. The latest always stays."""
        if (size := _characters(latest)) <= LARGE:
            return
        self._large.append((latest.seq, size))
        self._large_characters += size
        while self._large_characters > KEPT_CHARACTERS and len(self._large) > 1:
            seq, size = self._large.popleft()
            self._large_characters -= size
            while kept[0].seq <= seq:
                kept.popleft()


def _characters(event: JobEvent) -> int:
    if type(event) is Text or type(event) is Thinking:
        return len(event.text)
    if type(event) is CallEnded:
        return len(event.record.result)
    return 0
