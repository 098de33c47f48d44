"""What a green check and a red one do not prove. These rules are pure.

A job that is held ends as `blocked`. It keeps its result, which waits for a person.
"""

import re
from collections import Counter
from collections.abc import Iterable

from .figures import counted
from .suite_counts import SuiteCounts
from .text import one_line

HOW_TO_DECLINE = (
    "You are running unattended. If you cannot complete the task, or it needs a person's "
    "decision, end your final message with a line that begins `BLOCKED:` and gives the reason."
)

_DECLINES = re.compile(r"[\W_]*BLOCKED[*_`]*:[*_`]*\s*(.*)")
_NO_REASON = re.compile(r"(none|no|nothing|n/a)\W*", re.IGNORECASE)
_LIST_ITEM = re.compile(r"\s*([-*•]|\d+[.)]) ")
_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|e2e)/"
    r"|(^|/)(test[_-][^/]*|tests?\.\w+|conftest\.py)$|[._-](tests?|spec)\.\w+$|Tests?\.\w+$"
)
_RUNNERS_CONFIG = re.compile(
    r"(^|/)(conftest\.py|package\.json|pyproject\.toml|setup\.cfg|(pytest|tox)\.(ini|toml)|noxfile\.py"
    r"|(jest|vitest|vite)\.config\.\w+|\.mocharc\.\w+|Cargo\.toml|pom\.xml|build\.gradle(\.kts)?)$"
)
_SCRIPT = re.compile(r"(^|/)([Mm]akefile|[Jj]ustfile)$|\.sh$")
_NAMES_A_FAILURE = re.compile(
    r"\b(FAILED|FAIL|ERROR)\b|^\s*(not ok|panic|E |[●✗✖]|\d+\) )|[Ee]rror[:\[]|: error\b"
)
_HEADS_THE_FAILURES = re.compile(r"^=+ (FAILURES|ERRORS) =+$|^failures:$|^Traceback ")
_TELLS = re.compile(r"fail|error|not found|denied", re.IGNORECASE)
# Times, counts, line numbers, addresses and temporary names differ between two runs of one fault.
_VARIES = re.compile(r"(\d+ \w+,? ?)+|0x[0-9a-f]+|/tmp/\S+|[\d\s=.]+")


def declined(answer: str) -> str | None:
    """Return the reason to hold a job whose agent has said that it could not do the task."""
    items = ""
    for line in reversed(answer[-4_000:].split("\n")):
        if (said := _DECLINES.match(line)) and not _NO_REASON.fullmatch(said[1]):
            reason = one_line(f"{said[1]} {items}", 500) or "it gave no reason"
            return f"its agent could not do it: {reason}"
        if _LIST_ITEM.match(line):  # A model often goes on to list what it needs.
            items = f"{line} {items}"
        elif re.search(r"\w", line):
            break
    return None


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def chooses_tests(path: str) -> bool:
    return bool(_RUNNERS_CONFIG.search(path))


def may_alter_the_suite(paths: Iterable[str]) -> bool:
    """Whether a change to these files could be why a check runs no tests."""
    return any(is_test(path) or chooses_tests(path) or _SCRIPT.search(path) for path in paths)


def lost_tests(base: SuiteCounts, now: SuiteCounts) -> str | None:
    """Say how a passing run has tested less than the base's, if it has."""
    losses = []
    if now.ran < base.ran:
        losses.append(f"runs {counted(now.ran, now.unit)}, where the base runs {base.ran:,}")
    if now.skipped > base.skipped and base.is_whole:
        losses.append(f"skips {now.skipped:,}, where the base skips {base.skipped:,}")
    return ", and ".join(losses) or None


def fault_of(output: str, folder: str) -> Counter[str]:
    """Return what is equal for two runs that fail in the same way, each in its own `folder`."""
    lines = output.replace(folder, "").splitlines()
    named = [line for line in lines if _NAMES_A_FAILURE.search(line)]
    return Counter(_VARIES.sub("", line) for line in named or lines)


def first_failure(output: str) -> int:
    """Return the number of the line at which a person should begin to read a failed check."""
    lines = output.split("\n")
    for sign in (_HEADS_THE_FAILURES, _NAMES_A_FAILURE):
        for number, line in enumerate(lines):
            if sign.search(line):
                return number
    return len(lines) - 1


def telling_line(output: str) -> str:
    """Return the line of a failed command's output that best says what went wrong."""
    lines = output[-8_000:].splitlines()[-30:] or [""]
    return next((line for line in reversed(lines) if _TELLS.search(line)), lines[-1]).strip()
