"""One task that serves every limit, on a clock that stands still while we are suspended.

No limit is a cancel scope's own `deadline`: after a suspension Trio would fire it before any task
could move it, and a scope that has fired cannot be un-fired.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

import trio

from .clock import Clock

TICK = 1.0
SUSPENSION = 2.0  # waking later than this means that we were not running
# Waking this much after a deadline lets work that ends exactly on it go first.
TIE = 1e-6

# [when, a number that breaks ties, the callback or None]. Lists compare without entering Python.
Alarm = list[Any]


class Timer:
    """A heap of alarms. Whoever opens a supervisor or a watchdog owns it, and runs `run`."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock.current_time
        self._simulated = clock.simulated
        self._heap: list[Alarm] = []
        self._cancelled = 0
        self._order = itertools.count()
        self._offset = self._clock()  # the start, plus all time spent suspended
        self._wakes_at = math.inf  # on Trio's clock
        self._late_at = math.inf
        self._read_at = -math.inf
        self._sleep = trio.CancelScope()

    def now(self) -> float:
        """The seconds for which we have been running."""
        time = self._clock()
        # Checked on each reading: after a suspension, any task may run before the timer's.
        if time > self._late_at:
            # Time that has been read stays counted, or this clock would run backwards.
            self._offset += time - max(self._wakes_at, self._read_at)
            self._wake_at(time)
        self._read_at = time
        return time - self._offset

    def at(self, when: float, callback: Callable[[], object]) -> Alarm:
        """Run `callback` in the timer's task. It must not block or raise."""
        alarm = [when, next(self._order), callback]
        heapq.heappush(self._heap, alarm)
        if when + self._offset + TIE < self._wakes_at:
            self._plan(when)
        return alarm

    def after(self, seconds: float, callback: Callable[[], object]) -> Alarm:
        return self.at(self.now() + seconds, callback)

    def cancel(self, alarm: Alarm | None) -> None:
        if alarm is None or alarm[2] is None:
            return
        alarm[2] = None
        heap = self._heap
        if heap[-1] is alarm:
            heap.pop()
            return
        self._cancelled += 1
        if self._cancelled > 64 and 2 * self._cancelled > len(heap):
            heap[:] = [alarm for alarm in heap if alarm[2] is not None]
            heapq.heapify(heap)
            self._cancelled = 0

    def move_on_after(self, seconds: float) -> AbstractContextManager[trio.CancelScope]:
        return self.move_on_at(self.now() + seconds)

    @contextmanager
    def move_on_at(self, when: float) -> Iterator[trio.CancelScope]:
        with trio.CancelScope() as scope:
            alarm = self.at(when, scope.cancel) if when < math.inf else None
            try:
                yield scope
            finally:
                self.cancel(alarm)

    async def sleep(self, seconds: float) -> None:
        with self.move_on_after(seconds):
            await trio.sleep_forever()

    async def sleep_until(self, when: float) -> None:
        if when <= self.now():
            await trio.lowlevel.checkpoint()
            return
        with self.move_on_at(when):
            await trio.sleep_forever()

    async def run(self) -> NoReturn:
        heap = self._heap
        while True:
            self.now()
            # This is the sum in `_plan`, so that an alarm is due exactly when we wake for it.
            while heap and (heap[0][2] is None or heap[0][0] + self._offset + TIE <= self._read_at):
                alarm = heapq.heappop(heap)
                callback, alarm[2] = alarm[2], None
                if callback is None:
                    self._cancelled -= 1
                else:
                    callback()
            with trio.CancelScope() as self._sleep:
                if heap:
                    self._plan(heap[0][0])
                else:
                    self._wake_at(math.inf)
                await trio.sleep_forever()

    def _plan(self, when: float) -> None:
        time = when + self._offset + TIE
        # Ticking is how we notice a suspension. A mock clock has none, only jumps.
        self._wake_at(time if self._simulated else min(time, self._clock() + TICK))

    def _wake_at(self, time: float) -> None:
        self._wakes_at = self._sleep.deadline = time
        if not self._simulated:
            self._late_at = max(time, self._clock()) + SUSPENSION


class Countdown:
    """A limit that is restarted far more often than it fires, as one on silence is."""

    def __init__(self, timer: Timer, callback: Callable[[], object]) -> None:
        self._timer = timer
        self._callback = callback
        self._alarm: Alarm | None = None
        self.due = math.inf
        """May be set to a later time, at no cost, while the countdown runs."""

    def start(self, seconds: float) -> None:
        self.end_at(self._timer.now() + seconds)

    def end_at(self, due: float) -> None:
        self.due = due
        if self._alarm is None or self._alarm[0] > due:
            self._timer.cancel(self._alarm)
            self._alarm = self._timer.at(due, self._ring)

    def stop(self) -> None:
        self._timer.cancel(self._alarm)
        self._alarm, self.due = None, math.inf

    def _ring(self) -> None:
        if self._timer.now() < self.due:
            self._alarm = self._timer.at(self.due, self._ring)
        else:
            self._alarm, self.due = None, math.inf
            self._callback()
