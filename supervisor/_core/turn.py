"""What a model has answered, and what has gone wrong on its way there."""

from collections import deque

from .calls import CallRecord
from .loops import LoopDetector
from .outcome import Cause
from .secrets import Secrets
from .text import one_line


class TurnLog:
    """Follows the turns that one job gets from one live agent, which owns it."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._mishaps: deque[str] = deque(maxlen=5)
        self.answer: str = ""
        self.denied: CallRecord | None = None
        """The last call that was denied, unless a later one has succeeded."""
        self.questions: set[str] = set()
        """The calls that only asked a person something. To get no answer is no denial."""
        self.stops = 0
        self.loops: LoopDetector = LoopDetector()

    def begin_turn(self) -> None:
        self.denied = None
        self._mishaps.clear()

    def note_mishap(self, description: str) -> None:
        """Remember something that would explain a turn which ends without a word."""
        self._mishaps.append(description)

    def note_call(self, record: CallRecord) -> None:
        if record.status == "ok":
            self.denied = None
            return
        if record.status == "denied" and record.call.id not in self.questions:
            self.denied = record
        if record.status != "cut_off":
            result = one_line(self._secrets.mask(record.result[:10_000]), 200)
            self.note_mishap(f"{record.call} ({record.status}) {result}".strip())

    def end_turn(self, text: str, failure: Cause | None) -> Cause | None:
        """Take the turn's answer, and return why the turn failed, if it did."""
        if failure is None and not text and self._mishaps and not self.denied:
            mishaps = "; ".join(self._mishaps)
            failure = Cause("empty", f"the turn ended with no answer, after: {mishaps}")
        if failure:
            self.answer = ""
        elif text:
            self.answer = text
        return failure
