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
from .._core.deadlines.policy import Policy
from .._core.decision import Decision
from .._core.diagnosis.evidence import Sample
from .._core.errors import InputError, SupervisorError, check_async, check_plain
from .._core.secrets import Secrets
from .._core.settings import Mode, Profile, check_mode, check_tools
from .._core.tiebreak import Tiebreaker
from .clock import Clock
from .logs import log_event, masked_traceback
from .nursery import open_services
from .tiebreak import BoundedTiebreaker
from .timer import Timer
from .watch import Watch, Watcher

logger = logging.getLogger("supervisor")

# Another machine does the work of such a call, so that we see nothing is no sign of a hang.
REMOTE_KINDS = ("web", "mcp")

OnDecision = Callable[[Decision], object]


class CallTooSlowError(SupervisorError, trio.TooSlowError):
    """The supervisor stopped a call that ran in this process. The message says why.

    It is a `trio.TooSlowError`. From `~supervisor.agents.Context.run_process`, its ``stdout`` and
    ``stderr`` hold the bytes that the command had printed.
    """

    __module__ = "supervisor"

    stdout: bytes = b""
    stderr: bytes = b""


class WatchedCall(Protocol):
    """What `with watchdog.call(...)` gives."""

    @property
    def deadline(self) -> Deadline:
        """When the call is overdue, and what that figure came from."""

    def progress(self) -> None:
        """Say that the call is getting somewhere."""


class _Call(Watch):
    """The watch on a `with` block, which is stopped by cancelling the block."""

    def __init__(
        self, watcher: Watcher, on_decision: OnDecision | None, tool: str, input: Any, kind: Kind
    ) -> None:
        self._watcher = watcher
        self._on_decision = on_decision
        self.tool = tool
        self.input = input
        self.kind = kind
        self._body = trio.CancelScope()

    @trio.lowlevel.enable_ki_protection
    def __enter__(self) -> Self:
        self._body.__enter__()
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
        self._body.__exit__(type, error, traceback)
        if self._body.cancelled_caught:
            assert self.stopped is not None
            raise CallTooSlowError(f"{self.tool} was stopped: {self.stopped.reason}") from error

    async def inspect(self) -> Sample | None:
        return None if self.kind in REMOTE_KINDS else ()

    def decided(self, decision: Decision) -> None:
        log_event(self._watcher.secrets, decision)
        if decision.action == "stop":
            self._body.cancel()
        if self._on_decision is not None:
            try:
                self._on_decision(decision)
            except Exception as error:
                # Raising here would end the nursery that every other call depends on.
                traceback = masked_traceback(error, self._watcher.secrets)
                logger.error("on_decision failed:\n%s", traceback)


class Watchdog:
    """Gives your own calls adaptive cancel scopes. `open_watchdog` makes one."""

    def __init__(self, watcher: Watcher, on_decision: OnDecision | None) -> None:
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
        call = _Call(self._watcher, self._on_decision, tool, input, kind)
        call.deadline = self._watcher.policy.deadline_for("", tool, kind, "", timeout)
        return call


@asynccontextmanager
async def open_watchdog(
    *,
    tools: Mapping[str, Profile] | None = None,
    tiebreaker: Tiebreaker | None = None,
    mode: Mode = "enforce",
    on_decision: OnDecision | None = None,
) -> AsyncIterator[Watchdog]:
    """Open a `Watchdog`, which has no agents, processes or store.

    `tools`, `tiebreaker` and `mode` are as for `open_supervisor`. `on_decision` gets each
    `~supervisor.event.Decision`, and must not block.
    """
    check_mode(mode)
    check_async("tiebreaker", tiebreaker)
    check_plain("on_decision", on_decision)
    timer = Timer(Clock())
    secrets = Secrets(os.environ)
    bounded = BoundedTiebreaker(tiebreaker, timer, secrets) if tiebreaker is not None else None
    async with open_services(timer.run) as nursery:
        policy = Policy(check_tools(tools))
        watcher = Watcher(nursery.start_soon, timer, policy, secrets, mode, bounded)
        watchdog = Watchdog(watcher, on_decision)
        try:
            yield watchdog
        finally:
            watchdog._closed = True  # noqa: SLF001  (A method for this would be public.)
