"""How a job ended."""

from typing import Literal

import attrs

from .decision import Decision
from .result import Result

Status = Literal[
    "succeeded",
    "failed",
    "blocked",  # it is held for a person, or its agent stopped after a denied call
    "cancelled",  # someone cancelled this job
    "interrupted",  # the supervisor was shut down; the checkpoint is kept
    "skipped",  # a job that this one comes after did not succeed
    "pending",  # its batch halted first
]

CauseKind = Literal[
    "crash",  # the process ended in mid-turn
    "hang",  # rungs 1 and 2 did not free it
    "startup",
    "empty",  # a turn with no answer
    "check",
    "error",  # unclassified
    "provider",  # overloaded, or out of quota
    "conversation_gone",
    "context",  # the conversation no longer fits the model
    "launch",  # no such program, directory or image
    "login",
    "rejected",  # the provider or the agent refused the request itself
    "denied",
    "held",  # its success is in doubt, and a person has to accept it
    "base",  # its check fails just as it does without its work, and so do those of other jobs
    "gave_up",  # a team's worker said that its task cannot be done
    "total",
    "cap",
    "loop",
    "cancelled",
    "turned_down",  # a person has rejected its result
    "dependency",
]

_FINAL = (
    "launch", "login", "rejected", "denied", "held", "base", "gave_up", "total", "cap", "loop",
    "turned_down", "dependency",
)  # fmt: skip


@attrs.frozen
class Cause:
    """Why a job, or one attempt at it, did not succeed."""

    kind: CauseKind
    message: str
    retryable: bool = attrs.field()
    """Whether running the same job again could help."""
    resets_at: float | None = None
    """When a provider says that it will take requests again, in seconds since the epoch."""

    @retryable.default
    def _by_kind(self) -> bool:
        return self.kind not in _FINAL


@attrs.frozen
class Tokens:
    input: int = 0
    output: int = 0
    cached: int = 0
    """Input that was read from the provider's cache. It is not counted in `input`."""

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input, self.output + other.output, self.cached + other.cached
        )

    @property
    def total(self) -> int:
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
    tool_timeouts: int = 0
    tokens: Tokens = Tokens()
    cost: float | None = None
    """The part that has been priced, in US dollars."""
    unpriced: bool = False
    """Whether some work has no price, as when an agent is killed before it gives one."""


@attrs.frozen
class Outcome:
    id: str
    status: Status
    text: str = ""
    """The agent's answer or, if it gave none, what it had said so far."""
    attempts: int = 0
    calls: int = 0
    stops: tuple[Decision, ...] = ()
    """Each time that we stopped a call, a turn or a process."""
    tool_timeouts: int = 0
    """How many calls ran into the agent's own timeout."""
    tokens: Tokens = Tokens()
    cost: float | None = None
    """In US dollars, or None if any part of it is unknown."""
    exit_code: int | None = None
    signal: int | None = None
    cause: Cause | None = None
    ended_background: tuple[str, ...] = ()
    """Background work that still ran when the job ended."""
    conversation_id: str | None = None
    """The agent's own id for the conversation, to pass as `Job(resume=...)`."""
    elapsed: float = 0.0
    agent: str | None = None
    """The name of the agent that had the job last."""
    model: str | None = None
    """The model that was asked for, if one was."""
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
