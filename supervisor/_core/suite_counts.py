"""Read how many tests ran, and how many were skipped, from what a check prints.

Each line that a rule in `_RULES` matches adds to one total, so several runs, crates or modules
sum up. A red run is compared with the green run that mends it, so it must never count too many:
where a runner reports a broken hook or file as one more failed test, a rule takes that one off.
"""

import copy
import re
from collections import Counter
from collections.abc import Callable

import attrs

from .text import uncoloured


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


_ZERO, _RAN, _SKIPPED = SuiteCounts(0, 0), SuiteCounts(1, 0), SuiteCounts(0, 1)
_CUT_SHORT = SuiteCounts(0, 0, is_whole=False)
_NOT_A_TEST = SuiteCounts(-1, 0, is_whole=False)

# A rule is a source, a pattern for the start of a line, and what the line adds: fixed counts,
# counts made from the line's numbers by their labels, or None if it only shows where we are.
# Most runners do not say that they stopped early, so their red runs are never taken as whole.
_RULES: list[tuple[str, str, SuiteCounts | Callable[[Counter[str]], SuiteCounts] | None]] = [
    ("pytest start", r"=+ test session starts =+$|[-.,usxXFER]+ +\[ *\d+%\]$", None),
    ("pytest quote", r"-+ Captured \w+ \w+ -+$", None),
    # An expected failure that passes is still marked, and can no longer fail the run.
    ("pytest", r"(?:=+ )?(?:no tests ran|\d+ (?:x?passed|x?failed|skipped|deselected|warning|error)"
        r"[\w ,]*) in \d+\.\d\d(?:s| seconds)(?: \([\d:]+\))?(?: =+)?$",
        lambda n: SuiteCounts(n["passed"] + n["failed"],
                              n["skipped"] + n["xfailed"] + n["xpassed"])),
    # Of pytest's errors, only one in setup stands for a test that is not counted otherwise.
    ("pytest note", r"_+ ERROR at setup of ", _RAN),
    ("pytest note", r"_+ ERROR collecting |!+ (?:Interrupted|stopping|xdist|_pytest)", _CUT_SHORT),
    ("pytest subtest", r"SUBFAIL(?:ED)?[\[( ]", SuiteCounts(-1, 0)),
    ("pytest subtest heading", r"_+ [\w.]+(?:\[\S*\])? [\[(].*[\])] _+$", SuiteCounts(-1, 0)),

    ("unittest", r"Ran \d+ tests? in [\d.]+s$", lambda n: SuiteCounts(n["test"] + n["tests"], 0)),
    ("unittest note", r"(?:OK|FAILED|NO TESTS RAN) \([\w =,]+=\d+\)$",
        lambda n: SuiteCounts(-n["skipped"] - n["expected"], n["skipped"] + n["expected"],
                              is_whole=not n["failures"] + n["errors"] + n["unexpected"])),
    ("unittest note", r"ERROR: \S+ \(unittest\.loader\._FailedTest", _NOT_A_TEST),

    ("jest", r"Tests: +(?:\d+ \w+, )*\d+ total$",
        lambda n: SuiteCounts(n["passed"] + n["failed"], n["skipped"] + n["todo"])),
    ("jest", r"No tests found, exiting with code 0$", _ZERO),
    ("jest note", r" *● Test suite failed to run$|Test Suites: \d+ failed.* of ", _CUT_SHORT),

    ("vitest", r" +Tests  (?:no tests|\d+ [\w |]+ \(\d+\))$",
        lambda n: SuiteCounts(n["passed"] + n["failed"], n["skipped"] + n["todo"] + n["expected"])),
    ("vitest", r"No test files found, exiting with code 0$", _ZERO),
    ("vitest note", r" *Test Files  \d+ failed", _CUT_SHORT),

    ("mocha", r" +\d+ passing \(\d+m?[smh]\)$", lambda n: SuiteCounts(n["passing"], 0)),
    ("mocha note", r" +\d+ (?:pending|failing)$",
        lambda n: SuiteCounts(n["failing"], n["pending"], is_whole=not n["failing"])),
    ("mocha note", r' +(?:\d+\) )?(?:"(?:before|after) \w+" hook|Uncaught error outside).*:$'
        r"| +Error: done\(\) called multiple times", _NOT_A_TEST),

    ("node", r"[#\u2139] (?:pass|fail|cancelled|skipped|todo) \d+$",
        lambda n: SuiteCounts(n["pass"] + n["fail"], n["skipped"] + n["todo"],
                              is_whole=not n["fail"] + n["cancelled"])),
    ("node note", r"test at .+:1:1$|  exitCode: (?:\d+|~)$", _NOT_A_TEST),
    ("node note", r"✖ failing tests:$|not ok \d+ - (?!.* # TODO)", _CUT_SHORT),

    ("go verbose", r"=== RUN   |testing: warning: no tests to run$", None),
    ("go test", r" *--- (?:PASS|FAIL): \S+ \([\d.]+s\)$", _RAN),
    ("go test", r" *--- SKIP: \S+ \([\d.]+s\)$", _SKIPPED),
    ("go json", r'\{"Time":"[^"]+","Action":"(?:pass|fail)",\S+"Test":', _RAN),
    ("go json", r'\{"Time":"[^"]+","Action":"skip",\S+"Test":', _SKIPPED),
    ("go json", r'\{"Time":"[^"]+","Action":"fail",', _CUT_SHORT),
    ("go package", r"(?:ok  |\?   )\t\S+\t.*\[no test(?: files|s to run)\]$", _ZERO),
    ("go package", r"ok  \t\S+\t(?:[\d.]+s|\(cached\))", _RAN),
    ("go package", r"FAIL\t\S+\t[\d.]+s$", _RAN + _CUT_SHORT),
    ("go package", r"FAIL\t\S+ \[\w+ failed\]$", _CUT_SHORT),

    ("cargo", r"test result: \w+\. \d+ passed; \d+ failed; \d+ ignored",
        lambda n: SuiteCounts(n["passed"] + n["failed"], n["ignored"], is_whole=not n["failed"])),
    ("nextest", r" +Summary \[ *[\d.]+s\] [\d/]+ tests? run: ",
        lambda n: SuiteCounts(n["passed"] + n["failed"] + n["timed"], n["skipped"],
                              is_whole=not n["failed"] + n["timed"])),

    # The line for one class goes on to give its time, and a module's total does not.
    ("maven", r"Tests run: \d+, Failures: \d+, Errors: \d+, Skipped: \d+(?:, Flakes: \d+)?$",
        lambda n: SuiteCounts(n["run"] - n["Skipped"], n["Skipped"],
                              is_whole=not n["Failures"] + n["Errors"])),
    ("maven", r"Tests are skipped\.$", _ZERO),
    ("maven note", r"(?:\w+\.)*[A-Z][\w$]*(?: --)? +Time elapsed: .*<<< \w+!$", _NOT_A_TEST),

    # Gradle prints its total only when a test fails, so no green run could be compared with it.
    # We count the lines that `testLogging` adds, if they include the tests that pass.
    ("gradle cached", r"> Task \S*:\w*[tT]est (?:UP-TO-DATE|FROM-CACHE)$", None),
    ("gradle note", r"\S+ > (?:classMethod|(?:initialization|execution)Error) FAILED$", _CUT_SHORT),
    ("gradle", r"\w[^>]* > .* PASSED$", _RAN),
    ("gradle note", r"\w[^>]* > .* FAILED$", _RAN + _CUT_SHORT),
    ("gradle note", r"\w[^>]* > .* SKIPPED$", _SKIPPED),
]  # fmt: skip

