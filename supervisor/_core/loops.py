"""Tell a model that is stuck in a loop from one that polls."""

from typing import Literal

from .calls import CallRecord

WARN_AT = 10
STOP_AT = 25
FAST = 30.0  # seconds from one repeat's start to the next; anything slower is polling
_CYCLE = 3  # A B C A B C is a loop too


class LoopDetector:
    def __init__(self) -> None:
        # For each of the last few distinct calls: its repeats, and when it last began.
        self._recent: dict[int, tuple[int, float]] = {}

    def observe(self, record: CallRecord) -> Literal["warn", "stop"] | None:
        call = record.call
        mark = hash((call.parent, call.tool, call.command or repr(call.input), record.result))
        repeats, last = self._recent.pop(mark, (0, record.start))
        if not repeats:
            # Something new happened, so the calls round it are not going in circles.
            self._recent = {m: (1, at) for m, (_, at) in list(self._recent.items())[1 - _CYCLE :]}
        repeats = repeats + 1 if record.start - last < FAST else 1
        self._recent[mark] = repeats, record.start
        if repeats == STOP_AT:
            return "stop"
        leads = all(n < WARN_AT for m, (n, _) in self._recent.items() if m != mark)
        return "warn" if repeats == WARN_AT and leads else None
