"""A tool call: what was asked, how long it may take, and how it ended."""

import json
from typing import Any, Literal

import attrs

from .diagnosis.evidence import Evidence
from .text import one_line

Kind = Literal["file", "shell", "web", "mcp", "subagent", "other"]
"""The kind of a tool, which gives it its default `Profile`."""

CallStatus = Literal["running", "ok", "error", "denied", "timeout", "stopped", "cut_off"]
"""How a call stands.

``timeout`` is the agent's own timeout, ``stopped`` is ours, and ``cut_off`` means that the turn or
the process ended first. ``running`` is seen only in the store.
"""


@attrs.frozen
class ToolCall:
    """One use of a tool, as its agent describes it."""

    id: str
    """The agent's own id for the call."""
    tool: str
    """The tool's name."""
    input: Any = None
    """What the tool is given, as JSON-like data."""
    kind: Kind = "other"
    """What kind of tool it is."""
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
    """How long the call may run before it is overdue."""
    floor: float
    """The least that its profile allows."""
    ceiling: float
    """The most that its profile allows."""
    cold_start: float
    """What it would get if nothing had been learned."""
    basis: str
    """Which rule set `seconds`: declared, learned, steps, cold start, floor or ceiling.

    If a stop or a visible `sleep` has lengthened it, that follows after a comma.
    """
    key: str = ""
    """The shape of its command, by which calls share an estimate."""
    samples: int = 0
    """How many calls that estimate has learned from."""
    srtt: float | None = None
    """Their smoothed duration, as in RFC 6298."""
    rttvar: float | None = None
    """The usual variation of that."""
    first_look: float = 0.0
    """When we first look at the call's processes. Nothing is done to the call before this."""
    backoff: int = 1
    """The factor by which earlier stops have lengthened it."""
    expected: float = 0.0
    """How long its command says that it will sleep. A timeout is no such promise."""


@attrs.frozen
class CallRecord:
    """A call that has been made."""

    call: ToolCall
    """What was asked."""
    status: CallStatus
    """How it ended."""
    result: str = ""
    """What it gave back, as text."""
    attempt: int = 1
    """The number of the attempt that made it."""
    start: float = 0.0
    """When it began, in seconds from the start of its job."""
    duration: float = 0.0
    """How many seconds it ran."""
    deadline: Deadline | None = None
    """The deadline that it had."""
    evidence: Evidence | None = None
    """What it was last seen doing, if it ran late and its processes could be read."""

    @property
    def finished(self) -> bool:
        """Whether the call ran its course, so that its effect is known."""
        return self.status in ("ok", "error", "denied")


@attrs.frozen(kw_only=True)
class CallClock:
    """What has happened to an open call's time since it began. All are in seconds."""

    began: float | None = None
    """From when, in its job's time, its clock counts. That is later than its start after a wait."""
    stopped_at: float | None = None
    """What its clock reads, if that stands still because the call waits for an answer."""
    due: float | None = None
    """What its clock will read when it is next overdue, if it has been given more time."""
    granted: float = 0.0
    """Up to when a person has said that it may run."""
    is_moved: bool = False
    """Whether its model has gone on without it."""


def as_text(value: Any) -> str:
    """Anything but a string becomes JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError):  # keys that JSON cannot hold, or a cycle
        return repr(value)
