"""From the text of a job file to its records, each with the place where it stands."""

import csv
import functools
import io
import itertools
import json
import re
import sys
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from ..._core.errors import InputError
from .checklist import BOX, checklist_items
from .record import Record

Lacking = Callable[[Collection[str]], list[str]]
"""Takes the names in a line, and returns those that it lacks to be a table's header."""

_IDS = ("id", "instance_id", "number")
_LIST_NAMES = ("jobs", "tasks", "issues", "stories", "userstories", "user_stories")
_JSON_START = re.compile(r"\s*(\{|\[\s*[{\]])")
_TOML_START = re.compile(r"^[ \t]*(\[\[ *jobs? *\]\]|jobs? *= *\[)", re.IGNORECASE | re.MULTILINE)
_TOML_JOB = re.compile(r"\s*\[\[\s*jobs?\s*\]\]", re.IGNORECASE)
_ENDLESS_KEY = re.compile(r"""[\s[]*+(?:[\w"'-]++\s*+\.\s*+){1000}""")
_OPENS_A_CELL = re.compile(r'[,;\t]"[^"]*\Z')
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_HEADER_WITHIN = 20  # lines; a spreadsheet may have a title above it
_JSON_ID = re.compile(r'"id"\s*:\s*"?([^",}]{1,80})', re.IGNORECASE)


@functools.lru_cache(maxsize=1024)
def column_name(key: str) -> str:
    return "_".join(key.lower().replace("-", " ").split())


def read_records(
    text: str, extension: str, lacking: Lacking, path: str, warn: Callable[[str], object]
) -> Iterator[Record]:
    """Text that has no `extension`, as from a pipe, is known by its look."""
    match extension.lower() or _guess_extension(text):
        case ".json" | ".jsonl" | ".ndjson":
            return json_records(text)
        case ".csv" | ".tsv":
            return csv_rows(text, lacking)
        case ".toml":
            return toml_tables(text)
        case ".md" | ".markdown":
            return checklist_items(text, path, warn)
    raise InputError("its name must end in .jsonl, .json, .csv, .toml or .md, to say what it holds")


def _guess_extension(text: str) -> str:
    if _JSON_START.match(text):
        return ".json"
    if _TOML_START.search(text):
        return ".toml"
    box = BOX.search(text)
    # A table may have a checklist inside a cell, but then a quotation mark is open.
    if box and not _OPENS_A_CELL.search(text, 0, box.start()):
        return ".md"
    return ".csv"


def json_records(text: str) -> Iterator[Record]:
    """Read one object to a line, arrays of objects, or an object that holds one such array."""
    first = text.lstrip().partition("\n")[0].rstrip()
    is_lines = first.startswith("{") and first.endswith("}")
    values = list(_json_lines(text) if is_lines else _json_documents(text))
    entries = itertools.count(1)
    for line, value in values:
        if isinstance(value, dict) and len(values) == 1:
            value = _unwrap(value)
        if isinstance(value, dict):
            yield Record(f"line {line}", list(value.items()))
            continue
        if not isinstance(value, list):
            raise InputError(f"line {line}: a job must be a JSON object, not {value!r:.60}")
        for item in value:
            place = f"entry {next(entries)}"
            if not isinstance(item, dict):
                raise InputError(f"{place}: a job must be a JSON object, not {item!r:.60}")
            yield Record(place, list(item.items()))


def _json_lines(text: str) -> Iterator[tuple[int, Any]]:
    # Not `splitlines`: a JSON string may hold a raw U+2028.
    for number, line in enumerate(text.split("\n"), 1):
        # Files that were joined with `cat` have a BOM each.
        if line := line.strip().removeprefix("\ufeff"):
            try:
                yield number, parse_json(line)
            except InputError as error:
                job = f" job {found[1]}:" if (found := _JSON_ID.search(line)) else ""
                raise InputError(f"line {number}:{job} {error}") from None


def _json_documents(text: str) -> Iterator[tuple[int, Any]]:
    """One follows another in the output of `jq` and of `gh api --paginate`."""
    text = text.rstrip()
    line = 1
    start = end = 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        with _explaining_json(names_line=True):
            value, end = _decoder.raw_decode(text, start)
        yield line, value


def _unwrap(document: dict[str, Any]) -> Any:
    """Return the list of jobs in an object such as a prd.json, or the object if it is a job."""
    names = set(map(column_name, document))
    lists = _lists_in(document)
    if "prompt" in names:
        return document
    if named := {key: value for key, value in lists.items() if column_name(key) in _LIST_NAMES}:
        lists = named
    elif names.intersection(_IDS):
        return document  # An issue has lists of its own, such as its labels.
    elif not lists:  # The list may be one level down, as it is under a tag of Task Master's.
        lists = {
            f"{outer}.{key}": value
            for outer, inner in document.items()
            if isinstance(inner, dict)
            for key, value in _lists_in(inner).items()
            if column_name(key) in _LIST_NAMES
        }
    filled = {key: value for key, value in lists.items() if value}
    if len(filled) > 1:
        hint = "keep only the jobs, or pipe one list from jq"
        raise InputError(f"it holds several lists, {' and '.join(filled):.200}; {hint}")
    return next(iter((filled or lists).values()), document)


