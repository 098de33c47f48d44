"""Notice when one job after another cannot start, or cannot start its check, for one reason."""

from .._core.outcome import Outcome

SAME_FAILURES = 3


class FailureStreak:
    """Counts the jobs in a row whose launch has failed in the same way."""

    def __init__(self) -> None:
        self._last: set[str] = set()
        self._times = 0

    def add(self, outcome: Outcome) -> str | None:
        """Take the next outcome, and return the reason to halt, if there now is one."""
        cause = outcome.cause
        if cause is None or cause.kind not in ("launch", "startup"):
            self._last = set()
            return None
        # One fault reads differently for each job when the message names the job's worktree.
        forms = {cause.message}
        if outcome.result:
            forms.add(cause.message.replace(outcome.result.path, ""))
        self._times = self._times + 1 if forms & self._last else 1
        self._last = forms
        if self._times < SAME_FAILURES:
            return None
        what = "could not be checked" if "the check" in cause.message[:30] else "could not start"
        return f"{self._times} jobs in a row {what}: {cause.message}"
