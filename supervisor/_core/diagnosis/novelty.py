"""Tell output that says something new from output that only shows that a program is alive."""

import re
from collections.abc import Iterable
from typing import Literal

from ..text import uncoloured

TAIL = 8192  # This many characters at the end of an output are read at each look.
_MOST_REMEMBERED = 4096

_TOWARD_A_TOTAL = re.compile(
    r"(?<![\d/.:])(\d{1,12}) ?(?:/|of|out of) ?(\d{1,12})(?![\d/])|(?<![\d.])(\d{1,3})(?:\.\d+)? ?%"
)
_CALENDAR = re.compile(
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[AP]M)\b"
)
# A run of hexadecimal digits with a digit in it is a number, a hash, an address or an id.
_NUMBERS = re.compile(r"(?<![^\W_])(?=[a-f]{0,64}\d)[0-9a-f]{4,}(?![^\W_])|\d+", re.IGNORECASE)
_WORDS = re.compile(r"[^\W\d_]+")
# A duration changes its unit as it grows.
_UNITS = {"ns", "us", "µs", "ms", "s", "m", "h"}
_TIMES = re.compile(
    r"""
      (?<![\d.]) \d{1,12}(?:[.,]\d+)? \ ? (?:[nuµm]?s|sec|secs|seconds?|min|minutes?|m|h) (?![a-z])
    | \d{1,2}:\d\d:\d\d(?:[.,]\d+)?
    | \b (?:attempt|try|retry|run|pid) [\ :=\#]* \d+
    | \b 0x[0-9a-f]+
    | \b 1\d{9}(?:\.?\d+)? \b
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Test runners print one of these marks for each test, perhaps after the name of its file.
_ROW_OF_MARKS = re.compile(r"(?:\S+\.\w+ )?[.·][.·FEsSxX*]*")
_COUNT = re.compile(r"(?<![\w.:/-])\d+(?:[.,]\d+)*(?![\w:/-])")
_OF_WAITING = re.compile(
    r"wait|\btr[iy]|retr[iy]|attempt|fail|error|refus|poll|still|pending|health|beat|ready|tick",
    re.IGNORECASE,
)

Change = Literal[
    "news",
    "marks",  # A row of dots has grown.
    "numbers",  # Only a count has changed, in a line that does not speak of waiting or failing.
    "nothing",
]


def gist(line: str) -> tuple[str, ...]:
    """Return what is left of a line without its times, counters, spinners and escape codes.

    A count toward a stated total stays, since it says that the end is getting nearer.
    """
    line = uncoloured(line)
    counts = [
        percent or f"{done}/{total}"
        for done, total, percent in _TOWARD_A_TOTAL.findall(line)
        if percent or int(done) <= int(total)
    ]
    words = _WORDS.findall(_NUMBERS.sub(" ", _CALENDAR.sub(" ", line)))
    return (*counts, *(word for word in words if word not in _UNITS))


def without_times(result: str) -> str:
    """Return a call's result without its durations, clock times and counts of tries.

    Other numbers stay: "3 failed" after "4 failed" is progress, and a loop ends the whole job.
    """
    return _TIMES.sub("#", result)


class Novelty:
    """Remembers what one call has said."""

    def __init__(self) -> None:
        self._gists = _Seen()
        self._counts = _Seen()
        self._marks = _Seen()

    def judge(self, tail: str) -> Change:
        """Say how the end of some output differs from all that we have seen."""
        lines = re.split(r"[\r\n]+", tail[-TAIL:])
        if len(tail) >= TAIL and len(lines) > 2:
            del lines[0]  # It has been cut at a place that differs from look to look.
        bare = {uncoloured(line).strip() for line in lines}
        is_new = self._gists.add(filter(None, map(gist, bare)))
        has_marks = self._marks.add(line for line in bare if _ROW_OF_MARKS.fullmatch(line))
        counts_on = self._counts.add(
            tuple(_COUNT.findall(without_times(line))) + gist(line)
            for line in bare
            if not _OF_WAITING.search(line) and _COUNT.search(without_times(line))
        )
        if is_new:
            return "news"
        if has_marks:
            return "marks"
        return "numbers" if counts_on else "nothing"


class _Seen:
    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def add(self, items: Iterable[object]) -> bool:
        """Return whether any of the items is new."""
        hashes = set(map(hash, items))
        is_new = not hashes <= self._hashes
        if len(self._hashes) > _MOST_REMEMBERED:
            self._hashes.clear()
        self._hashes |= hashes
        return is_new
