import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from sqlite3 import Connection
from typing import Any

import click

from .._core.errors import InputError
from .._core.result import remarks_on
from .._core.secrets import Secrets
from .._core.text import plain, uncoloured
from .._store import history, job_rows
from .._store.codec import to_data
from .._store.history import BatchRow
from .._store.job_rows import JobRow
from . import _options
from ._history import look_back
from ._output import CHECK_LINES, file_lines
from ._overview import Overview, by_urgency, findings, heading, read_batch, table

CELL_LIMIT = 32_000  # A spreadsheet's cell holds 32,767 characters.
# Also after a separator: a spreadsheet that splits on semicolons would begin a cell there.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[ \t\"]*[=+@-])")
# New columns go at the end, for the sake of sheets that go by position.
_COLUMNS = (
    "id", "status", "attempts", "calls", "stops", "tokens", "cost", "seconds", "cause", "message",
    "text", "known_cost", "agent", "model", "refusals", "check_output", "ref", "path", "changed",
    "added", "removed", "files", "fate", "pull_request", "remarks",
)  # fmt: skip


@click.command("report")
@click.argument("name", metavar="[BATCH]", required=False)
@_options.store
@_options.config
@click.option("--json", "form", flag_value="json", help="One outcome a line.")
@click.option("--csv", "form", flag_value="csv", help="For a spreadsheet.")
@click.option("--junit", "form", flag_value="junit", help="JUnit XML, for a CI service.")
@click.option("--html", "form", flag_value="html", help="The live view, as one offline file.")
@click.option("-o", "--output", metavar="FILE", help="[stdout]")
def command(
    name: str | None, store: str | None, config: str | None, form: str | None, output: str | None
) -> int:
    """List a batch's outcomes, by default as a table.

    BATCH is a name or a job file. Without it, the report is on the latest batch or, if the store
    has none, on its single jobs.

    The table has the last 20 lines of each failed check, and JSON has each whole answer. A CSV cell
    holds up to 32,000 characters, and one that would be a formula gets a leading '. In JUnit each
    job is a test case: a failure holds the check's output, the properties hold the agent, refusals
    and result, and an unfinished job is an error.
    """
    with look_back(store) as db:
        db.execute("BEGIN")  # One snapshot of a batch that runs.
        batch = history.find_batch(db, name) if name else [None, *history.batches(db)][-1]
        pieces = _report(db, batch, form, config)
        if output is None or output == "-":
            for piece in pieces:
                click.echo(piece.encode(), nl=False)
        else:
            # Excel reads a CSV file as UTF-8 only if it has a BOM.
            _save(pieces, output, "utf-8-sig" if form == "csv" else "utf-8")
    return 0


def _report(
    db: Connection, batch: BatchRow | None, form: str | None, config: str | None
) -> Iterable[str]:
    """Return a report in pieces, which are made as they are read: one answer is held at a time."""
    name = batch.name if batch else None
    rows = job_rows.jobs_of(db, name, held_first=True)
    if form == "json":
        return (json.dumps(outcome_data(row), separators=(",", ":")) + "\n" for row in rows)
    if form == "csv":
        return _csv(rows)
    if form == "junit":
        from ._junit import junit

        return junit(read_batch(db, batch), rows)
    if form == "html":
        from .._server.report import report_html
        from ._config import load_config

        # The config's floors and ceilings set the deadlines that the plots show.
        return [report_html(db, batch=name, tools=load_config(config).tools)]
    return [_page(read_batch(db, batch))]


def _save(pieces: Iterable[str], path: str, encoding: str) -> None:
    try:
        with open(path, "w", encoding=encoding, newline="") as file:
            file.writelines(pieces)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def outcome_data(row: JobRow) -> dict[str, Any]:
    """A job that is under way has its state as its status."""
    return {**to_data(row.outcome, Secrets()), "status": row.standing, **_fate(row)}


def _fate(row: JobRow) -> dict[str, str | None]:
    return {"fate": row.fate, "pull_request": row.pull_request} if row.fate else {}


def _page(overview: Overview) -> str:
    lines = [f"Batch {overview.batch.name}"] if overview.batch else []
    rows = by_urgency(overview.rows)
    lines += [*heading(overview), "", table(rows, overview.doing)]
    for row in rows:
        if row.outcome.check_output and row.standing != "succeeded":
            lines += ["", f"The check of {row.id} ended with:"]
            printed = uncoloured(row.outcome.check_output).split("\n")
            lines += [f"  {line}" for line in printed[-CHECK_LINES:]]
    if rest := "\n".join(findings(overview, brief=False)).lstrip("\n"):
        lines += ["", rest]
    return plain("\n".join(lines)) + "\n"


def _csv(rows: Iterable[JobRow]) -> Iterator[str]:
    yield _csv_line(_COLUMNS)
    for row in rows:
        values = _csv_values(row)
        yield _csv_line(_cell(values.get(column)) for column in _COLUMNS)


def _csv_values(row: JobRow) -> dict[str, object]:
    outcome = row.outcome
    values: dict[str, object] = {
        "id": row.id,
        "status": row.standing,
        "attempts": outcome.attempts,
        "calls": outcome.calls,
        "stops": len(outcome.stops),
        "tokens": outcome.tokens.total,
        "cost": outcome.cost,
        "seconds": outcome.elapsed,
        "text": outcome.text,
        "known_cost": outcome.known_cost,
        "agent": outcome.agent,
        "model": outcome.model,
        "fate": row.fate,
        "pull_request": row.pull_request,
        "refusals": "\n".join(outcome.refusals),
        "check_output": outcome.check_output[-CELL_LIMIT:],  # Its verdict is at the end.
    }
    if cause := outcome.cause:
        values.update(cause=cause.kind, message=cause.message)
    if result := outcome.result:
        values.update(ref=result.ref, path=result.path, files="\n".join(file_lines(result)))
        values["remarks"] = "\n".join(remarks_on(result))
        values.update(changed=result.changed, added=result.added, removed=result.removed)
    return values


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return _FORMULA.sub("'", plain(uncoloured(value[:CELL_LIMIT])))[:CELL_LIMIT]


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
