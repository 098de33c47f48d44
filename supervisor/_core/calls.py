"""A tool call: what was asked, how long it may take, and how it ended."""

import json
from typing import Any, Literal

import attrs

from .diagnosis.evidence import Evidence
from .text import one_line

Kind = Literal["file", "shell", "web", "mcp", "subagent", "other"]

# "timeout" is the agent's own timeout, "stopped" is ours, and "cut_off" means that the turn or the
# process ended first. "running" is seen only in the store.
CallStatus = Literal["running", "ok", "error", "denied", "timeout", "stopped", "cut_off"]


@attrs.frozen
class ToolCall:
    """One use of a tool, as its agent describes it."""

    id: str
    tool: str
    input: Any = None
    kind: Kind = "other"
    command: str | None = None
    """The command line, for a shell."""
    timeout: float | None = None
    """The timeout that the call itself declares, or how long it says it will poll."""
    background: bool = False
    """Whether the model goes on without waiting for the work."""
    parent: str | None = None
    """The id of the subagent call that this one runs inside."""

    def __str__(self) -> str:
        return f"{self.tool}: {one_line(self.command, 120)}" if self.command else self.tool


@attrs.frozen
class Deadline:
    """When a call is overdue, and what that figure came from. Times are in seconds."""

    seconds: float
    floor: float
    ceiling: float
    cold_start: float
    basis: str
    """Which rule set `seconds`: declared, learned, steps, cold start, floor or ceiling.

    If a stop or a visible `sleep` has lengthened it, that follows after a comma.
    """
    key: str = ""
    samples: int = 0
    srtt: float | None = None
    rttvar: float | None = None
    first_look: float = 0.0
    """When we first look at the call's processes. Nothing is done to the call before this."""
    backoff: int = 1
    """The factor by which earlier stops have lengthened it."""
    expected: float = 0.0
    """How long its command says that it will sleep. A timeout is no such promise."""


@attrs.frozen
class CallRecord:
    """A call that has been made. `start` counts from the start of its job."""

    call: ToolCall
    status: CallStatus
    result: str = ""
    attempt: int = 1
    start: float = 0.0
    duration: float = 0.0
    deadline: Deadline | None = None
    evidence: Evidence | None = None
    """What it was last seen doing, if it ran late and its processes could be read."""

    @property
    def finished(self) -> bool:
        """Whether the call ran its course, so that its effect is known."""
        return self.status in ("ok", "error", "denied")


def as_text(value: Any) -> str:
    """Anything but a string becomes JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError):  # keys that JSON cannot hold, or a cycle
        return repr(value)
