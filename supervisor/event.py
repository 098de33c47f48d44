"""What `Supervisor.events` and `Run.events` give, and the values inside them."""

from ._core.background import Task
from ._core.calls import CallRecord, Deadline, ToolCall
from ._core.decision import Decision
from ._core.diagnosis.evidence import Evidence
from ._core.events import (
    Allowance,
    Asked,
    AttemptEnded,
    AttemptStarted,
    Background,
    Billed,
    CallEnded,
    CallStarted,
    Diagnostic,
    Discarded,
    Event,
    Finished,
    Missed,
    StateChanged,
    Text,
    Thinking,
    Usage,
)

__all__ = [
    "Allowance",
    "Asked",
    "AttemptEnded",
    "AttemptStarted",
    "Background",
    "Billed",
    "CallEnded",
    "CallRecord",
    "CallStarted",
    "Deadline",
    "Decision",
    "Diagnostic",
    "Discarded",
    "Event",
    "Evidence",
    "Finished",
    "Missed",
    "StateChanged",
    "Task",
    "Text",
    "Thinking",
    "ToolCall",
    "Usage",
]
