"""What a whole batch has used, against its caps."""

from .settings import BatchSettings


class Budget:
    def __init__(self, settings: BatchSettings) -> None:
        self._caps = {"cost": settings.cost, "tokens": settings.tokens, "calls": settings.calls}
        self._used = dict.fromkeys(self._caps, 0.0)

    def count(self, calls: int = 0, tokens: int = 0, cost: float | None = None) -> None:
        self._used["calls"] += calls
        self._used["tokens"] += tokens
        self._used["cost"] = round(self._used["cost"] + (cost or 0.0), 9)

    def over_cap(self, *, reached: bool = False) -> str | None:
        """With `reached`, having nothing left counts too."""
        for name, cap in self._caps.items():
            used = self._used[name]
            if cap is not None and (used > cap or (reached and used == cap)):
                return f"it reached its cap on {name}: {used:,.12g} of {cap:,.12g}"
        return None
