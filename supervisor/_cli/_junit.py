"""A batch as JUnit XML, which CI services display."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

from .._batch.summary import changed_nothing, comparison
from .._core.result import remarks_on
from .._core.text import plain, uncoloured
from .._store.job_rows import JobRow
from ._output import file_lines
from ._overview import Overview, heading

# A job with any other status is unfinished. That is an error, or a halted batch would look green.
_TAGS = {"succeeded": None, "failed": "failure", "blocked": "failure", "skipped": "skipped"}
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def junit(overview: Overview, rows: Iterable[JobRow]) -> Iterator[str]:
    """Yield the document in pieces. `rows` are the overview's again, with their whole answers."""
    name = _legal(overview.batch.name if overview.batch else "jobs")
    tags = Counter(_tag(row) for row in overview.rows)
    seconds = sum(outcome.elapsed for outcome in overview.outcomes)
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
    yield (
        f'  <testsuite name={quoteattr(name)} tests="{tags.total()}" failures="{tags["failure"]}"'
        f' errors="{tags["error"]}" skipped="{tags["skipped"]}" time="{seconds:.3f}">\n'
    )
    for row in rows:
        yield _serialised(_case(name, row))
    totals = ElementTree.Element("system-out")
    totals.text = _legal("\n".join(heading(overview) + comparison(overview.outcomes)))
    yield _serialised(totals)
    yield "  </testsuite>\n</testsuites>\n"


def _tag(row: JobRow) -> str | None:
    return _TAGS.get(row.standing, "error")


def _case(suite: str, row: JobRow) -> ElementTree.Element:
    outcome = row.outcome
    about = {"name": _legal(row.id), "classname": suite, "time": f"{outcome.elapsed:.3f}"}
    case = ElementTree.Element("testcase", about)
    if pairs := list(_properties(row)):
        properties = ElementTree.SubElement(case, "properties")
        for name, value in pairs:
            ElementTree.SubElement(properties, "property", name=name, value=_legal(value))
    if tag := _tag(row):
        message = f"{row.standing}: {outcome.cause.message}" if outcome.cause else row.standing
        verdict = ElementTree.SubElement(case, tag, message=_legal(message))
        # This is the part of a case that every CI service shows.
        verdict.text = _legal(f"{message}\n\n{outcome.check_output}".strip())
    if outcome.text:
        ElementTree.SubElement(case, "system-out").text = _legal(outcome.text)
    if outcome.check_output and not tag:
        ElementTree.SubElement(case, "system-err").text = _legal(outcome.check_output)
    return case


def _properties(row: JobRow) -> Iterator[tuple[str, str]]:
    outcome = row.outcome
    if row.fate:
        yield "fate", row.fate
    if outcome.agent:
        yield "agent", outcome.agent
    if outcome.model:
        yield "model", outcome.model
    for refusal in outcome.refusals:
        yield "refusal", refusal
    if changed_nothing(outcome):
        yield "warning", "it succeeded, but changed nothing"
    if result := outcome.result:
        for remark in remarks_on(result):
            yield "warning", remark
        yield "ref", result.ref
        yield "path", result.path
        yield "changed", str(result.changed)
        yield "added", str(result.added)
        yield "removed", str(result.removed)
        for line in file_lines(result):
            yield "file", line


def _serialised(element: ElementTree.Element) -> str:
    ElementTree.indent(element, level=2)
    return f"    {ElementTree.tostring(element, 'unicode')}\n"


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", plain(uncoloured(text)))
