"""What a subscriber sees. `job` is the job's id, and `at` the seconds since it started."""

from typing import Literal

import attrs

from .background import Liveness, Task
from .calls import CallRecord, Deadline, ToolCall
from .decision import Decision
from .outcome import Outcome, Tokens
from .requests import Request

State = Literal["queued", "working", "monitoring", "waiting", "paused", "done"]


@attrs.frozen
class Text:
    """A piece of what the model says. `parent` is the subagent call that said it, if one did."""

    job: str
    at: float
    text: str
    parent: str | None = None


@attrs.frozen
class Thinking:
    job: str
    at: float
    text: str
    parent: str | None = None


@attrs.frozen
class Discarded:
    """We abandoned a resume. The job's `Text` and `Thinking` from `since` on no longer count."""

    job: str
    at: float
    since: float
    text: str


@attrs.frozen
class CallStarted:
    job: str
    at: float
    call: ToolCall
    deadline: Deadline


@attrs.frozen
class CallEnded:
    job: str
    at: float
    record: CallRecord


@attrs.frozen
class Usage:
    """What was spent since the job's last `Usage`. Cost, in US dollars, often comes later."""

    job: str
    at: float
    tokens: Tokens
    cost: float | None


@attrs.frozen
class Background:
    """The agent's live background tasks have changed."""

    job: str
    at: float
    liveness: Liveness | None
    tasks: tuple[Task, ...]


@attrs.frozen
class Asked:
    job: str
    at: float
    request: Request


@attrs.frozen
class Diagnostic:
    """Something that we noticed and went past, such as stray output."""

    job: str
    at: float
    message: str


@attrs.frozen
class StateChanged:
    """A job is `waiting` for a person or another agent, and `paused` for its provider."""

    job: str
    at: float
    state: State


@attrs.frozen
class Finished:
    job: str
    at: float
    outcome: Outcome


@attrs.frozen
class Missed:
    """This subscriber fell behind, and its oldest `count` events were dropped."""

    count: int


Event = (
    Text
    | Thinking
    | Discarded
    | CallStarted
    | CallEnded
    | Usage
    | Background
    | Asked
    | Decision
    | Diagnostic
    | StateChanged
    | Finished
    | Missed
)
