"""Writing what a job's agent says, thinks and warns of."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import attrs

from .codec import storable

if TYPE_CHECKING:  # A command that only reads need not wait for Trio.
    from .engine.store import Store

TextKind = Literal["text", "thinking", "diagnostic"]

# All three are in characters.
KEPT_TEXT = 4 << 20  # of one job; older text makes way for newer
_ROW = 256 << 10
_TRIM_AFTER = KEPT_TEXT // 4

_TRIM = """
    DELETE FROM texts WHERE job = ? AND kind != 'diagnostic' AND rowid <= (
        SELECT max(id) FROM (
            SELECT rowid AS id, sum(length(text)) OVER (ORDER BY rowid DESC) AS from_end
            FROM texts WHERE job = ? AND kind != 'diagnostic'
        ) WHERE from_end > ?
    )
"""


@attrs.define
class _Passage:
    """Pieces of one kind that came one after another."""

    kind: TextKind
    parent: str | None
    at: float
    pieces: list[str]


@attrs.frozen
class _Row:
    kind: TextKind
    parent: str | None
    at: float
    text: str


class TextLog:
    """Gathers one job's streamed text into few rows, masks it, and keeps only its end.

    Text is masked before any of it is dropped, so that no cut can fall inside a secret.
    """

    def __init__(self, store: Store, key: str) -> None:
        self.attempt = ""
        """The token of the attempt that text belongs to."""
        self._store = store
        self._key = key
        self._passages: list[_Passage] = []
        self._gathered = 0
        self._held: dict[tuple[TextKind, str | None], str] = {}
        self._rows: list[_Row] = []
        self._total = 0
        self._since_trim = 0
        self._has_said_it_is_cut = False

    def add(self, at: float, kind: TextKind, text: str, parent: str | None = None) -> None:
        passages = self._passages
        if (
            passages
            and (last := passages[-1]).kind == kind != "diagnostic"
            and last.parent == parent
        ):
            last.pieces.append(text)
        else:
            passages.append(_Passage(kind, parent, at, [text]))
        self._gathered += len(text)
        # The next save may be seconds away, while a locked store is waited for.
        if self._gathered > _TRIM_AFTER:
            self._mask_passages()

    def save(self, at: float, *, whole: bool = False) -> None:
        """Unless `whole`, an ending that may be the start of a secret waits for what follows."""
        self._mask_passages()
        while whole and self._held:
            (kind, parent), text = self._held.popitem()
            self._rows.append(_Row(kind, parent, at, text))
        rows = self._rows
        self._rows = []
        all_queued = all([self._insert(row) for row in rows])  # noqa: C419 - each must be tried
        if self._total > KEPT_TEXT:
            self._trim()
            self._say_it_is_cut(
                at, f"only the last {KEPT_TEXT:,} characters of its text are stored"
            )
        elif not all_queued:
            self._say_it_is_cut(at, "some of its text was not stored, since the store fell behind")

    def discard(self) -> None:
        """Mark what the last attempt said."""
        self._store.write(
            "UPDATE texts SET discarded = 1 WHERE job = ? AND attempt = ? AND kind != 'diagnostic'",
            *(self._key, self.attempt),
            bulky=True,
        )

    def _mask_passages(self) -> None:
        secrets = self._store.secrets
        for passage in self._passages:
            stream = passage.kind, passage.parent
            text = self._held.pop(stream, "") + "".join(passage.pieces)
            if passage.kind == "diagnostic":
                text = secrets.mask(text)
            else:
                text, held = secrets.mask_stream(text)
                if held:
                    self._held[stream] = held
                self._total += len(text)
            for start in range(0, len(text), _ROW):
                self._rows.append(_Row(*stream, passage.at, text[start : start + _ROW]))
        self._passages = []
        self._gathered = 0
        if self._total > KEPT_TEXT:
            self._drop_older_rows()

    def _drop_older_rows(self) -> None:
        kept = []
        size = 0
        for row in reversed(self._rows):
            if row.kind == "diagnostic" or size <= KEPT_TEXT:
                kept.append(row)
                size += len(row.text)
        self._rows = kept[::-1]

    def _insert(self, row: _Row, *, expendable: bool = True) -> bool:
        self._since_trim += len(row.text)
        return self._store.write(
            "INSERT INTO texts (job, attempt, at, kind, parent, text) VALUES (?, ?, ?, ?, ?, ?)",
            *(self._key, self.attempt, row.at, row.kind),
            *(row.parent and storable(row.parent), storable(row.text)),
            expendable=expendable,
            bulky=True,
        )

    def _trim(self) -> None:
        if self._since_trim > _TRIM_AFTER:
            self._since_trim = 0
            self._store.write(_TRIM, self._key, self._key, KEPT_TEXT, bulky=True)

    def _say_it_is_cut(self, at: float, message: str) -> None:
        if not self._has_said_it_is_cut:
            self._has_said_it_is_cut = True
            self._insert(_Row("diagnostic", None, at, message), expendable=False)
