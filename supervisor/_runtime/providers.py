"""Pause the jobs that use a provider while it is overloaded or out of quota."""

from collections.abc import Callable

import trio

from .._watchdog.timer import Alarm, Timer

SHORTEST_PAUSE = 0.1
LONGEST_BACKOFF = 900.0
# A limit can lift before the time that was named, as when its owner buys more.
LONGEST_PAUSE = 1800.0
NEXT_PROBE = 30.0  # a probe that has shown nothing by now may be quiet work, or gone


class Provider:
    """After a pause one job goes first. Each that gets an answer lets two more go: slow start."""

    def __init__(self, timer: Timer, backoff: float, jitter: Callable[[int], float]) -> None:
        """`jitter` gives a number from 0 up to 1 for each round."""
        self._jitter = jitter
        self._timer = timer
        self._backoff = max(backoff, SHORTEST_PAUSE)
        self._delay = self._backoff
        self._waiting = trio.lowlevel.ParkingLot()
        self._alarm: Alarm | None = None
        self._tickets = 0
        self.paused: bool = False
        self.reason: str = ""
        self.resumes_at: float = 0.0
        self.round: int = 0
        """Counts pauses, so that we can ignore a failure from a job that started before the
        current one: it is the same outage."""

    @property
    def must_wait(self) -> bool:
        return self.paused and not self._tickets

    async def admit(self) -> None:
        """Wait until this job may try the provider."""
        if self.must_wait:
            await self._waiting.park()
        elif self.paused:
            self._tickets -= 1

    def failed(self, round: int, reason: str, announced: float | None) -> None:
        """`announced` is the seconds to the reset that the provider named, if it named one."""
        now = self._timer.now()
        jitter = self._jitter(self.round)
        announced = min(announced or 0.0, LONGEST_PAUSE)
        if now + announced > max(now, self.resumes_at):
            delay = announced + jitter
        elif round == self.round:
            delay = self._delay * (1 + jitter / 2)
            self._delay = min(2 * self._delay, max(LONGEST_BACKOFF, self._backoff))
        else:
            return
        self.round += 1
        self.paused = True
        self.reason = reason
        self.resumes_at = now + delay
        self._tickets = 0
        self._probe_after(delay)

    def answered(self, round: int) -> None:
        if self.paused and round == self.round:
            self._delay = self._backoff
            self._waiting.unpark(count=2)
            self.paused = bool(self._waiting)
            self._probe_after(NEXT_PROBE if self.paused else None)

    def _probe_after(self, seconds: float | None) -> None:
        self._timer.cancel(self._alarm)
        self._alarm = None if seconds is None else self._timer.after(seconds, self._probe)

    def _probe(self) -> None:
        if not self._waiting.unpark():
            if self._tickets:  # nobody has come for a while, so there is no crowd to hold back
                self.paused = False
                self._tickets = 0
                return
            self._tickets = 1
        self._probe_after(NEXT_PROBE)


class ProviderUse:
    """One attempt's use of a provider, which tells the provider how it went."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self.round: int = provider.round
        self.is_answered: bool = False

    def answered(self) -> None:
        """Called at the model's first word, which shows that the provider is taking requests."""
        self.is_answered = True
        self._provider.answered(self.round)

    def failed(self, reason: str, announced: float | None) -> None:
        self._provider.failed(self.round, reason, announced)
