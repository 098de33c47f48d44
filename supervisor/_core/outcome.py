"""How a job ended."""

from typing import Literal

import attrs

from .decision import Decision
from .result import Result

Status = Literal[
    "succeeded", "failed", "blocked", "cancelled", "interrupted", "skipped", "pending"
]  # fmt: skip
"""How a job ended.

- ``succeeded``: The agent answered, and the check passed if there is one.
- ``failed``: It did not succeed, for the reason in its `Cause`.
- ``blocked``: It is held for a person, or a call in its last turn was denied and no later one
  succeeded.
- ``cancelled``: Someone cancelled this job.
- ``interrupted``: Its supervisor was shut down or killed, or a shared cap was passed. It can be
  resumed.
- ``skipped``: A job that it comes after did not succeed.
- ``pending``: Its batch ended before it began.
"""

CauseKind = Literal[
    "crash", "hang", "startup", "empty", "check", "error", "provider", "conversation_gone",
    "context", "launch", "login", "rejected", "denied", "held", "base", "gave_up", "total", "cap",
    "loop", "cancelled", "turned_down", "dependency",
]  # fmt: skip
"""Why an attempt failed, which decides what follows. These are tried again:

- ``crash``: The process ended in mid-turn.
- ``hang``: Neither a stop nor an interrupt freed it, or there were too many stops.
- ``startup``: It exited or timed out before it took the prompt.
- ``empty``: The turn ended with no answer, after failures or on a resume, or an ACP agent did
  nothing.
- ``check``: The check failed. Its output goes back to the agent.
- ``error``: Anything else.
- ``provider``: The model's provider is overloaded, unreachable or out of quota. The job is paused,
  and uses up no attempt.
- ``conversation_gone``: There is nothing to resume, so a new conversation starts.
- ``context``: The conversation no longer fits the model.

These end the job:

- ``launch``: There is no such program, model, directory or image, or the check cannot start.
- ``login``: The agent is not logged in, or its account has no credit.
- ``rejected``: The request itself was refused, by the provider or by one of your hooks.
- ``denied``: A call was denied, and no later one succeeded. The job is ``blocked``.
- ``held``: Its success is in doubt, and it is ``blocked`` until a person accepts it.
- ``base``: Its check fails just as it does without its work, and so do those of other jobs.
- ``gave_up``: A team's worker said that its task cannot be done.
- ``total``: It ran out of time.
- ``cap``: It reached a cap on cost, tokens or calls.
- ``loop``: It kept repeating the same calls.
- ``cancelled``: It was cancelled or interrupted.
- ``turned_down``: A person has rejected its result.
- ``dependency``: A job that it comes after did not succeed.
"""

_FINAL = (
    "launch", "login", "rejected", "denied", "held", "base", "gave_up", "total", "cap", "loop",
    "turned_down", "dependency",
)  # fmt: skip


@attrs.frozen
class Cause:
    """Why a job, or one attempt at it, did not succeed."""

    kind: CauseKind
    """The class of the failure."""
    message: str
    """One line for a person, with secrets masked."""
    retryable: bool = attrs.field()
    """Whether running the same job again could help."""
    resets_at: float | None = None
    """When a provider says that it will take requests again, in seconds since the epoch."""

    @retryable.default
    def _by_kind(self) -> bool:
        return self.kind not in _FINAL


@attrs.frozen
class Tokens:
    """What a model has read and written. Two can be added with ``+``."""

    input: int = 0
    """Input that was not read from a cache."""
    output: int = 0
    """Output, with any thinking."""
    cached: int = 0
    """Input that was read from the provider's cache. It is not counted in `input`."""

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input, self.output + other.output, self.cached + other.cached
        )

    @property
    def total(self) -> int:
        """The sum of the three, which is what a cap on tokens counts."""
        return self.input + self.output + self.cached


def gained(total: Tokens, counted: Tokens) -> Tokens:
    """What a running total has gained since it stood at `counted`."""
    return Tokens(
        max(0, total.input - counted.input),
        max(0, total.output - counted.output),
        max(0, total.cached - counted.cached),
    )


@attrs.define
class Tally:
    """What a job has used, over its attempts and its subagents."""

    calls: int = 0
    """How many tool calls it has made."""
    tool_timeouts: int = 0
    """How many of those ran into the agent's own timeout."""
    tokens: Tokens = Tokens()
    """What its models have read and written."""
    cost: float | None = None
    """The part that has been priced, in US dollars."""
    unpriced: bool = False
    """Whether some work has no price, as when an agent is killed before it gives one."""


@attrs.frozen
class Outcome:
    """How a job ended. Every job that is started gets exactly one, once its processes are gone.

    An outcome from a `Run` is your own data, so secrets in its text are not masked. One that is
    read from the store has them masked.
    """

    id: str
    """The job's id."""
    status: Status
    """Only ``succeeded`` means that the work is done."""
    text: str = ""
    """The agent's answer or, if it gave none, what it had said so far."""
    attempts: int = 0
    """The number of its last attempt, or 0 if no agent had it."""
    calls: int = 0
    """How many tool calls it made, with those of its subagents."""
    stops: tuple[Decision, ...] = ()
    """Each time that we stopped a call, a turn or a process."""
    tool_timeouts: int = 0
    """How many calls ran into the agent's own timeout."""
    tokens: Tokens = Tokens()
    """What its models read and wrote, over all its attempts."""
    cost: float | None = None
    """In US dollars, or None if any part of it is unknown."""
    exit_code: int | None = None
    """The exit code of the agent's last process, if that has exited."""
    signal: int | None = None
    """The signal that ended that process, if one did."""
    cause: Cause | None = None
    """Why it did not succeed, or None if it did."""
    ended_background: tuple[str, ...] = ()
    """Background work that still ran when the job ended."""
    conversation_id: str | None = None
    """The agent's own id for the conversation, to pass as `Job.resume`."""
    elapsed: float = 0.0
    """The seconds that counted against `Limits.total`."""
    agent: str | None = None
    """The name of the agent that had the job last."""
    model: str | None = None
    """The model that the agent last said it was using or, if it named none, the one that was asked
    for.
    """
    known_cost: float = 0.0
    """The part of the cost that has a price. Where `cost` is None, it is at least this."""
    check_output: str = ""
    """The end of what the job's check printed, the last time that it ran."""
    refusals: tuple[str, ...] = ()
    """The calls that were denied, and the questions that nobody answered."""
    result: Result | None = None
    """The job's work, if it ran in a worktree."""
    trial_of: str | None = None
    """The task, if the job was one of several tries at it."""
