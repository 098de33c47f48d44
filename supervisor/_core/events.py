"""What a subscriber sees. `job` is the job's id, and `at` the seconds since it started."""

from typing import Literal

import attrs

from .background import Liveness, Task
from .calls import CallRecord, Deadline, ToolCall
from .decision import Decision
from .outcome import Cause, Outcome, Tokens
from .requests import Request
from .stamped import Stamped

State = Literal["queued", "working", "monitoring", "waiting", "paused", "done"]


# Most events are of this class, and a frozen class without slots is quicker to make.
# `JobBus.publish_text` sets each field by name, so a new one must be added there too.
@attrs.frozen(slots=False)
class Text(Stamped):
    """A piece of what the model says. `parent` is the subagent call that said it, if one did."""

    job: str
    at: float
    text: str
    parent: str | None = None


@attrs.frozen
class Thinking(Stamped):
    job: str
    at: float
    text: str
    parent: str | None = None


@attrs.frozen
class Discarded(Stamped):
    """We abandoned a resume. The job's `Text` and `Thinking` from `since` on no longer count."""

    job: str
    at: float
    since: float
    text: str


@attrs.frozen
class AttemptStarted(Stamped):
    """An agent is given the job. An attempt that uses up no retry hands its number to the next."""

    job: str
    at: float
    number: int
    agent: str | None
    model: str | None


@attrs.frozen
class AttemptEnded(Stamped):
    """`cause` is None if the attempt succeeded."""

    job: str
    at: float
    number: int
    cause: Cause | None


@attrs.frozen
class CallStarted(Stamped):
    job: str
    at: float
    call: ToolCall
    deadline: Deadline


@attrs.frozen
class CallEnded(Stamped):
    job: str
    at: float
    record: CallRecord


@attrs.frozen
class Usage(Stamped):
    """What was spent since the job's last `Usage`. Cost, in US dollars, often comes later."""

    job: str
    at: float
    tokens: Tokens
    cost: float | None


@attrs.frozen
class Billed(Stamped):
    """The agent has said which account pays. One that `is_metered` pays for each token."""

    job: str
    at: float
    account: str
    is_metered: bool


@attrs.frozen
class Allowance(Stamped):
    """The share of a subscription's allowance that is gone, in a `window` such as "7-day"."""

    job: str
    at: float
    window: str
    used: float


@attrs.frozen
class Background(Stamped):
    """The agent's live background tasks have changed."""

    job: str
    at: float
    liveness: Liveness | None
    tasks: tuple[Task, ...]


@attrs.frozen
class Asked(Stamped):
    job: str
    at: float
    request: Request


@attrs.frozen
class Diagnostic(Stamped):
    """Something that we noticed and went past, such as stray output."""

    job: str
    at: float
    message: str
    traceback: str = ""
    """Set if it is about an exception, such as one from a hook. Secrets are masked in both."""


@attrs.frozen
class StateChanged(Stamped):
    """A job is `waiting` for a person or another agent, and `paused` for its provider."""

    job: str
    at: float
    state: State


@attrs.frozen
class Finished(Stamped):
    job: str
    at: float
    outcome: Outcome


@attrs.frozen
class Missed:
    """This subscriber fell behind, and its oldest `count` events were dropped."""

    count: int


JobEvent = (
    Text
    | Thinking
    | Discarded
    | AttemptStarted
    | AttemptEnded
    | CallStarted
    | CallEnded
    | Usage
    | Billed
    | Allowance
    | Background
    | Asked
    | Decision
    | Diagnostic
    | StateChanged
    | Finished
)
Event = JobEvent | Missed
