"""A job's own time, over all its runs, and how much of that counts against its `total`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class JobClock:
    """It stands still until `begin`. The job's `Recorder` owns it."""

    def __init__(self, now: Callable[[], float], at: float, elapsed: float) -> None:
        """`at` and `elapsed` are how far earlier runs had come."""
        self._now = now
        self._offset = at
        self._began: float | None = None
        self._not_counted = at - elapsed
        self._paused_at: float | None = None
        self._excused = 0.0
        self._excused_until = 0.0

    def begin(self) -> None:
        if self._began is None:
            self._began = self._now() - self._offset

    def at(self, now: float) -> float:
        """Return the seconds from the job's start, at a time on the timer's clock."""
        began = self._began
        # To the millisecond. `round` goes through decimal text, and is several times slower.
        return self._offset if began is None else ((now - began) * 1000 + 0.5) // 1 / 1000

    @property
    def elapsed(self) -> float:
        at = self.at(self._now()) if self._paused_at is None else self._paused_at
        # A wait that the agent has announced is taken off in advance, and earned as it passes.
        return round(max(at, self._excused_until) - self._not_counted, 3)

    def excuse(self, seconds: float, most: float) -> None:
        """Do not count the next `seconds`, up to `most` over all such waits."""
        at = self.at(self._now())
        start = max(at, self._excused_until)
        excused = min(at + seconds - start, most - self._excused)
        if excused > 0:
            self._excused += excused
            self._not_counted += excused
            self._excused_until = start + excused

    @contextmanager
    def paused(self) -> Iterator[None]:
        began = self._paused_at = self.at(self._now())
        try:
            yield
        finally:
            self._not_counted += self.at(self._now()) - began
            self._paused_at = None
