"""Limits on being quiet."""

from collections.abc import Awaitable, Callable

from .._core.calls import Deadline
from .._core.decision import Decision
from .._core.evidence import Evidence, Sample
from .._watchdog.timer import Countdown
from .._watchdog.watch import Watch, Watcher

Inspect = Callable[[], Awaitable[Sample | None]]


class Silence:
    """Counts from the last word, while nothing holds it. It is made held, once."""

    def __init__(
        self,
        watcher: Watcher,
        limit: Callable[[], float],
        fired: Callable[[Evidence | None], object],
    ) -> None:
        self._watcher = watcher
        self._limit = limit
        self._fired = fired
        self._seconds = 0.0
        self._holds = 1
        self._countdown = Countdown(watcher.timer, self._fire)

    def hold(self) -> None:
        self._holds += 1
        self._stop()

    def release(self) -> None:
        self._holds -= 1
        self._restart()

    def heard(self, now: float) -> None:
        if not self._holds:
            self._countdown.end_at(now + self._seconds)

    def add(self, seconds: float) -> None:
        self._countdown.due += seconds

    def _stop(self) -> None:
        self._countdown.stop()

    def _fire(self, evidence: Evidence | None = None) -> None:
        self._fired(evidence)
        self._restart()

    def _restart(self) -> None:
        self._seconds = self._limit()
        self.heard(self._watcher.timer.now())


class SilenceOnEvidence(Silence):
    """For an agent that reports no calls: while its processes work, it is not silent."""

    inspect: Inspect
    _vigil: "Vigil | None" = None

    def heard(self, now: float) -> None:
        self._stop()
        if not self._holds:
            seconds = self._seconds
            self._vigil = Vigil(self._watcher, "agent", seconds, 1e9, self.inspect, self._decided)

    def _stop(self) -> None:
        if self._vigil:
            self._vigil.end(returned=False)

    def _decided(self, decision: Decision) -> None:
        if decision.action != "extend":
            self._fire(decision.evidence)


class Vigil(Watch):
    """A watch on processes that are no call: it lets them be for as long as they work."""

    inspectable = True
    asks_tiebreaker = False
    kind = "shell"
    input = None

    def __init__(
        self,
        watcher: Watcher,
        tool: str,
        seconds: float,
        ceiling: float,
        inspect: Inspect,
        decided: Callable[[Decision], object],
    ) -> None:
        self._watcher, self.tool = watcher, tool
        self._inspect, self._decided = inspect, decided
        self.deadline = Deadline(seconds, seconds, max(seconds, ceiling), seconds, "limit")
        self.begin()

    async def inspect(self) -> Sample | None:
        return await self._inspect()

    def decided(self, decision: Decision) -> None:
        self._decided(decision)
