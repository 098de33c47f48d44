"""The order that a plan's numbers and phases give to its boxes."""

import re
from collections.abc import Iterable, Iterator, Sequence

import attrs

# A bare number is no step, as in "404 page is blank". Kiro puts a star before an optional step.
_NUMBERED = re.compile(
    r"[*_\\\[ ]*(?:T(\d{2,9})[a-z]?\b|(\d{1,9})(?:(?:\.\d+)+[.:)]?|[.)])[*_]*\s"
    r"|(?i:step|task|phase) (\d{1,9})\b)"
)
_PHASE = re.compile(
    r"\W*(?:(?i:phase|stage|step|milestone|wave) (?:\d|[A-Z]\b|[IVX]+\b)|(?i:final phase)"
    r"|\d{1,3}(?:(?:\.\d+)*[.)])\s)"
)
_PARALLEL = re.compile(r"(?<![\w\]])\[P\](?![(\[])")


@attrs.frozen
class Step:
    title: str
    list_number: int | None
    """Its number, if it is an item of a numbered list."""
    headings: Sequence[str]

    @property
    def number(self) -> int | None:
        found = _NUMBERED.match(self.title)
        return int(found[found.lastindex or 0]) if found else self.list_number

    @property
    def dotted(self) -> tuple[str, int] | None:
        found = re.match(r"[*_\\\[ ]*([\d.]+)\.(\d{1,9})\s", self.title)
        return (found[1], int(found[2])) if found else None


def names_a_phase(heading: str) -> bool:
    return _PHASE.match(heading) is not None


def order_of(steps: Iterable[Step]) -> Iterator[Sequence[int]]:
    """Yield for each step the indexes of those that come just before it.

    A numbered step follows the one before it. Steps in a row that are marked `[P]` follow that
    together. A phase follows all of the phase before it, and its plain boxes follow nothing else.
    """
    phase: list[str] = []
    earlier_phase: list[int] = []  # These are the steps that end the phase before this one.
    plain: list[int] = []
    before: list[int] = []
    latest: list[int] = []  # These run side by side, after `before`.
    last: Step | None = None
    steps = list(steps)
    dotted = {step.dotted for step in steps}
    for index, step in enumerate(steps):
        phases = list(filter(names_a_phase, step.headings))
        is_parallel = bool(_PARALLEL.search(step.title))
        is_figure = False  # A number such as that of "3.12 support" has no neighbour.
        if step.dotted and step.list_number is None:
            major, minor = step.dotted
            is_figure = minor > 1 and not dotted & {(major, minor - 1), (major, minor + 1)}
        is_plain = (step.number is None or is_figure) and not is_parallel
        if is_plain and not phases:
            yield ()
            continue
        is_new_section = last is None or step.headings != last.headings
        if phases != phase:
            phase = phases
            earlier_phase = latest = [*latest, *plain]
            plain = []
        if is_plain:
            plain.append(index)
            # The phase before is reached through this box, so nothing later need name it.
            latest = [] if latest is earlier_phase else latest
            yield earlier_phase
            continue
        if is_new_section and step.number == 1 and not phases:
            latest = []  # A list that counts from 1 again is another plan.
        if is_parallel and not is_new_section and last and _PARALLEL.search(last.title):
            latest = [*latest, index]
        else:
            before = latest or (earlier_phase if phases else [])
            latest = [index]
        last = step
        yield before
