"""Trace files: one tool call a row."""

import csv
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import attrs
import click

from .._core.calls import Kind
from .._core.deadlines.policy import DEFAULTS
from .._core.deadlines.replay import PastCall
from .._core.errors import InputError
from .._core.text import plain
from ..agents._claude.wire import kind_of

T = TypeVar("T")

MAX_SIZE = 64 << 20
MAX_SECONDS = 1e12
REQUIRED = ("start_s", "tool", "duration_s")
COLUMNS = (
    "project", "start_s", "tool", "kind", "command", "declared_timeout_s", "background",
    "duration_s", "outcome",
)  # fmt: skip
_KINDS: dict[str, Kind] = {kind: kind for kind in DEFAULTS}
_BACKGROUND = {"0": False, "1": True, "false": False, "true": True, "0.0": False, "1.0": True}
_HEALTHY = {"ok": True, "error": True, "hung": False}


@attrs.frozen
class Trace:
    header: Sequence[str]
    rows: list[list[str]]
    calls: list[PastCall]
    """One for each row."""


def read_trace(path: str) -> Trace:
    try:
        with click.open_file(path, "rb") as file:
            data = file.read(MAX_SIZE + 1)
        if data.startswith(b"SQLite format 3"):
            raise InputError("it is a store, not a trace; name it with --store")
        if len(data) > MAX_SIZE:
            raise InputError(f"it is over the limit of {MAX_SIZE >> 20} MiB")
        return parse_trace(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the trace {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as CSV in UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_trace(text: str) -> Trace:
    if "\0" in text:
        raise InputError("it is not UTF-8 text; save it as CSV in UTF-8")
    numbered = _rows(text)
    line, header = next(numbered, (1, []))
    names = [name.strip().lower() for name in header]
    if missing := [name for name in REQUIRED if name not in names]:
        raise InputError(
            f"line {line}: the first row must name the columns, and lacks {', '.join(missing)}"
        )
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"line {line}: there are two columns named {twice[0]}")
    trace = Trace(header, [], [])
    for line, row in numbered:
        try:
            if len(row) < len(header) or any(cell.strip() for cell in row[len(header) :]):
                raise InputError(f"it has {len(row)} cells, and the header has {len(header)}")
            trace.calls.append(_call(dict(zip(names, map(str.strip, row), strict=False))))
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        trace.rows.append(row[: len(header)])
    return trace


def as_trace(calls: list[PastCall]) -> Trace:
    rows = [
        [
            _text(call.project),
            repr(call.start),
            _text(call.tool),
            call.kind,
            _text(call.command or ""),
            repr(call.timeout) if call.timeout else "",
            "1" if call.background else "0",
            repr(call.duration),
            "ok" if call.healthy else "hung",
        ]
        for call in calls
    ]
    return Trace(COLUMNS, rows, calls)


def _text(text: str) -> str:
    """An agent wrote it, so neither a terminal nor a spreadsheet may run it."""
    return f"'{plain(text)}" if text.lstrip().startswith(("=", "+", "-", "@")) else plain(text)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    # A spreadsheet saves with the separator of its locale.
    first = "".join(itertools.islice(io.StringIO(text[:4096].lstrip(), newline=""), 1))
    csv.field_size_limit(MAX_SIZE)  # a command can hold a whole file
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=max(",;\t", key=first.count),
        skipinitialspace=True,
        strict=True,
    )
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: it is not CSV ({error})") from None


def _call(cells: dict[str, str]) -> PastCall:
    if not (tool := cells["tool"]):
        raise InputError("tool is empty")
    background = _choice(cells, "background", _BACKGROUND, False)
    timeout = _seconds(cells, "declared_timeout_s") if cells.get("declared_timeout_s") else None
    kind = kind_of(tool)
    # As in a live run: a call that only starts background work waits for none of it.
    if background and kind == "subagent":
        kind = "other"
    return PastCall(
        project=cells.get("project", ""),
        start=_seconds(cells, "start_s"),
        tool=tool,
        kind=_choice(cells, "kind", _KINDS, kind),
        command=cells.get("command") or None,
        timeout=None if background else timeout,
        background=background,
        duration=_seconds(cells, "duration_s"),
        healthy=_choice(cells, "outcome", _HEALTHY, True),
    )


def _seconds(cells: dict[str, str], name: str) -> float:
    try:
        seconds = float(cells[name])
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MAX_SECONDS:
        raise InputError(
            f"{name} must be seconds from 0 to {MAX_SECONDS:g}, written like 1234.5,"
            f" not {cells[name]!r:.40}"
        )
    return seconds


def _choice(cells: dict[str, str], name: str, choices: dict[str, T], default: T) -> T:
    word = cells.get(name, "").lower()
    if word and word not in choices:
        known = ", ".join(choice for choice in choices if "." not in choice)
        raise InputError(f"{name} must be one of {known}, not {cells[name]!r:.40}")
    return choices.get(word, default)
