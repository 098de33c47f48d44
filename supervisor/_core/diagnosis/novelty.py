"""Tell output that says something new from output that only shows that a program is alive."""

import re

TAIL = 8192  # This many characters at the end of an output are read at each look.
_MOST_REMEMBERED = 4096

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*\x07?|.)")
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


def gist(line: str) -> tuple[str, ...]:
    """Return what is left of a line without its times, counters, spinners and escape codes.

    A count toward a stated total stays, since it says that the end is getting nearer.
    """
    line = _ESCAPES.sub("", line)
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
        self._seen: dict[int, None] = {}

    def is_new(self, tail: str) -> bool:
        """Whether the end of some output holds a line that says something we have not seen."""
        lines = re.split(r"[\r\n]+", tail[-TAIL:])
        if len(tail) >= TAIL and len(lines) > 2:
            del lines[0]  # It has been cut at a place that differs from look to look.
        marks = {hash(said): None for said in map(gist, set(lines)) if said}
        is_new = not marks.keys() <= self._seen.keys()
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        self._seen |= marks
        return is_new
