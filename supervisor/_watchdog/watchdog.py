"""Adaptive cancel scopes round an app's own calls."""

import logging
import math
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager
from types import TracebackType
from typing import Any, Protocol, Self

import trio

from .._core.calls import Deadline, Kind
from .._core.decision import Decision
from .._core.errors import InputError
from .._core.policy import Policy
from .._core.secrets import Secrets
from .._core.settings import Mode, Profile, check_mode
from .._core.tiebreak import Tiebreaker
from .nursery import open_services
from .timer import Timer
from .watch import Watch, Watcher

logger = logging.getLogger("supervisor")


class CallTooSlowError(trio.TooSlowError):
    """The supervisor stopped a call that ran in this process. The message says why."""


class WatchedCall(Protocol):
    """What `with watchdog.call(...)` gives."""

    @property
    def deadline(self) -> Deadline: ...

    def progress(self) -> None:
        """Say that the call is getting somewhere."""


class _Call(Watch):
    def __init__(self, watchdog: "Watchdog", tool: str, input: Any, kind: Kind) -> None:
        self._watchdog = watchdog
        self._watcher = watchdog._watcher
        self.tool, self.input, self.kind = tool, input, kind
        self._scope = trio.CancelScope()

    @trio.lowlevel.enable_ki_protection
    def __enter__(self) -> Self:
        self._scope.__enter__()
        self.begin()
        return self

    @trio.lowlevel.enable_ki_protection
    def __exit__(
        self,
        type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.end(returned=type is None or issubclass(type, Exception))
        # The scope absorbs only its own cancellation, so an outer one always wins.
        self._scope.__exit__(type, error, traceback)
        if self._scope.cancelled_caught:
            assert self.stopped is not None
            raise CallTooSlowError(f"{self.tool} was stopped: {self.stopped.reason}") from error

    def decided(self, decision: Decision) -> None:
        if decision.action == "stop":
            self._scope.cancel()
        if self._watchdog._on_decision is not None:
            try:
                self._watchdog._on_decision(decision)
            except Exception as error:
                # This may be the timer's task, which every other call depends on.
                logger.error("on_decision failed: %s", self._watcher.secrets.mask(repr(error)))


class Watchdog:
    """Made by `open_watchdog`."""

    def __init__(self, watcher: Watcher, on_decision: Callable[[Decision], object] | None) -> None:
        self._watcher = watcher
        self._on_decision = on_decision
        self._closed = False

    def call(
        self, tool: str, input: Any = None, *, kind: Kind = "other", timeout: float | None = None
    ) -> AbstractContextManager[WatchedCall, None]:
        """Watch the body of a `with` block. If it is stopped, `CallTooSlowError` is raised.

        Calls with the same `tool` share an estimate. `input` is shown to the tiebreaker, and
        `timeout` is how long the call itself says that it may take.
        """
        if self._closed:
            raise trio.ClosedResourceError("this watchdog's block has ended")
        if timeout is not None and not 0 < timeout < math.inf:
            raise InputError(f"timeout must be a finite number above 0, not {timeout}")
        call = _Call(self, tool, input, kind)
        call.deadline = self._watcher.policy.deadline_for("", tool, kind, "", timeout)
        return call


@asynccontextmanager
async def open_watchdog(
    *,
    tools: Mapping[str, Profile] | None = None,
    tiebreaker: Tiebreaker | None = None,
    mode: Mode = "enforce",
    on_decision: Callable[[Decision], object] | None = None,
) -> AsyncIterator[Watchdog]:
    """Open a watchdog that has no agents, processes or store."""
    check_mode(mode)
    timer = Timer()
    async with open_services(timer.run) as nursery:
        policy = Policy(tools or {})
        watcher = Watcher(nursery, timer, policy, Secrets(os.environ), mode, tiebreaker)
        watchdog = Watchdog(watcher, on_decision)
        try:
            yield watchdog
        finally:
            watchdog._closed = True
