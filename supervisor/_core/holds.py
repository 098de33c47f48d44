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
_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|e2e)/"
    r"|(^|/)(test[_-][^/]*|tests?\.\w+|conftest\.py)$|[._-](tests?|spec)\.\w+$|Tests?\.\w+$"
)
_RUNNERS_CONFIG = re.compile(
    r"(^|/)(package\.json|pyproject\.toml|setup\.cfg|(pytest|tox)\.(ini|toml)|noxfile\.py"
    r"|(jest|vitest|vite)\.config\.\w+|\.mocharc\.\w+|Cargo\.toml|pom\.xml|build\.gradle(\.kts)?"
    r"|[Mm]akefile|[Jj]ustfile|[^/]*\.sh)$"
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NAMES_A_FAILURE = re.compile(
    r"\b(FAILED|FAIL|ERROR)\b|^\s*(not ok|panic|E |[●✗✖]|\d+\) )|[Ee]rror[:\[]|: error\b"
)
# Times, counts, line numbers, addresses and temporary names differ between two runs of one fault.
_VARIES = re.compile(r"(\d+ \w+,? ?)+|0x[0-9a-f]+|/tmp/\S+|[\d\s=.]+")


def declined(answer: str) -> str | None:
    """Return the reason to hold a job whose agent has said that it could not do the task."""
    lines = (line for line in reversed(answer[-4_000:].split("\n")) if re.search(r"\w", line))
    if said := _DECLINES.match(next(lines, "")):
        return f"its agent could not do it: {one_line(said[1], 500) or 'it gave no reason'}"
    return None


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def may_alter_the_suite(paths: Iterable[str]) -> bool:
    """Whether a change to these files could be why a check runs no tests."""
    return any(is_test(path) or _RUNNERS_CONFIG.search(path) for path in paths)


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
    lines = _ESCAPES.sub("", output).replace(folder, "").splitlines()
    named = [line for line in lines if _NAMES_A_FAILURE.search(line)]
    return Counter(_VARIES.sub("", line) for line in named or lines)
