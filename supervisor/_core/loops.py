"""Tell a model that is stuck in a loop from one that polls."""

import math
import re
from typing import Literal

from .calls import CallRecord
from .deadlines.shape import visible_wait
from .diagnosis.novelty import without_times

WARN_AT = 10
STOP_AT = 25
FAST = 30.0  # Repeats that begin further apart than this many seconds are polling.
PATIENT_SLEEP = 5.0  # A sleep of this many seconds makes a poll, even of calls that fail.
_CYCLE = 3  # A B C A B C is a loop too.
_COMPARED = 20_000  # Only this many characters at each end of a result are compared.
_SLEEP = re.compile(r"\bsleep[ (]")


class LoopDetector:
    """Follows the calls of one job in one agent."""

    def __init__(self) -> None:
        # For each of the last few distinct calls, this holds its repeats and when it last began.
        self._recent: dict[int, tuple[int, float]] = {}
        self._given: tuple[int, ...] = ()
        self._last_failed = False

    def observe(self, record: CallRecord) -> Literal["warn", "stop"] | None:
        call = record.call
        if not record.finished or not (call.input or call.command):
            return None
        if self._is_polling(record):
            self._recent.clear()
            return None

        result = record.result
        if len(result) > 2 * _COMPARED:
            result = result[:_COMPARED] + result[-_COMPARED:]
        given = hash((call.parent, call.tool, call.command or repr(call.input)))
        # Taking the times out is slow, and matters only for a call that we have just seen.
        mark = hash((given, without_times(result) if given in self._given else result))
        self._given = (*self._given[1 - _CYCLE :], given)

        repeats, last = self._recent.pop(mark, (0, record.start))
        if not repeats:
            # Something new happened, so the calls round it are not going in circles.
            latest = list(self._recent.items())[1 - _CYCLE :]
            self._recent = {other: (1, at) for other, (_, at) in latest}
        repeats = repeats + 1 if record.start - last < FAST else 1
        self._recent[mark] = repeats, record.start
        if repeats == STOP_AT:
            return "stop"
        leads = all(n < WARN_AT for other, (n, _) in self._recent.items() if other != mark)
        return "warn" if repeats == WARN_AT and leads else None

    def _is_polling(self, record: CallRecord) -> bool:
        """A poll sleeps, in a call of its own or not, and its calls succeed or it sleeps long."""
        follows_failure = self._last_failed
        self._last_failed = record.status != "ok"
        command = record.call.command or ""
        if not (record.call.tool == "sleep" or ("sleep" in command and _SLEEP.search(command))):
            return False
        # Many checks say "not yet" by failing, as `curl -f`, `grep -q` and `gh pr checks` do.
        if min(visible_wait(command) or math.inf, record.duration) >= PATIENT_SLEEP:
            return True
        return record.status == "ok" and not follows_failure
