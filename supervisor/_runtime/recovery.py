"""Rungs 3 and 4: after an attempt has failed, whether to try again, and from what."""

from .._core.calls import one_line
from .._core.outcome import Cause
from .job import Job
from .journal import Journal
from .services import Services

LONGEST_BACKOFF = 600.0
_FRESH = " Your earlier conversation could not be resumed, so you start without its history."


class Recovery:
    def __init__(self, services: Services, job: Job, journal: Journal, why: str) -> None:
        self._services, self._job, self._journal = services, job, journal
        self._allowed = job.attempts or services.retry.attempts
        self._begun = bool(why)  # whether any agent has taken this job's prompt
        self._retried = bool(why)
        self._fruitless = 0
        self._why = why
        self._abandoned: str | None = None
        self.fresh = False
        """Whether the next attempt starts without the agent's own history."""
        self.silences = 0
        self.check_report = ""

    @property
    def why(self) -> str:
        """What to tell the next attempt. If nothing, it gets the plain prompt."""
        return (self._why + (_FRESH if self.fresh else "")).strip()

    def to_resume(self, conversation_id: str | None) -> str | None:
        # A server that has made a replacement may have our prompt, though it has not said so.
        replaced = self._job.agent.keeps_conversation and conversation_id != self._abandoned
        return None if self.fresh and not replaced else conversation_id

    def accepted(self) -> None:
        self._begun, self.fresh = True, False

    def nothing_left(self) -> Cause | None:
        if self._journal.spent >= self._allowed:
            return Cause("crash", f"its {self._allowed} attempts were spent before it was resumed")
        return self._journal.over_cap(reached=True)

    def after(self, cause: Cause, *, fruitless_resume: bool) -> float | None:
        """The seconds to wait before the next attempt, or None if there is to be none."""
        journal, retried, self._retried = self._journal, self._retried, True
        said = one_line(self._services.store.secrets.mask(cause.message), 600)
        if cause.kind == "provider" and journal.limits.provider_wait:
            self._explain("Your provider was not taking requests, and it waited.")
            return 0.0

        may_abandon = fruitless_resume and not self._job.agent.keeps_conversation
        gone = fruitless_resume and cause.kind == "conversation_gone"
        if gone or (may_abandon and cause.kind == "empty"):
            self._start_fresh(said)  # which cannot happen twice in a row, so it spends nothing
            return 0.0

        journal.spent += 1
        # A request that was fine before we ended the process is refused for its damaged history.
        poisoned = may_abandon and retried and cause.kind == "rejected"
        if journal.spent >= self._allowed or not (cause.retryable or poisoned):
            return None
        if cause.kind == "check":
            self._explain(self.check_report)
            journal.decide("retry", f"attempt {journal.spent + 1} of {self._allowed}: {said}")
            return 0.0

        self._explain(f"Your last attempt was cut short: {said}.")
        delay = min(self._services.retry.backoff * 2 ** min(journal.spent - 1, 30), LONGEST_BACKOFF)
        delay *= 0.75 + self._services.jitter(journal.id, journal.spent) / 2
        number = f"attempt {journal.spent + 1} of {self._allowed}"
        journal.decide("retry", f"{number} in {delay:.1f} s: {said}")
        suspect = may_abandon and cause.kind in ("crash", "error", "startup")
        self._fruitless = self._fruitless + 1 if suspect else 0
        last_chance = suspect and retried and journal.spent + 1 == self._allowed
        if poisoned or self._fruitless >= 2 or last_chance:
            self._start_fresh(said)
        return float(delay)

    def _explain(self, why: str) -> None:
        if self._begun:
            self._why = why

    def _start_fresh(self, reason: str) -> None:
        self.fresh, self._fruitless, self._abandoned = True, 0, self._journal.conversation_id
        self._journal.discard_attempt()
        self._journal.decide("start_fresh", f"resuming did not work: {reason}")
