"""Run items N at a time, each after those that it depends on. It knows nothing of agents."""

import itertools
import math
import random
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Literal

import attrs
import trio

from ..._watchdog.nursery import open_quiet_nursery

State = Literal["unknown", "waiting", "ready", "running", "succeeded", "failed", "skipped"]


@attrs.define(eq=False)
class _Item:
    id: str
    state: State = "unknown"  # so far only named as a dependency
    lane: str | None = None
    place: str | None = None
    after: tuple["_Item", ...] = ()
    dependents: list["_Item"] = attrs.Factory(list)
    unmet: int = 0
    ticket: int = 0  # a place in a queue counts only while it bears this number


class Scheduler:
    """A queue of items that are known by their ids. A supervisor, a batch or a team owns it."""

    def __init__(
        self,
        work: Callable[[str], Awaitable[bool]],
        *,
        slots: float,
        stagger: float = 0.0,
        admit: Callable[[], Awaitable[object]] | None = None,
        on_skip: Callable[[str, str], object] = lambda id, because: None,
        seed: int = 0,
    ) -> None:
        """`work(id)` runs an item and says whether it succeeded.

        `admit()` is awaited before each start, and may hold it back for as long as it likes.
        `on_skip(id, because)` names an item that will not run, and the dependency that failed it.
        """
        self._work = work
        self._admit = admit
        self._on_skip = on_skip
        self._size = slots
        self._stagger = stagger
        self._random = random.Random(seed)
        self._items: dict[str, _Item] = {}
        self._queues: dict[str | None, deque[tuple[int, _Item]]] = {}
        self._occupied: set[str] = set()
        self._at_the_door: dict[str, deque[tuple[int, _Item]]] = {}
        """By place, the items whose turn came while that was occupied."""
        self._tickets = itertools.count(1)
        self._begun = Counter[str | None]()  # by lane, those that have stepped aside included
        self._holders: set[str] = set()
        self._returning = 0
        self._latest: _Item | None = None
        self._next_start = -math.inf
        self._changed = trio.lowlevel.ParkingLot()
        self._admitting = trio.CancelScope()
        self.halted: bool = False

    @property
    def can_start(self) -> bool:
        """Whether an item is ready, and there is room for it."""
        return self._next() is not None

    def state(self, id: str) -> State:
        return self._items[id].state if id in self._items else "unknown"

    def add(
        self,
        id: str,
        after: Iterable[str] = (),
        *,
        lane: str | None = None,
        place: str | None = None,
    ) -> None:
        """Queue a new item. Those in `after` may be added later; checking for cycles is your job.

        At most `slots` items of a lane have begun at once, even while they stand aside. Of the
        items that have the same `place`, only one has.
        """
        item = self._item(id)
        if item.state != "unknown":
            raise ValueError(f"{id} has been added already")
        item.lane = lane
        item.place = place
        item.after = tuple(map(self._item, dict.fromkeys(after)))
        for dependency in item.after:
            dependency.dependents.append(item)
        self._queue(item)

    def settle(self, id: str, succeeded: bool) -> None:
        """Give an item a result without running it, as when it ran before, or is cancelled."""
        item = self._item(id)
        if item.state not in ("unknown", "waiting", "ready", "skipped"):
            raise ValueError(f"{id} is {item.state}")
        self._finish(item, "succeeded" if succeeded else "failed")

    def retry(self, id: str) -> list[str]:
        """Queue a failed item again, and what was skipped only because of it. Return their ids."""
        queued: list[str] = []
        candidates = deque([self._items[id]] if self.state(id) == "failed" else [])
        while candidates:
            item = candidates.popleft()
            if item.state in ("failed", "skipped") and not _blocker(item):
                self._queue(item)
                queued.append(item.id)
                candidates.extend(other for other in item.dependents if other.state == "skipped")
        return queued

    def forget(self, id: str) -> None:
        """Let go of an item that has ended, and that no later one will name."""
        self._items.pop(id).after = ()

    def take_ready(self) -> list[str]:
        """Give a slot to each item that `run` is about to start, for the caller to run instead."""
        taken = []
        while item := self._next():
            self._give_slot(item)
            taken.append(item.id)
        return taken

    def halt(self) -> None:
        """Start nothing more. `run` returns once what has begun is over."""
        self.halted = True
        self._wake()

    @asynccontextmanager
    async def aside(self, id: str) -> AsyncIterator[None]:
        """Lend a running item's slot while it waits. It gets one back before any new item does."""
        self._holders.discard(id)
        self._wake()
        yield
        self._returning += 1
        try:
            while len(self._holders) >= self._size:
                await self._changed.park()
            self._holders.add(id)
        finally:
            self._returning -= 1
            self._wake()

    async def run(self, *, forever: bool = False) -> None:
        """Return when nothing runs and nothing can start or, if `forever`, only after a halt."""
        await trio.lowlevel.checkpoint()
        async with open_quiet_nursery() as nursery:
            while not self.halted:
                if self._next() is not None:
                    await self._start_next(nursery)
                elif forever or self._begun.total():
                    await self._changed.park()
                else:
                    break

    async def _start_next(self, nursery: trio.Nursery) -> None:
        # Starts collide only while the last item is still starting, so a quick one delays nobody.
        with trio.move_on_at(self._next_start):
            while self._latest and self._latest.state == "running" and not self.halted:
                await self._changed.park()
        if self._admit and self._next():
            with trio.CancelScope() as self._admitting:
                await self._admit()
        await trio.lowlevel.checkpoint_if_cancelled()
        if (item := self._next()) and not self._admitting.cancelled_caught:
            self._give_slot(item)
            self._next_start = trio.current_time() + self._stagger * self._random.uniform(0.5, 1.5)
            nursery.start_soon(self._run_one, item, name=f"scheduled {item.id}")

    def _give_slot(self, item: _Item) -> None:
        item.ticket = 0
        if item.place:
            self._occupied.add(item.place)
        item.state = "running"
        self._latest = item
        self._begun[item.lane] += 1
        self._holders.add(item.id)

    async def _run_one(self, item: _Item) -> None:
        try:
            succeeded = await self._work(item.id)
        finally:
            self._begun[item.lane] -= 1
            self._holders.discard(item.id)
            self._occupied.discard(item.place or "")
        self._finish(item, "succeeded" if succeeded else "failed")

    def _next(self) -> _Item | None:
        """The item that has been ready for longest, of those that have room."""
        if self.halted or len(self._holders) + self._returning >= self._size:
            return None
        for queue in self._queues.values():
            while (head := _head(queue)) and (place := head.place or "") in self._occupied:
                self._at_the_door.setdefault(place, deque()).append(queue.popleft())
        self._at_the_door = {place: q for place, q in self._at_the_door.items() if _head(q)}
        free = (q for place, q in self._at_the_door.items() if place not in self._occupied)
        heads = filter(None, map(_head, (*self._queues.values(), *free)))
        with_room = (item for item in heads if not item.lane or self._begun[item.lane] < self._size)
        return min(with_room, key=lambda item: item.ticket, default=None)

    def _item(self, id: str) -> _Item:
        if id not in self._items:
            self._items[id] = _Item(id)
        return self._items[id]

    def _queue(self, item: _Item) -> None:
        item.state = "waiting"
        item.unmet = sum(dependency.state != "succeeded" for dependency in item.after)
        if blocker := _blocker(item):
            self._on_skip(item.id, blocker.id)
            self._finish(item, "skipped")
        elif not item.unmet:
            self._make_ready(item)

    def _make_ready(self, item: _Item) -> None:
        item.state = "ready"
        item.ticket = next(self._tickets)
        self._queues.setdefault(item.lane, deque()).append((item.ticket, item))
        self._wake()

    def _finish(self, item: _Item, state: State) -> None:
        item.state = state
        item.ticket = 0
        finished = deque([item])  # no recursion: a chain may be 100,000 long
        while finished:
            item = finished.popleft()
            for dependent in item.dependents:
                if dependent.state != "waiting":
                    continue
                if item.state != "succeeded":
                    dependent.state = "skipped"
                    self._on_skip(dependent.id, item.id)
                    finished.append(dependent)
                    continue
                dependent.unmet -= 1
                if not dependent.unmet:
                    self._make_ready(dependent)
        self._wake()

    def _wake(self) -> None:
        self._changed.unpark_all()
        if self._next() is None:  # so whatever `admit` holds back is no longer to start
            self._admitting.cancel()


def _blocker(item: _Item) -> _Item | None:
    return next((other for other in item.after if other.state in ("failed", "skipped")), None)


def _head(queue: deque[tuple[int, _Item]]) -> _Item | None:
    while queue and queue[0][0] != queue[0][1].ticket:
        queue.popleft()
    return queue[0][1] if queue else None
