import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import click

from .._batch.summary import ORDER, count, totals
from .._core.errors import InputError
from .._core.figures import clock
from .._core.secrets import Secrets
from .._core.text import one_line, plain
from .._store import history
from .._store.codec import to_data
from .._store.history import JobRow
from . import _options
from ._config import look_back
from ._output import columns

CELL_LIMIT = 32_000  # a spreadsheet's cell holds 32,767 characters
# Also after a separator: a spreadsheet that splits on semicolons would begin a cell there.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[ \t\"]*[=+@-])")


@click.command("report")
@click.argument("name", metavar="[BATCH]", required=False)
@_options.store
@click.option("--json", "form", flag_value="json", help="One outcome a line.")
@click.option("--csv", "form", flag_value="csv", help="For a spreadsheet.")
@click.option("--junit", "form", flag_value="junit", help="JUnit XML, for a CI service.")
@click.option("--html", "form", flag_value="html", help="The live view, as one offline file.")
@click.option("-o", "--output", metavar="FILE", help="[stdout]")
def command(name: str | None, store: str | None, form: str | None, output: str | None) -> int:
    """List a batch's outcomes, by default as a table.

    BATCH is a name or a job file. Without it, the report is on the latest batch or, if the store
    has none, on its single jobs.
    """
    with look_back(store) as db:
        db.execute("BEGIN")  # one snapshot of a batch that runs
        batch = history.find_batch(db, name) if name else [None, *history.batches(db)][-1]
        name = batch.name if batch else None
        if form == "html":
            from .._server.page import report_html

            text = report_html(db, batch=name)
        else:
            write = {"json": _json, "csv": _csv, "junit": _junit}.get(form or "", _page)
            text = write(batch, list(history.jobs_of(db, name)))
    if output in (None, "-"):
        click.echo(text.encode(), nl=False)
        return 0
    try:
        # Excel reads a CSV file as UTF-8 only if it has a BOM.
        with open(output or "", "wb") as file:
            file.write(text.encode("utf-8-sig" if form == "csv" else "utf-8"))
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    return 0


def table(rows: Sequence[JobRow]) -> str:
    cells = [["JOB", "STATUS", "ATTEMPTS", "CALLS", "STOPS", "TIME", "COST", "DETAIL"]]
    for row in rows:
        outcome = row.outcome
        cost = (
            "" if not outcome.attempts else "?" if outcome.cost is None else f"${outcome.cost:.2f}"
        )
        numbers = (f"{n:,}" for n in (outcome.attempts, outcome.calls, len(outcome.stops)))
        detail = one_line(outcome.cause.message if outcome.cause else outcome.text, 100)
        cells.append([row.id, row.standing, *numbers, clock(outcome.elapsed), cost, detail])
    return columns(cells, "<<>>>>><")


def outcome_data(row: JobRow) -> dict[str, Any]:
    """A job that is under way has its state as its status."""
    return {**to_data(row.outcome, Secrets()), "status": row.standing}


def _page(batch: history.BatchRow | None, rows: list[JobRow]) -> str:
    lines = [f"Batch {batch.name}"] if batch else []
    lines += [count(row.standing for row in rows), totals([row.outcome for row in rows])]
    if batch and batch.note:
        lines.append(batch.note[0].upper() + batch.note[1:])
    rows.sort(key=lambda row: ORDER.index(row.standing))
    return plain("\n".join([*lines, "", table(rows), ""]))


def _json(_: object, rows: list[JobRow]) -> str:
    return "".join(json.dumps(outcome_data(row), separators=(",", ":")) + "\n" for row in rows)


def _csv(_: object, rows: list[JobRow]) -> str:
    def cell(text: str) -> str:
        text = _FORMULA.sub("'", plain(text[:CELL_LIMIT]))
        return text[:CELL_LIMIT]

    writer = csv.writer(file := io.StringIO())
    header = "id status attempts calls stops tokens cost seconds cause message text"
    writer.writerow(header.split())
    for row in rows:
        o = row.outcome
        numbers = o.attempts, o.calls, len(o.stops), o.tokens.total, o.cost, o.elapsed
        cause = (o.cause.kind, cell(o.cause.message)) if o.cause else ("", "")
        writer.writerow([cell(o.id), row.standing, *numbers, *cause, cell(o.text)])
    return file.getvalue()


def _junit(batch: history.BatchRow | None, rows: list[JobRow]) -> str:
    def legal(text: str) -> str:
        return re.sub("[\ufffe\uffff]", "\ufffd", plain(text))

    name = legal(batch.name if batch else "jobs")
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name, tests=str(len(rows)))
    for row in rows:
        outcome, standing = row.outcome, row.standing
        about = {"name": legal(row.id), "classname": name, "time": f"{outcome.elapsed:.3f}"}
        case = ElementTree.SubElement(suite, "testcase", about)
        if standing != "succeeded":
            # One that is unfinished is an error, or a batch that halted would look green.
            tag = {"failed": "failure", "blocked": "failure", "skipped": "skipped"}.get(standing)
            message = legal(f"{standing}: {outcome.cause.message}" if outcome.cause else standing)
            ElementTree.SubElement(case, tag or "error", message=message).text = message
        if outcome.text:
            ElementTree.SubElement(case, "system-out").text = legal(outcome.text)
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", f"{sum(row.outcome.elapsed for row in rows):.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
