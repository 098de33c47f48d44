"""What `Supervisor.events` and `Run.events` give, and the values inside them."""

from ._core.background import Task
from ._core.calls import CallRecord, CallStatus, Deadline, ToolCall
from ._core.decision import Action, Decision
from ._core.diagnosis.evidence import Evidence, Finding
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
    "Action",
    "Allowance",
    "Asked",
    "AttemptEnded",
    "AttemptStarted",
    "Background",
    "Billed",
    "CallEnded",
    "CallRecord",
    "CallStarted",
    "CallStatus",
    "Deadline",
    "Decision",
    "Diagnostic",
    "Discarded",
    "Event",
    "Evidence",
    "Finding",
    "Finished",
    "Missed",
    "StateChanged",
    "Task",
    "Text",
    "Thinking",
    "ToolCall",
    "Usage",
]