# A source counts only if what it needs was seen, and what voids it was not.
_NEEDS = {source: source.split()[0] for source, _, _ in _RULES} | {
    "go test": "go verbose",
    "go json": "go json",
    "marks": "marks",
    "go package": "go package",
}
_VOIDED_BY = {
    "marks": "pytest",
    "pytest subtest heading": "pytest subtest",
    "gradle": "gradle cached",
    "gradle note": "gradle cached",
}

_LONGEST_LINE = 1000
_CURSOR_BACK = re.compile(rb"\x1b\[\d*D")
# This finds "3 passed", "skipped=3", "expected failures=3", "Skipped: 3" and "pass 3".
_NUMBER = re.compile(r"(\d+) ([a-z]+)|\b([A-Za-z]+)(?: \w+=|=|: | )(\d+)(?=[,)]|$)")
# Maven, pnpm, turbo, concurrently and docker compose put a level or a name before each line.
_PREFIX = r"(?:\[[^\]]++\]:? |[\w@./:-]++(?: [\w:-]++)?(?<=:) |[\w.-]++ ++\| )??"
_LINE = re.compile(f"{_PREFIX}(?:{'|'.join(f'({pattern})' for _, pattern, _ in _RULES)})")


class SummaryReader:
    """Reads all that a check prints, in chunks of any size, and keeps only the unfinished line."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._totals: dict[str, SuiteCounts] = {}
        self._seen: set[str] = set()
        # pytest quotes what a test printed, and that may be the output of another run.
        self._open_pytests = 0
        self._pytest_is_starting = False
        self._totals_without_quotes: dict[str, SuiteCounts] | None = None

    def feed(self, chunk: bytes) -> None:
        text = (self._unfinished + chunk).replace(b"\r", b"\n")
        *lines, rest = _CURSOR_BACK.sub(b"\n", text).split(b"\n")
        self._unfinished = rest[:_LONGEST_LINE]
        for line in lines:
            if 0 < len(line) < _LONGEST_LINE:
                self._read(uncoloured(line.decode(errors="replace").replace("\r", "")))

    @property
    def counts(self) -> SuiteCounts | None:
        """The sum of every summary so far, or None if there was none."""
        ended = copy.deepcopy(self)
        ended.feed(b"\n")
        return _sum(ended._totals, ended._seen)  # noqa: SLF001

    def _read(self, line: str) -> None:
        match = _LINE.match(line)
        if not match or not match.lastindex:
            return
        source, _, counts = _RULES[match.lastindex - 1]
        if callable(counts):
            numbers = _NUMBER.findall(line, match.start(match.lastindex))
            counts = counts(Counter({b or c: int(a or d) for a, b, c, d in numbers}))
        if source == "pytest start" and line.endswith("%]"):
            self._count_marks(line[match.start(match.lastindex) :])
        if source.startswith("pytest"):
            self._follow_pytest(source, counts)
        if counts is None:
            self._seen.add(source)
        else:
            self._totals[source] = self._totals.get(source, _ZERO) + counts

    def _count_marks(self, marks: str) -> None:
        """With `-qq`, pytest prints a mark for each test, and no summary."""
        n = Counter(marks)
        counts = SuiteCounts(n["."] + n["F"], n["s"] + n["x"] + n["X"], not n["F"] + n["E"])
        self._totals["marks"] = self._totals.get("marks", _ZERO) + counts

    def _follow_pytest(self, source: str, counts: SuiteCounts | None) -> None:
        """Forget all that a pytest run has quoted, when that run's own summary comes."""
        unquoted = self._totals_without_quotes
        if source == "pytest start":
            if not self._open_pytests:
                self._totals_without_quotes = None
            if not self._pytest_is_starting:
                self._open_pytests += 1
        elif source == "pytest quote" and unquoted is None:
            self._totals_without_quotes = dict(self._totals)
        elif source == "pytest":
            self._open_pytests = max(self._open_pytests - 1, 0)
            if unquoted is not None:
                self._totals = dict(unquoted)
        elif counts and unquoted is not None and self._open_pytests <= 1:
            unquoted[source] = unquoted.get(source, _ZERO) + counts
        self._pytest_is_starting = source == "pytest start"


def _sum(totals: dict[str, SuiteCounts], marks: set[str]) -> SuiteCounts | None:
    seen = marks | set(totals)
    kept = {s: c for s, c in totals.items() if _NEEDS[s] in seen and _VOIDED_BY.get(s) not in seen}
    if not kept:
        return None
    unit = "package" if set(kept) == {"go package"} else "test"
    if "go verbose" in seen and "go package" in kept:
        unit, kept["go package"] = "test", attrs.evolve(kept["go package"], ran=0)
    total = sum(kept.values(), _ZERO)
    return attrs.evolve(total, ran=max(total.ran, 0), unit=unit)
