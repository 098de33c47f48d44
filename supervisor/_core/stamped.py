"""The two fields that every event of a job has."""

import attrs


@attrs.frozen
class Stamped:
    """An event's place among its job's events. Neither field counts when events are compared."""

    seq: int = attrs.field(default=0, kw_only=True, eq=False)
    """Its number, which is higher than that of every earlier event of the job."""
    time: float = attrs.field(default=0.0, kw_only=True, eq=False)
    """When it happened, in seconds since the epoch."""


def stamp(event: Stamped, seq: int, time: float) -> None:
    """Fill in the fields of an event that nobody has seen yet.

    A copy would cost several times as much, and there is an event for each piece of text.
    """
    object.__setattr__(event, "seq", seq)
    object.__setattr__(event, "time", time)
