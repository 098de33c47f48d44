"""All that differs under Trio's `MockClock`. It is chosen here, once, and passed in from there."""

import math
from collections.abc import Callable
from typing import TypeVar

import trio

from .._core.errors import InputError

T = TypeVar("T")


class Clock:
    """The kind of time that this Trio run keeps. Whoever opens a supervisor makes one."""

    def __init__(self) -> None:
        self._clock = trio.lowlevel.current_clock()
        self.current_time: Callable[[], float] = self._clock.current_time
        self.simulated: bool = hasattr(self._clock, "autojump_threshold")

    @property
    def jumps(self) -> bool:
        """Whether time leaps ahead as soon as every task waits, as one does for a real process."""
        threshold: float = getattr(self._clock, "autojump_threshold", math.inf)
        return threshold < 1e9

    def need_real_time(self, what: str) -> None:
        """Raise `InputError` if every limit would run out while we waited for a real process."""
        if self.jumps:
            raise InputError(f"{what} needs real time, and cannot run under a jumping MockClock")

    def jump(self, seconds: float) -> None:
        """Only a clock that `jumps` can do this."""
        self._clock.jump(seconds)  # type: ignore[attr-defined]

    async def run_blocking(self, function: Callable[[], T]) -> T:
        """Run brief blocking work in a thread, unless simulated time would jump meanwhile."""
        if self.simulated:
            await trio.lowlevel.checkpoint()
            return function()
        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)
