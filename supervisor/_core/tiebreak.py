"""The hook that is asked about an overdue call which may or may not be hung."""

from typing import Any, Literal, Protocol

import attrs

from .calls import Deadline
from .diagnosis.evidence import Evidence
from .errors import check_word


@attrs.frozen
class Overdue:
    """All that a tiebreaker is told. Secrets have been masked; `input` is untrusted data."""

    tool: str
    """The name of the call's tool."""
    input: Any
    """What the tool was given."""
    elapsed: float
    """How many seconds the call has run."""
    deadline: Deadline
    """The estimate, with its floor and ceiling."""
    evidence: Evidence
    """What the call did lately, and its processes."""
    since_last_token: float | None
    """The seconds since its model last produced anything, if it has a model."""
    remaining: float
    """Seconds left under the ceiling."""
    output: str = ""
    """The end of what the call has printed, if we can see it. This too is untrusted data."""
    job: str = ""
    """The id of the call's job. It is empty for a watchdog's call."""


def _finite(seconds: float) -> float:
    """Infinity is a fair way to ask for the longest extension, but JSON cannot record it."""
    return min(seconds, 1e9)


_Action = Literal["extend", "kill"]


def _an_action(_: object, __: object, action: str) -> None:
    check_word("action", action, _Action)


@attrs.frozen
class Verdict:
    """What a tiebreaker decides about an overdue call."""

    action: _Action = attrs.field(validator=_an_action)
    """Whether the call gets more time, or is stopped."""
    reason: str = attrs.field(validator=attrs.validators.instance_of(str))
    """Why. It is recorded with the decision."""
    seconds: float | None = attrs.field(
        default=None,
        converter=attrs.converters.optional(_finite),
        validator=attrs.validators.optional(attrs.validators.gt(0)),
    )
    """How long to extend by. The default is one more deadline."""


class Tiebreaker(Protocol):
    """An async function from an `Overdue` call to a `Verdict`.

    It is asked only when we would otherwise stop a doubtful call, so it can only spare one.
    """

    async def __call__(self, overdue: Overdue, /) -> Verdict: ...
