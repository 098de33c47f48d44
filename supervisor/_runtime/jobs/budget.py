"""What many jobs have used between them, and holding them to the caps that they share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import attrs
import trio

from ..._core import events
from ..._core.decision import Decision
from ..._core.outcome import Cause
from ..._core.settings import Caps
from ..._watchdog.timer import Timer
from .handle import JobHandle

# A cost may come with the answer that it paid for. Such a job has this long to end by itself.
GRACE = 5.0


class Budget:
    """The calls, tokens and cost of a supervisor, or of a batch over all its runs.

    When a cap is passed, `halt` is told, and the running jobs are interrupted, to go on later.
    """

    def __init__(
        self,
        caps: Caps,
        timer: Timer,
        owner: str,
        halt: Callable[[str], None] = lambda why: None,
        allowance: float | None = None,
    ) -> None:
        """`owner` is what a cause calls whoever has the caps.

        `allowance` is a cap on the share of a subscription that is gone, whoever has used it.
        """
        self._allowance = allowance
        self._has_seen_allowance = False
        self._caps: dict[str, float | None] = attrs.asdict(caps)
        self._owner = owner
        self._used = dict.fromkeys(self._caps, 0.0)
        self._timer = timer
        self._halt = halt
        self._cause: Cause | None = None
        self._exhausted = trio.Event()
        self._handles: set[JobHandle] = set()
        self._overspent: set[JobHandle] = set()

    def count(self, calls: int = 0, tokens: int = 0, cost: float | None = None) -> None:
        """Note what has been used, without acting on it."""
        self._used["calls"] += calls
        self._used["tokens"] += tokens
        self._used["cost"] = round(self._used["cost"] + (cost or 0.0), 9)

    def spend(self, calls: int = 0, tokens: int = 0, cost: float | None = None) -> None:
        """Note what a running job has used, and halt if that passes a cap."""
        self.count(calls, tokens, cost)
        if reason := self.over_cap():
            self._pass_cap(reason)

    def over_cap(self, *, reached: bool = False) -> str | None:
        """With `reached`, having nothing left counts too."""
        for name, cap in self._caps.items():
            used = self._used[name]
            if cap is not None and (used > cap or (reached and used == cap)):
                return f"it reached its cap on {name}: {used:,.12g} of {cap:,.12g}"
        return None

    def refuse_if_spent(self, handle: JobHandle) -> None:
        """Interrupt a job that is about to begin, if nothing is left for it."""
        if reason := self.over_cap(reached=True):
            handle.abort(Cause("cap", f"its {self._owner} halted: {reason}"), resumable=True)

    def left(self, name: str) -> float | None:
        """Return what remains of "calls", "tokens" or "cost", or None if that has no cap."""
        cap = self._caps[name]
        return None if cap is None else max(0.0, cap - self._used[name])

    def run_out_of_time(self, reason: str) -> None:
        cause = self._cause or self._exhaust("total", reason)
        for handle in self._handles:
            handle.abort(cause, resumable=True)

    async def wait_until_exhausted(self) -> Cause:
        """Wait for the reason to interrupt a job that runs on another machine."""
        await self._exhausted.wait()
        assert self._cause is not None
        return self._cause

    @contextmanager
    def watch(self, handle: JobHandle) -> Iterator[None]:
        """Count what a job on this machine uses, and interrupt it when nothing is left."""
        handle.metered |= self._caps["cost"] is not None
        if self._cause:
            handle.abort(self._cause, resumable=True)
        self._handles.add(handle)
        try:
            with handle.observe(lambda event: self._observe(handle, event)):
                yield
        finally:
            self._handles.discard(handle)
            self._overspent.discard(handle)

    def _observe(self, handle: JobHandle, event: events.Event) -> None:
        match event:
            case events.Usage(tokens=tokens, cost=cost):
                before = self._excess()
                self.spend(tokens=tokens.total, cost=cost)
                if self._excess() == before:
                    return
                if handle not in self._overspent:
                    # The first report past a cap may be for the job's answer.
                    self._overspent.add(handle)
                    return
            case events.Allowance(window=window, used=used) if self._allowance:
                self._has_seen_allowance = True
                if used >= self._allowance:
                    shares = f"{used:.0%} is gone, and its cap is {self._allowance:.0%}"
                    self._pass_cap(f"of the {window} allowance, {shares}")
                return
            case events.Billed(is_metered=True) if self._allowance and not self._has_seen_allowance:
                self._pass_cap(f"its cap on the allowance cannot hold with {event.account}")
            case events.CallStarted():
                self.spend(calls=1)
            case Decision(action="retry" | "fall_back"):
                pass
            case _:
                return
        if self._cause:
            handle.abort(self._cause, resumable=True)

    def _pass_cap(self, reason: str) -> None:
        if self._cause is None:
            self._exhaust("cap", reason)
            self._timer.after(GRACE, self._interrupt_spenders)

    def _excess(self) -> float:
        return sum(max(0.0, self._used[name] - cap) for name, cap in self._caps.items() if cap)

    def _exhaust(self, kind: Literal["cap", "total"], reason: str) -> Cause:
        self._cause = Cause(kind, f"its {self._owner} halted: {reason}")
        self._exhausted.set()
        self._halt(reason)
        return self._cause

    def _interrupt_spenders(self) -> None:
        assert self._cause is not None
        for handle in self._handles:
            if not handle.has_answered:  # A job that has answered has only its check left.
                handle.abort(self._cause, resumable=True)
