"""Read how many tests ran, and how many were skipped, from what a check prints.

Each line that a rule in `_RULES` matches adds to one total, so several runs, crates or modules
sum up. A red run is compared with the green run that mends it, so it must never count too many:
where a runner reports a broken hook or file as one more failed test, a rule takes that one off.
"""

import re
from collections import Counter
from collections.abc import Callable

import attrs


@attrs.frozen
class SuiteCounts:
    ran: int
    """Tests that passed or failed. A red run may count too few, but not too many."""
    skipped: int
    """Tests that are marked as skipped, ignored, pending, to do, or expected to fail."""
    is_whole: bool = True
    """False if the run may have been cut short, so that `skipped` may be too low."""
    unit: str = "test"
    """What was counted: "package" for `go test` without -v. Compare only counts of one unit."""

    def __add__(self, other: "SuiteCounts") -> "SuiteCounts":
        is_whole = self.is_whole and other.is_whole
        return SuiteCounts(self.ran + other.ran, self.skipped + other.skipped, is_whole)


_NONE, _RAN, _SKIPPED = SuiteCounts(0, 0), SuiteCounts(1, 0), SuiteCounts(0, 1)
_CUT_SHORT = SuiteCounts(0, 0, is_whole=False)
_NOT_A_TEST = SuiteCounts(-1, 0, is_whole=False)

# A rule adds either fixed counts, or those that it makes from the line's numbers by their labels.
_Reading = SuiteCounts | Callable[[Counter[str]], SuiteCounts]
_RULES: list[tuple[str, str, _Reading]] = [
    ("pytest start", r"=+ test session starts =+$|[.,\-usxXFER]+ +\[ *\d+%\]$", _NONE),
    ("pytest quote", r"-+ Captured \w+ \w+ -+$", _NONE),
    ("pytest end", r"(?:=+ )?(?:no tests ran|\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed"
        r"|warning|error)[\w ,]*) in \d+\.\d\d(?:s| seconds)(?: \([\d:]+\))?(?: =+)?$",
        lambda n: SuiteCounts(n["passed"] + n["failed"], n["skipped"] + n["xfailed"] + n["xpassed"])),
    ("pytest", r"_+ ERROR at setup of ", _RAN),
    ("pytest", r"_+ ERROR collecting |!+ (?:Interrupted|stopping after|xdist|_pytest|Keyb)", _CUT_SHORT),
    ("pytest", r"SUBFAIL(?:ED)?[\[( ]", SuiteCounts(-1, 0)),
    ("unittest", r"Ran \d+ tests? in \d+\.\d+s$", lambda n: SuiteCounts(n["test"] + n["tests"], 0)),
    ("unittest note", r"OK \(.*=\d+\)$",
        lambda n: SuiteCounts(-n["skipped"] - n["expected"], n["skipped"] + n["expected"])),
    ("unittest note", r"FAILED \(.*=\d+\)$",
        lambda n: SuiteCounts(-n["skipped"] - n["expected"], n["skipped"] + n["expected"], False)),
    ("unittest note", r"ERROR: \S+ \(unittest\.loader\._FailedTest", _NOT_A_TEST),
    ("jest", r"Tests: +(?:\d+ \w+, )*\d+ total$",
        lambda n: SuiteCounts(n["passed"] + n["failed"], n["skipped"] + n["todo"])),
    ("jest note", r" *● Test suite failed to run$|Test Suites: \d+ failed.* of \d+ total$", _CUT_SHORT),
    ("vitest", r" +Tests  (?:no tests|\d+ [\w |]+ \(\d+\))$",
        lambda n: SuiteCounts(n["passed"] + n["failed"], n["skipped"] + n["todo"] + n["expected"],
                              not n["failed"])),
    ("vitest note", r" *Test Files  \d+ failed", _CUT_SHORT),
    ("mocha", r" +\d+ passing \(\d+m?[smh]\)$", lambda n: SuiteCounts(n["passing"], 0)),
    ("mocha note", r" +\d+ (?:pending|failing)$",
        lambda n: SuiteCounts(n["failing"], n["pending"], not n["failing"])),
    ("mocha note", r' +(?:\d+\) )?"(?:before|after) (?:each|all)" hook.*:$', _NOT_A_TEST),
    ("node", r"[#\u2139] (?:pass|fail|cancelled|skipped|todo) \d+$",
        lambda n: SuiteCounts(n["pass"] + n["fail"], n["skipped"] + n["todo"],
                              not n["fail"] + n["cancelled"])),
    ("go verbose", r"=== RUN   |testing: warning: no tests to run$", _NONE),
    ("go test", r" *--- (?:PASS|FAIL): \S+ \([\d.]+s\)$", _RAN),
    ("go test", r" *--- SKIP: \S+ \([\d.]+s\)$", _SKIPPED),
    ("go package", r"(?:ok  |\?   )\t\S+\t.*\[no test(?: files|s to run)\]$", _NONE),
    ("go package", r"ok  \t\S+\t(?:[\d.]+s|\(cached\))", _RAN),
    ("go package", r"FAIL\t\S+\t[\d.]+s$", _RAN + _CUT_SHORT),
    ("go package", r"FAIL\t\S+ \[\w+ failed\]$", _CUT_SHORT),
    ("cargo", r"test result: \w+\. \d+ passed; \d+ failed; \d+ ignored",
        lambda n: SuiteCounts(n["passed"] + n["failed"], n["ignored"], not n["failed"])),
    ("maven", r"Tests run: \d+, Failures: \d+, Errors: \d+, Skipped: \d+(?:, Flakes: \d+)?$",
        lambda n: SuiteCounts(n["run"] - n["Skipped"], n["Skipped"], not n["Failures"] + n["Errors"])),
]  # fmt: skip

_LONGEST_LINE = 1000
_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")
_NUMBER = re.compile(r"(\d+) ([a-z]+)|([A-Za-z]+)(?: failures=|=|: | )(\d+)(?=[,)]|$)")
_PREFIX = r"(?:\[[^\]\n]{1,80}\]:? |[\w@./:-]{1,80}(?: [\w:-]{1,40})?: |[\w.-]{1,80} +\| )??"
_LINE = re.compile(
    rf"^{_PREFIX}(?:{'|'.join(f'((?:{pattern}).*)' for _, pattern, _ in _RULES)})", re.MULTILINE
)


class SummaryReader:
    """Reads all that a check prints, in chunks of any size, and keeps none but the last line."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._totals: dict[str, SuiteCounts] = {}

    def feed(self, chunk: bytes) -> None:
        lines, _, rest = (self._unfinished + chunk).replace(b"\r", b"\n").rpartition(b"\n")
        self._unfinished = rest[:_LONGEST_LINE]
        for match in _LINE.finditer(_COLOUR.sub("", lines.decode(errors="replace"))):
            assert match.lastindex
            source, _, reading = _RULES[match.lastindex - 1]
            if callable(reading):
                found = _NUMBER.findall(match[match.lastindex])
                reading = reading(Counter({b or c: int(a or d) for a, b, c, d in found}))
            self._totals[source] = self._totals.get(source, _NONE) + reading

    @property
    def counts(self) -> SuiteCounts | None:
        """The sum of every summary so far, or None if there was none."""
        totals = dict(self._totals)
        if "go verbose" not in totals:
            totals.pop("go test", None)
        elif "go package" in totals:
            totals["go package"] = attrs.evolve(totals["go package"], ran=0)
        if not totals:
            return None
        total = sum(totals.values(), _NONE)
        unit = "package" if set(totals) == {"go package"} else "test"
        return attrs.evolve(total, ran=max(total.ran, 0), unit=unit)
