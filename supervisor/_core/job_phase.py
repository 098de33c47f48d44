"""The phases of a job, as one pure table.

    queued > preparing > attempt (<> paused) > saving > checking > done

A job can be stopped in any phase, and is then queued again. It must not redo what it had paid for,
so beside its phase it carries the phase in which its work goes on. That is `ATTEMPT` until the
agent has answered, follows the job through `SAVING` and `CHECKING`, and falls back to `ATTEMPT`
only when the answer has been judged or its files are lost. Preparing leads to that phase.
"""

from enum import Enum, StrEnum, auto

import attrs


class JobPhase(StrEnum):
    """Where a job is on its way. It is stored, so that a job goes on from there after a kill."""

    QUEUED = auto()
    """It waits for the jobs that it comes after, or for a free slot."""
    PREPARING = auto()
    """Its worktree is being made or taken up, and what an earlier process left is being ended."""
    ATTEMPT = auto()
    """An agent has it, or is about to be given it again."""
    PAUSED = auto()
    """It waits for its provider."""
    SAVING = auto()
    """The agent has answered, and its files are being saved as the result."""
    CHECKING = auto()
    """Its result is being judged."""
    DONE = auto()
    """It has its outcome."""


class JobTrigger(Enum):
    ADMITTED = auto()
    FILES_LOST = auto()
    """Its worktree had to be made anew, so an answer that it had no longer counts."""
    PREPARED = auto()
    PROVIDER_OUT = auto()
    PROVIDER_BACK = auto()
    ANSWERED = auto()
    SAVED = auto()
    CHECK_FAILED = auto()
    SUCCEEDED = auto()
    ENDED = auto()
    """It has an outcome that is no success. It may be resumed."""


@attrs.frozen
class JobState:
    """Where a job is. One that is started or resumed begins as `JobState(goes_on_in=...)`."""

    phase: JobPhase = JobPhase.QUEUED
    goes_on_in: JobPhase = JobPhase.ATTEMPT
    """The phase in which it would go on if it were stopped now."""


_P = JobPhase
_T = JobTrigger
# Each entry has the next phase and the next `goes_on_in`. None stands for the present `goes_on_in`.
_TABLE: dict[tuple[JobPhase, JobTrigger], tuple[JobPhase | None, JobPhase | None]] = {
    (_P.QUEUED, _T.ADMITTED): (_P.PREPARING, None),
    (_P.PREPARING, _T.FILES_LOST): (_P.PREPARING, _P.ATTEMPT),
    (_P.PREPARING, _T.PREPARED): (None, None),
    (_P.ATTEMPT, _T.PROVIDER_OUT): (_P.PAUSED, None),
    (_P.PAUSED, _T.PROVIDER_BACK): (_P.ATTEMPT, None),
    (_P.ATTEMPT, _T.ANSWERED): (_P.SAVING, _P.SAVING),
    (_P.SAVING, _T.SAVED): (_P.CHECKING, _P.CHECKING),
    (_P.CHECKING, _T.CHECK_FAILED): (_P.ATTEMPT, _P.ATTEMPT),
    (_P.CHECKING, _T.SUCCEEDED): (_P.DONE, _P.ATTEMPT),
    **{(phase, _T.ENDED): (_P.DONE, None) for phase in JobPhase if phase is not _P.DONE},
}


def advance(state: JobState, trigger: JobTrigger) -> JobState:
    """Return the next state. A trigger that cannot happen in this phase raises `ValueError`."""
    try:
        phase, goes_on_in = _TABLE[state.phase, trigger]
    except KeyError:
        raise ValueError(f"{trigger.name} cannot happen to a job that is {state.phase}") from None
    return JobState(phase or state.goes_on_in, goes_on_in or state.goes_on_in)
