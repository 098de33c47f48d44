"""What each check does without a job's work, and the halt when that is all that jobs run into."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable

import attrs
import trio

from ..._core.suite_counts import SuiteCounts

SAME_AS_BASE = 3  # After so many tasks in a row, the base is taken to be broken.
_REMEMBERED = 1_000


@attrs.frozen
class CheckRun:
    counts: SuiteCounts | None
    fault: Counter[str] | None
    """How it failed, or None if it passed."""


class RedStreak:
    """The jobs in a row that fail just as their base does.

    The task may be to mend that, so one of them carries on while the rest wait. Once one has spent
    its attempts in vain, and several stand the same, none gets another.
    """

    def __init__(self) -> None:
        self.is_hopeless: bool = False
        self.tasks: set[str] = set()
        self._has_given_up = False
        self._carrier: object = None
        self._changed = trio.lowlevel.ParkingLot()

    async def join(self, job: object, task: str, *, is_last_attempt: bool) -> None:
        """Return when this job may go on, or when it `is_hopeless`."""
        self.tasks.add(task)
        self._has_given_up |= is_last_attempt
        if self._has_given_up and len(self.tasks) >= SAME_AS_BASE:
            self.is_hopeless = True
            self._changed.unpark_all()
        while not (self.is_hopeless or is_last_attempt or self._carrier is job):
            if self._carrier is None:
                self._carrier = job
            else:
                await self._changed.park()

    def leave(self, job: object) -> None:
        if self._carrier is job:
            self._carrier = None
            self._changed.unpark_all()

    def end(self) -> None:
        """A job has passed, or has failed in a way of its own."""
        self.tasks.clear()
        self._has_given_up = False


@attrs.define(eq=False)
class Baseline:
    """One check on one tree."""

    run: CheckRun | None = None
    """This stays None if the check cannot be run there."""
    is_tried: bool = False
    lock: trio.Lock = attrs.Factory(trio.Lock)
    streak: RedStreak = attrs.Factory(RedStreak)


class Baselines:
    """`Services` owns it. A red base may be mended from outside, so none of this is stored."""

    def __init__(self) -> None:
        self.queues: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        """By repository, the checks that wait for their turn, in order."""
        self._known = OrderedDict[Hashable, Baseline]()

    def of(self, *key: Hashable) -> Baseline:
        baseline = self._known.setdefault(key, Baseline())
        self._known.move_to_end(key)
        if len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)
        return baseline
