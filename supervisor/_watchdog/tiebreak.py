"""Ask the user's tiebreaker about a call. One that fails or dawdles counts as none."""

import attrs
import trio

from .._core.secrets import Secrets
from .._core.text import one_line
from .._core.tiebreak import Overdue, Tiebreaker, Verdict
from .containing import containing
from .logs import log_failure
from .timer import Timer

SECONDS = 30.0
AT_ONCE = 8


class BoundedTiebreaker:
    """One tiebreaker, shared by all the calls of a supervisor or a watchdog."""

    def __init__(self, tiebreaker: Tiebreaker, timer: Timer, secrets: Secrets) -> None:
        self._tiebreaker = tiebreaker
        self._timer = timer
        self._secrets = secrets
        self._limiter = trio.CapacityLimiter(AT_ONCE)

    async def ask(self, overdue: Overdue) -> Verdict | str:
        """Return the verdict, or a phrase that says why there is none."""
        mask = self._secrets.mask
        overdue = attrs.evolve(
            overdue,
            tool=mask(overdue.tool),
            input=self._secrets.mask_data(overdue.input),
            deadline=attrs.evolve(overdue.deadline, key=mask(overdue.deadline.key)),
            job=mask(overdue.job),
        )
        why_not = f"did not answer in {SECONDS:g} s"

        def failed(error: BaseException) -> None:
            nonlocal why_not
            log_failure(self._secrets, overdue.job, "the tiebreaker failed", error)
            why_not = one_line(mask(f"failed with {type(error).__name__}: {error}"), 200)

        with self._timer.move_on_after(SECONDS), containing(failed):
            async with self._limiter:
                verdict = await self._tiebreaker(overdue)
            if not isinstance(verdict, Verdict):
                return "gave no verdict"
            return attrs.evolve(verdict, reason=one_line(mask(verdict.reason), 500))
        return why_not
