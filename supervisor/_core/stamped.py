"""The two fields that every event of a job has."""

import attrs


@attrs.frozen(slots=False)
class Stamped:
    """An event's place among its job's events. Neither field counts when events are compared.

    They are in the instance's dictionary, where the job's bus fills them in before anyone has seen
    the event. A copy would cost several times as much, and there is an event for each bit of text.
    """

    seq: int = attrs.field(default=0, kw_only=True, eq=False)
    """Its number, which is higher than that of every earlier event of the job."""
    time: float = attrs.field(default=0.0, kw_only=True, eq=False)
    """When it happened, in seconds since the epoch."""
