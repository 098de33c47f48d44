"""What tokens cost, for an agent that does not say."""

import attrs

from .outcome import Tokens
from .settings import not_negative


@attrs.frozen(kw_only=True)
class Prices:
    """US dollars for a million tokens."""

    input: float = attrs.field(validator=not_negative)
    """For input that is not read from a cache."""
    output: float = attrs.field(validator=not_negative)
    """For output."""
    cached: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(not_negative)
    )
    """For input that is read from the provider's cache. By default it costs as much as `input`."""

    @property
    def are_zero(self) -> bool:
        """Whether the agent is free."""
        return not (self.input or self.output or self.cached)

    def cost_of(self, tokens: Tokens) -> float:
        """Return what these tokens cost, in US dollars."""
        cached = self.input if self.cached is None else self.cached
        total = tokens.input * self.input + tokens.output * self.output + tokens.cached * cached
        return total / 1e6
