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
"""What a job is doing.

- ``queued``: It waits for a slot, or for the jobs that it comes after.
- ``working``: An agent has it, or its worktree or its check is being seen to.
- ``monitoring``: Its agent has answered, and background work holds it open.
- ``waiting``: It waits for the answer of a person or another agent.
- ``paused``: It waits for its provider.
- ``done``: It has its outcome.
"""


# Most events are of this class, and a frozen class without slots is quicker to make.
# `JobBus.publish_text` sets each field by name, so a new one must be added there too.
@attrs.frozen(slots=False)
class Text(Stamped):
    """A piece of what the model says."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    text: str
    """The piece, which may end in mid-word."""
    parent: str | None = None
    """The id of the subagent's call, if a subagent said it."""


@attrs.frozen
class Thinking(Stamped):
    """A piece of what the model thinks."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    text: str
    """The piece, which may end in mid-word."""
    parent: str | None = None
    """The id of the subagent's call, if a subagent thought it."""


@attrs.frozen
class Discarded(Stamped):
    """We abandoned a resumed conversation, so its `Text` and `Thinking` no longer count."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    since: float
    """The `at` from which they do not."""
    text: str
    """The text that is taken back."""


@attrs.frozen
class AttemptStarted(Stamped):
    """An agent is given the job. An attempt that uses up no retry hands its number to the next."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    number: int
    """The attempt's number, from 1."""
    agent: str | None
    """The agent's name."""
    model: str | None
    """The model that it was asked to use, if any."""


@attrs.frozen
class AttemptEnded(Stamped):
    """An attempt is over."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    number: int
    """The attempt's number."""
    cause: Cause | None
    """Why it failed, or None if it succeeded."""


@attrs.frozen
class CallStarted(Stamped):
    """A tool call has begun to run."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    call: ToolCall
    """The call."""
    deadline: Deadline
    """When it will be overdue."""


@attrs.frozen
class CallEnded(Stamped):
    """A tool call is over."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    record: CallRecord
    """The call, and how it ended."""


@attrs.frozen
class Usage(Stamped):
    """What was spent since the job's last `Usage`."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    tokens: Tokens
    """The new tokens."""
    cost: float | None
    """In US dollars. It often comes in a later event than its tokens."""


@attrs.frozen
class Billed(Stamped):
    """The agent has said which account pays."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    account: str
    """Who pays, such as "an API key"."""
    is_metered: bool
    """Whether that account pays for each token."""


@attrs.frozen
class Allowance(Stamped):
    """The agent has said how much of a subscription's allowance is gone."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    window: str
    """The period, such as "7-day"."""
    used: float
    """The share that is gone, from 0 to 1."""


@attrs.frozen
class Background(Stamped):
    """The agent's live background tasks have changed."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    liveness: Liveness | None
    """``"working"`` while a subagent runs, ``"monitoring"`` while only other tasks do, and else
    None.
    """
    tasks: tuple[Task, ...]
    """The tasks that are live now."""


@attrs.frozen
class Asked(Stamped):
    """A request waits for a person or another agent."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    request: Request
    """What is asked."""


@attrs.frozen
class Diagnostic(Stamped):
    """Something that we noticed and went past, such as stray output."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    message: str
    """One line about it."""
    traceback: str = ""
    """Set if it is about an exception, such as one from a hook. Secrets are masked in both."""


@attrs.frozen
class StateChanged(Stamped):
    """The job's state has changed."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    state: State
    """Its new state."""


@attrs.frozen
class Finished(Stamped):
    """The job has ended. This is its last event."""

    job: str
    """The job's id."""
    at: float
    """The seconds since the job began."""
    outcome: Outcome
    """How it ended."""


@attrs.frozen
class Missed:
    """This subscriber has lost events, as by falling 10,000 behind. It has no other field."""

    count: int
    """How many were dropped, the oldest first."""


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
"""Any event. Later releases may add classes, so ignore those that you do not know.

Events are your own data, so secrets are not masked in them.
"""
