"""From the text of a job file to its records, each with the place where it stands."""

import csv
import io
import itertools
import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from typing import Any

from .._core.errors import InputError

Record = tuple[str, list[tuple[str, Any]]]

MAX_NESTING = 32
_HEADER_WITHIN = 20  # lines; a spreadsheet may have a title above it
_JSON_ID = re.compile(r'"id"\s*:\s*"?([^",}]{1,80})', re.IGNORECASE)
# Whatever has opened may run to the end, so that time stays linear.
_TOML_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5} | \'\'\'(?:[^']|'(?!\'\'))*+'{0,5}
    | "(?:[^"\\\n]|\\.)*+"? | '[^'\n]*+'? | \#[^\n]*+
    | (?P<job> ^[ \t]*+ \[\[[ \t]*+ jobs? [ \t]*+\]\] ) | (?P<mark> [][{}.,=\n] )''',
    re.VERBOSE | re.MULTILINE | re.DOTALL | re.IGNORECASE,
)


def json_lines(text: str) -> Iterator[Record]:
    # Not `splitlines`: a JSON string may hold a raw U+2028.
    for number, line in enumerate(text.split("\n"), 1):
        # Files that were joined with `cat` have a BOM each.
        if line := line.strip().removeprefix("\ufeff"):
            try:
                yield f"line {number}", _json_object(line)
            except InputError as error:
                job = f" job {found[1]}:" if (found := _JSON_ID.search(line)) else ""
                raise InputError(f"line {number}:{job} {error}") from None


def _json_object(line: str) -> list[tuple[str, Any]]:
    value = parse_json(line)
    if not isinstance(value, dict):
        raise InputError("each line must be one JSON object, with no list round them")
    return list(value.items())


def parse_json(text: str) -> Any:
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        if text in ("[", "{"):
            raise InputError("each job must be one JSON object on a line of its own") from None
        cut_off = error.pos >= len(text) or error.msg.startswith("Unterminated")
        what = f"{error.msg.removesuffix(' at').removesuffix(' starting')} at column {error.colno}"
        raise InputError(f"it is {'cut off' if cut_off else 'not JSON'}: {what}") from None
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


def csv_rows(text: str) -> Iterator[Record]:
    limit = csv.field_size_limit(sys.maxsize)  # a prompt can be over the usual 128 KiB
    try:
        above, delimiter = _find_header(text)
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
        yield f"line {line}", [(name, cell) for name, cell in named if name]


def _find_header(text: str) -> tuple[int, str]:
    """How many lines are above it, and its delimiter."""
    lines = ((n, line) for n, line in enumerate(io.StringIO(text)) if line.strip(',;\t" \n'))
    first = None
    for above, line in itertools.islice(lines, _HEADER_WITHIN):
        for delimiter in ",;\t|":
            names = {cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)}
            if {"id", "prompt"} <= names:
                return above, delimiter
        first = first or (above + 1, line.strip())
    if first is None:
        raise InputError("it holds no jobs")
    words = re.findall(r"\w+", first[1].lower())
    missing = " or ".join(name for name in ("id", "prompt") if name not in words) or "id or prompt"
    raise InputError(f"line {first[0]}: the header has no column {missing}: {first[1]!r:.80}")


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
    lines = _toml_job_lines(text)
    try:
        document = tomllib.loads(text)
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
            yield place, list(table.items())
    if len(document) > 1:
        raise InputError(f"it mixes {' and '.join(document)}; begin each job with [[jobs]]")


def _toml_job_lines(text: str) -> list[int]:
    """Where each job begins, which tomllib does not say.

    This also refuses the nesting that would have it recurse, or take quadratic time over a key.
    """
    starts, line, depth, dots = [], 1, 0, 0
    for token in _TOML_TOKEN.finditer(text):
        if token["job"] or (token["mark"] == "{" and depth == 1):
            starts.append(line)
        line += token[0].count("\n")
        if mark := token["mark"]:
            depth += (mark in "[{") - (mark in "]}")
            dots = dots + 1 if mark == "." else 0
            if max(depth, dots) > MAX_NESTING:
                raise InputError(f"line {line}: it is nested too deeply")
    return starts


READERS: dict[str, Callable[[str], Iterator[Record]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_lines),
    **dict.fromkeys((".csv", ".tsv"), csv_rows),
    ".toml": toml_tables,
}