def _lists_in(document: dict[str, Any]) -> dict[str, list[Any]]:
    return {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and all(isinstance(item, dict) for item in value)
    }


def parse_json(text: str) -> Any:
    with _explaining_json(names_line=False):
        return _decoder.decode(text)


@contextmanager
def _explaining_json(*, names_line: bool) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        cut_off = error.pos >= len(error.doc) or error.msg.startswith("Unterminated")
        line = f"line {error.lineno}: " if names_line else ""
        what = f"{error.msg.removesuffix(' at').removesuffix(' starting')} at column {error.colno}"
        raise InputError(f"{line}it is {'cut off' if cut_off else 'not JSON'}: {what}") from None
    except InputError:
        raise
    except ValueError:
        raise InputError("it holds a number with too many digits") from None


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise InputError(f"{key:.60} is given twice")
        table[key] = value
    return table


_decoder = json.JSONDecoder(object_pairs_hook=_no_repeats)


def csv_rows(text: str, lacking: Lacking) -> Iterator[Record]:
    limit = csv.field_size_limit(sys.maxsize)  # a prompt can be over the usual 128 KiB
    try:
        above, delimiter = _find_header(text, lacking)
        (_, header), *rows = _split_rows(text, above, delimiter)
    finally:
        csv.field_size_limit(limit)
    for row in rows:
        line, cells = row
        if row is rows[-1] and len(cells) < len(header) and not text.endswith("\n"):
            counts = f"{len(cells)} of {len(header)} cells"
            raise InputError(f"line {line}: the row of {cells[0]:.60} is cut off after {counts}")
        named = list(itertools.zip_longest(header, cells, fillvalue=""))
        # A first column without a name is the row numbers that a data frame writes.
        for stray in (cell for name, cell in named[1:] if cell and not name):
            hint = f"if it is part of a longer cell, put that in quotes, as it holds {delimiter!r}"
            raise InputError(f"line {line}: {stray!r:.60} is in no named column; {hint}")
        yield Record(f"line {line}", [(name, cell) for name, cell in named if name])


def _find_header(text: str, lacking: Lacking) -> tuple[int, str]:
    """How many lines are above it, and its delimiter."""
    lines = ((n, line) for n, line in enumerate(io.StringIO(text)) if line.strip(',;\t" \n'))
    nearest: tuple[list[str], int, str] | None = None
    for above, line in itertools.islice(lines, _HEADER_WITHIN):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            missing = lacking({column_name(c.strip().strip('"')) for c in line.split(delimiter)})
            if not missing:
                return above, delimiter
            if nearest is None or len(missing) < len(nearest[0]):
                nearest = missing, above + 1, line.strip()
    if nearest is None:
        raise InputError("it holds no jobs")
    missing, number, line = nearest
    raise InputError(
        f"line {number}: the header has no column {' or '.join(missing)}: {line!r:.80}; "
        "--id and --prompt can name other columns"
    )


def _split_rows(text: str, above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(io.StringIO(text), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        start = text.split("\n", line)[line - 1]
        cut_off = "end of data" in str(error)
        what = "is cut off inside its quotes" if cut_off else 'has a stray "; write it as ""'
        raise InputError(f"line {line}: the row {start!r:.60} {what}") from None


def toml_tables(text: str) -> Iterator[Record]:
    # tomllib does not say where a table begins. A prompt could hold such a line too, but then
    # there are more of them than tables, and we count entries instead.
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if _TOML_JOB.match(line):
            lines.append(number)
        elif _ENDLESS_KEY.match(line):  # tomllib would take quadratic time over it.
            raise InputError(f"line {number}: it is nested too deeply")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except ValueError as error:
        last = text.rstrip("\n").count("\n") + 1
        raise InputError(str(error).replace("end of document", f"line {last}, the last")) from None
    for key, tables in document.items():
        if key.lower() not in ("jobs", "job") or not isinstance(tables, list):
            raise InputError(f"{key:.60} is not a job; begin each with a line [[jobs]]")
        if len(document) > 1:
            continue
        for number, table in enumerate(tables):
            place = f"line {lines[number]}" if len(lines) == len(tables) else f"entry {number + 1}"
            if not isinstance(table, dict):
                raise InputError(f"{place}: a job must be a table")
            yield Record(place, list(table.items()))
    if len(document) > 1:
        raise InputError(f"it mixes {' and '.join(document)}; begin each job with [[jobs]]")
