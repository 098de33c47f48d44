"""What follows a failed attempt: whether the job is tried again, when, and from what."""

from typing import Literal

import attrs

from .outcome import Cause, Outcome

LONGEST_BACKOFF = 600.0
SURROUNDINGS = ("launch", "startup", "login", "provider", "base")
DISPATCHES = 3  # This is how often a team's task may be given to its worker.


@attrs.frozen(kw_only=True)
class History:
    """What a job has been through, up to and including the attempt that has just failed."""

    allowed: int
    """How many attempts the job may spend."""
    spent: int
    """How many it had spent before this one."""
    is_retry: bool
    """Whether any attempt came before this one, spent or not."""
    fruitless_resume: bool
    """Whether this attempt resumed a conversation in a new process, and then made no call."""
    dead_resumes: int
    """How many resumes in a row had died before their first call, before this attempt."""
    keeps_conversation: bool
    """Whether only the agent's own word that the conversation is gone justifies a new one."""
    may_pause: bool
    """Whether the job may wait for a provider that is not taking requests."""
    has_fallback: bool = False
    """Whether there is another agent that could carry the job on."""
    backoff: float
    jitter: float
    """A number from 0 up to 1, which keeps jobs that failed together from returning together."""


@attrs.frozen
class Plan:
    """What to do after a failed attempt."""

    action: Literal["retry", "start_fresh", "pause", "fall_back", "give_up"]
    delay: float = 0.0
    fresh: bool = False
    """Whether the next attempt starts without the agent's own history."""
    dead_resumes: int = 0
    """The count to pass back in the next `History`."""
    spends_attempt: bool = attrs.field()

    @spends_attempt.default
    def _by_action(self) -> bool:
        return self.action in ("retry", "give_up")


def decide(cause: Cause, history: History) -> Plan:
    """Choose what follows an attempt that failed with `cause`."""
    if cause.kind in ("provider", "login") and history.has_fallback:
        return Plan("fall_back")
    if cause.kind == "provider" and history.may_pause:
        return Plan("pause", dead_resumes=history.dead_resumes)

    may_abandon = history.fruitless_resume and not history.keeps_conversation
    is_gone = history.fruitless_resume and cause.kind == "conversation_gone"
    # An agent compacts a full context as it resumes. This one has had that chance.
    is_still_full = may_abandon and history.is_retry and cause.kind == "context"
    if is_gone or is_still_full or (may_abandon and cause.kind == "empty"):
        # A fresh start resumes nothing, so this cannot happen twice in a row. It can be free.
        return Plan("start_fresh", fresh=True)

    spent = history.spent + 1
    # If a request was fine before we ended the process, it is the history that is being refused.
    is_damaged = may_abandon and history.is_retry and cause.kind == "rejected"
    if spent >= history.allowed and cause.retryable and history.has_fallback:
        return Plan("fall_back", spends_attempt=True)
    if spent >= history.allowed or not (cause.retryable or is_damaged):
        return Plan("give_up")
    if cause.kind in ("check", "context"):  # Waiting mends neither.
        return Plan("retry", dead_resumes=history.dead_resumes)

    delay = min(history.backoff * 2.0 ** min(history.spent, 30), LONGEST_BACKOFF)
    delay *= 0.75 + history.jitter / 2
    resume_died = may_abandon and cause.kind in ("crash", "error", "startup")
    dead_resumes = history.dead_resumes + 1 if resume_died else 0
    is_last_chance = resume_died and history.is_retry and spent + 1 == history.allowed
    if is_damaged or dead_resumes >= 2 or is_last_chance:
        return Plan("retry", delay, fresh=True)
    return Plan("retry", delay, dead_resumes=dead_resumes)


def may_have_lost_login_race(outcome: Outcome) -> bool:
    """Whether a batch should run this job once more before it takes the agent for logged out.

    Agents that refresh one token at the same moment can log each other out for an instant.
    """
    return outcome.cause is not None and outcome.cause.kind == "login"


def should_dispatch_again(cause: Cause, dispatches: int) -> bool:
    """Whether a team's task goes back to its worker, after a job for it has failed."""
    return cause.retryable and dispatches < DISPATCHES


def blames_surroundings(outcome: Outcome) -> bool:
    """Whether something round the job was broken, so that its failure says nothing of the job."""
    return outcome.cause is not None and outcome.cause.kind in SURROUNDINGS
