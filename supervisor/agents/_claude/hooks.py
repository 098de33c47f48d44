"""Which of the user's hooks Claude Code is waiting for, and on behalf of which call."""

from .._interface import Report

_BEFORE = ("PreToolUse", "PermissionRequest")


class UserHooks:
    """Reports the time for which a hook holds up a call, or the agent's main thread.

    Claude Code names a hook by its event and tool, as in "PostToolUse:Write", and says neither
    which call it is for nor whether it runs in the background. So a hook holds up each call that
    is at that step with that tool, and the main thread until that is seen to go on.
    """

    def __init__(self, report: Report) -> None:
        self._report = report
        self._running: dict[str, str] = {}
        """The name of each hook that runs, by its id."""
        self._passed: set[str] = set()
        """The hooks that the main thread has gone on without."""
        self._steps: dict[str, tuple[str, ...]] = {}
        """For each open call, the names of the hooks that it could now be waiting for."""
        self._held: dict[str | None, str] = {}

    def started(self, id: str, name: str) -> None:
        self._running[id] = name
        self._update()

    def ended(self, id: str) -> None:
        self._running.pop(id, None)
        self._passed.discard(id)
        self._update()

    def call_reached(self, call: str, event: str, tool: str) -> None:
        """Our own hook for `event` was called, and so were the user's."""
        events = _BEFORE if event in _BEFORE else (event,)
        self._steps[call] = tuple(f"{name}:{tool}" for name in events)
        self._update()

    def call_went_on(self, call: str) -> None:
        if self._steps.pop(call, None):
            self._update()

    def agent_went_on(self) -> None:
        if self._running:
            self._passed = set(self._running)
            self._update()

    def _update(self) -> None:
        if not (self._running or self._held):
            return
        held: dict[str | None, str] = {}
        for id, name in self._running.items():
            if id not in self._passed:
                held.setdefault(None, name)
            for call, names in self._steps.items():
                if name in names:
                    held.setdefault(call, name)
        before = self._held
        self._held = held
        for waiter, name in before.items():
            if held.get(waiter) != name:
                self._report.hook_ended(waiter)
        for waiter, name in held.items():
            if before.get(waiter) != name:
                self._report.hook_started(name, waiter)
