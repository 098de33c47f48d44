"""Add up what jobs have used, where some of it may have no price."""

from collections.abc import Iterable
from decimal import ROUND_DOWN, Decimal

import attrs

from .outcome import Outcome


@attrs.frozen
class Spending:
    """What one or more jobs have used."""

    calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    """The part that has a price, in US dollars."""
    exact: bool = True
    """Whether all the work has a price. If not, the real cost is at least `cost`."""

    def price(self, places: int = 2) -> str:
        """Return "$1.50", "at least $1.50" or "cost unknown"."""
        if 0 < self.cost < 0.01:
            places = 4
        if self.exact:
            return f"${self.cost:,.{places}f}"
        if not self.cost:
            return "cost unknown"
        # Rounding up would make the bound untrue.
        bound = Decimal(str(self.cost)).quantize(Decimal(10) ** -places, ROUND_DOWN)
        return f"at least ${bound:,}"


def spending(outcomes: Iterable[Outcome]) -> Spending:
    calls = 0
    tokens = 0
    cost = 0.0
    exact = True
    for outcome in outcomes:
        calls += outcome.calls
        tokens += outcome.tokens.total
        if outcome.cost is not None:
            cost += outcome.cost
        elif outcome.attempts:  # A job that never began has cost nothing.
            cost += outcome.known_cost
            exact = False
    return Spending(calls, tokens, round(cost, 9), exact)
