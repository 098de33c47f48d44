"""All that differs under Trio's `MockClock`. It is chosen here, once, and passed in from there."""

import math
from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")


class Clock:
    """The kind of time that this Trio run keeps. Whoever opens a supervisor makes one."""

    def __init__(self) -> None:
        self._clock = trio.lowlevel.current_clock()
        self.current_time = self._clock.current_time
        self.simulated = hasattr(self._clock, "autojump_threshold")

    @property
    def jumps(self) -> bool:
        """Whether time leaps ahead as soon as every task waits, as one does for a real process."""
        threshold: float = getattr(self._clock, "autojump_threshold", math.inf)
        return threshold < 1e9

    async def run_blocking(self, function: Callable[[], T]) -> T:
        """Run brief blocking work in a thread, unless simulated time would jump meanwhile."""
        if self.simulated:
            await trio.lowlevel.checkpoint()
            return function()
        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)
