"""Bound the live processes of conversations."""

from collections import deque
from collections.abc import Callable

import trio

from .._core.checkpoint import quote_output
from .._core.settings import PoolSettings
from .._store.conversations import recent_turns, remember
from .._watchdog.timer import Countdown
from .desk import Ask
from .run import Run
from .seat import Seat
from .services import Services

RECAP_TURNS = 10


class Pool:
    def __init__(self, settings: PoolSettings) -> None:
        self.settings = settings
        self._members: dict[PooledSeat, None] = {}  # the least recently used first
        self._door = trio.StrictFIFOLock()
        self._changed = trio.lowlevel.ParkingLot()

    async def admit(self, seat: "PooledSeat") -> None:
        if seat not in self._members:
            async with self._door:
                # One that waits for a person or another agent lends its place. Otherwise a full
                # pool of coordinators would wait for ever on workers that could not start.
                while len(self._members) >= self.settings.size:
                    if idle := next((m for m in self._members if m.is_idle), None):
                        await idle.vacate()
                    elif sum(not m.is_waiting for m in self._members) < self.settings.size:
                        break
                    else:
                        await self._changed.park()
                self._members[seat] = None

    def used(self, seat: "PooledSeat") -> None:
        if seat in self._members:
            self._members[seat] = self._members.pop(seat)

    def changed(self, seat: "PooledSeat") -> None:
        if not seat.queue and not seat.has_process:
            self._members.pop(seat, None)
        if len(self._members) > self.settings.size:
            self._take_back_loans()
        self._changed.unpark_all()

    def _take_back_loans(self) -> None:
        staying = [member for member in self._members if member.live or member.queue]
        idle = [member.live for member in staying if member.live and member.is_idle]
        for attempt in idle[: max(0, len(staying) - self.settings.size)]:
            attempt.end()


class PooledSeat(Seat):
    """A conversation's seat: runs take it in order, and the process stays between them."""

    keeps_process = True

    def __init__(
        self, services: Services, nursery: trio.Nursery, key: str, name: str, pool: Pool
    ) -> None:
        super().__init__(services, nursery, key)
        self.name = name
        self.queue: deque[Run] = deque()
        self.forwards: dict[Run, Ask] = {}
        """Who gave a run its work, and so decides what the agent forwards."""
        self.observers: list[Callable[[], object]] = []
        """Called after any change. They must not block or raise."""
        self.on_unprompted: Callable[[], object] = lambda: None
        self._pool = pool
        self._changed = trio.lowlevel.ParkingLot()
        self._turns: dict[Run, trio.Event] = {}
        self._idle = Countdown(services.watcher.timer, self._time_out)

    @property
    def has_process(self) -> bool:
        return self.attempt is not None and not self.attempt.closed.is_set()

    @property
    def is_waiting(self) -> bool:
        return bool(self.queue) and self.queue[0].state == "waiting"

    @property
    def is_idle(self) -> bool:
        """Whether ending its process would lose nothing."""
        return not self.queue and not (self.live and self.live.calls.tasks.live)

    async def claim(self, run: Run) -> None:
        if self.queue[0] is not run:
            await self._turns.setdefault(run, trio.Event()).wait()
        await self._pool.admit(self)
        self.forward = self.forwards.get(run)

    def release(self, run: Run) -> None:
        self.queue.remove(run)
        self._turns.pop(run, None)
        self.forwards.pop(run, None)
        self._pool.used(self)
        if self.queue and self.queue[0] in self._turns:
            self._turns[self.queue[0]].set()
        self._idle.start(self._pool.settings.idle)
        self.changed()

    async def recap(self) -> str:
        store = self._services.store
        turns = await store.read(lambda db: recent_turns(db, self.name, RECAP_TURNS))
        lines: list[str] = []
        for prompt, outcome in turns:
            if outcome and outcome.status == "succeeded" and prompt.strip() == "/clear":
                lines.clear()
            elif outcome:
                said, answer = quote_output(prompt, 1000), quote_output(outcome.text, 1000)
                lines.append(f"\nuser: {said}\nyou: {answer}")
        return " Its latest turns follow, as JSON strings." + "".join(lines) if lines else ""

    def remember(self, conversation_id: str) -> None:
        if conversation_id != self.conversation_id:
            remember(self._services.store, self.name, conversation_id)
        super().remember(conversation_id)

    def changed(self) -> None:
        self._pool.changed(self)
        self._changed.unpark_all()
        for observer in self.observers:
            observer()

    async def wait_for_change(self) -> None:
        await self._changed.park()

    def unprompted(self) -> None:
        self.on_unprompted()

    def _time_out(self) -> None:
        if self.live and self.is_idle:
            self.live.end()
        elif self.live:
            self._idle.start(self._pool.settings.idle)
