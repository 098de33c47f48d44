"""Stop the clocks while an agent waits for a hook that its user has configured."""

from collections.abc import Callable
from contextlib import ExitStack

import attrs

from ..._watchdog.timer import Alarm, Timer
from .calls import OpenCalls
from .silence import Silence

MENTION_AFTER = 10.0


@attrs.define
class _Wait:
    name: str
    clocks: ExitStack
    """Closing it starts the clocks again."""
    alarm: Alarm | None = None
    is_excused: bool = True


class HookWaits:
    """The hooks that one live agent is waiting for. The `LiveAgent` owns it.

    A hook's time is no part of a call's, nor is it the model's silence. The agent has a timeout of
    its own for each hook, so we only wait. In case that fails, a hook is excused up to `ceiling`.
    """

    def __init__(
        self,
        timer: Timer,
        calls: OpenCalls,
        silence: Silence,
        ceiling: float,
        on_change: Callable[[], object],
    ) -> None:
        """`on_change` is called when the agent as a whole begins or ceases to be excused."""
        self._timer = timer
        self._calls = calls
        self._silence = silence
        self._ceiling = ceiling
        self._on_change = on_change
        self._waits: dict[str | None, _Wait] = {}

    @property
    def excuses_agent(self) -> bool:
        return None in self._waits and self._waits[None].is_excused

    @property
    def overdue(self) -> str | None:
        """Describe a hook that has outrun its ceiling, for the cause of whatever follows."""
        for wait in self._waits.values():
            if not wait.is_excused:
                return f"its {wait.name} hook had run for over {self._ceiling:g} s"
        return None

    def start(self, name: str, call: str | None) -> None:
        self.end(call)
        clocks = ExitStack()
        if call is None:
            self._silence.hold()
            clocks.callback(self._silence.release)
        elif call in self._calls.open:
            clocks.enter_context(self._calls.clock_stopped(call))
        else:
            return
        wait = self._waits[call] = _Wait(name, clocks)
        first = min(MENTION_AFTER, self._ceiling)
        wait.alarm = self._timer.after(first, lambda: self._mention(call, self._ceiling - first))
        if call is None:
            self._on_change()

    def end(self, call: str | None) -> None:
        if wait := self._waits.pop(call, None):
            self._timer.cancel(wait.alarm)
            wait.clocks.close()
            if call is None:
                self._on_change()

    def forget_all(self) -> None:
        """The agent is ending, so its clocks stay stopped."""
        while self._waits:
            _, wait = self._waits.popitem()
            self._timer.cancel(wait.alarm)

    def _mention(self, call: str | None, seconds_left: float) -> None:
        wait = self._waits[call]
        # A call's hook holds up the agent as well, and need not be mentioned twice.
        if call is None or None not in self._waits:
            self._calls.record.diagnostic(f"the agent is waiting for its {wait.name} hook")
        wait.alarm = self._timer.after(seconds_left, lambda: self._expire(call))

    def _expire(self, call: str | None) -> None:
        wait = self._waits[call]
        wait.is_excused = False
        wait.clocks.close()
        if call is None:
            self._on_change()
