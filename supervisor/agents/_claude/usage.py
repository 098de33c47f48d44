"""Count Claude Code's tokens as they stream, since a killed process sends no total."""

from typing import Any

from ..._core.outcome import Tokens, gained
from .._interface import Report
from . import wire


class Meter:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._latest: dict[str | None, tuple[str | None, Tokens]] = {}
        self._repeat: object = None
        self._since_result = Tokens()
        self._total_cost = 0.0
        self._running_cost: float | None = None
        self._cost_since_result = 0.0

    def running_cost(self, total: float) -> None:
        """The session's cost in mid-turn. The first figure is that of a resumed history."""
        before = self._running_cost
        self._running_cost = total
        if before is not None and total > before:
            self._cost_since_result += total - before
            self._report.usage(Tokens(), total - before)

    def message(self, parent: str | None, id: str | None, usage: dict[str, Any] | None) -> None:
        """A message's running count. It comes several times, once for each block."""
        if usage and (parent, id, usage) != self._repeat:
            self._repeat = parent, id, usage
            last_id, counted = self._latest.get(parent, (None, Tokens()))
            counted = counted if id == last_id else Tokens()
            new = gained(wire.api_tokens(usage), counted)
            self._latest[parent] = id, counted + new
            if new.total:
                self._since_result += new
                self._report.usage(new)

    def result(self, event: dict[str, Any]) -> None:
        total, models = event.get("total_cost_usd"), event.get("model_usage_since_last_result")
        # The total runs on through a process, and may begin with the cost of a resumed history.
        cost = None if total is None else max(0.0, total - self._total_cost)
        tokens = wire.api_tokens(event.get("usage") or {})
        if models is not None:
            tokens = sum(map(wire.model_tokens, models.values()), Tokens())
            cost = sum(usage.get("costUSD", 0.0) for usage in models.values())
        if cost is not None:
            cost = max(0.0, cost - self._cost_since_result)
        self._cost_since_result = 0.0
        self._running_cost = total
        self._report.usage(gained(tokens, self._since_result), cost)
        self._total_cost, self._since_result = total or 0.0, Tokens()
        self._latest.clear()
        self._repeat = None
