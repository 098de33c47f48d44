"""Limits on how long a model or an agent may say nothing."""

from collections.abc import Awaitable, Callable

from ..._core.calls import Deadline
from ..._core.decision import Decision
from ..._core.diagnosis.evidence import Evidence, Sample
from ..._watchdog.timer import Countdown, Timer
from ..._watchdog.watch import Watch, Watcher

MODEL_SILENCE = 900.0
QUIET_MODEL_SILENCE = 3600.0
_NO_CEILING = 1e9

Inspect = Callable[[], Awaitable[Sample | None]]
OnSilence = Callable[[Evidence | None], object]


class SilenceLimit:
    """How long a silence may last, for one agent and all of its subagents."""

    def __init__(self, *, quiet: bool) -> None:
        self._default = QUIET_MODEL_SILENCE if quiet else MODEL_SILENCE
        self.configured: float | None = None
        self.doublings: int = 0

    @property
    def seconds(self) -> float:
        return (self.configured or self._default) * (1 << self.doublings)

    def passed(self, who: str) -> str:
        """Describe a silence that passed the limit, which doubles in case it was a long thought."""
        reason = f"{who} said nothing for {self.seconds:g} s"
        self.doublings += 1
        return reason


class Silence:
    """Counts the time since the last word, while nothing holds it. It is made with one hold."""

    def __init__(self, timer: Timer, limit: SilenceLimit, on_silence: OnSilence) -> None:
        self._timer = timer
        self._limit = limit
        self._on_silence = on_silence
        self._seconds = 0.0
        self._holds = 1
        self._countdown = Countdown(timer, self._fire)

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
        self._on_silence(evidence)
        self._restart()

    def _restart(self) -> None:
        self._seconds = self._limit.seconds
        self.heard(self._timer.now())


class SilenceOnEvidence(Silence):
    """For an agent that reports no calls: while its processes work, it is not silent."""

    def __init__(
        self, watcher: Watcher, limit: SilenceLimit, on_silence: OnSilence, inspect: Inspect
    ) -> None:
        super().__init__(watcher.timer, limit, on_silence)
        self._watcher = watcher
        self._inspect = inspect
        self._watch: _AgentWatch | None = None

    def heard(self, now: float) -> None:
        self._stop()
        if not self._holds:
            self._watch = _AgentWatch(self._watcher, self._seconds, self._inspect, self._fire)

    def _stop(self) -> None:
        if self._watch:
            self._watch.end(returned=False)


class _AgentWatch(Watch):
    """Watches a whole agent as if it were one call, whose floor is the limit on silence."""

    inspectable = True
    asks_tiebreaker = False
    tool = "agent"
    kind = "shell"
    input = None

    def __init__(
        self, watcher: Watcher, seconds: float, inspect: Inspect, on_silence: OnSilence
    ) -> None:
        self._watcher = watcher
        self._inspect = inspect
        self._on_silence = on_silence
        self.deadline = Deadline(
            seconds, seconds, _NO_CEILING, seconds, "limit", first_look=seconds
        )
        self.begin()

    async def inspect(self) -> Sample | None:
        # Only its totals are judged. An agent that sleeps on a timer is still a silent agent.
        sample = await self._inspect()
        return None if sample is None else tuple(sample)

    def decided(self, decision: Decision) -> None:
        if decision.action != "extend":
            self._on_silence(decision.evidence)
