"""The statements that wait for the next commit."""

import logging
import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

import attrs

MAX_STATEMENTS = 100_000
MAX_BYTES = 32 << 20
SMALL = 16 << 10  # bytes; a statement that is no larger never makes way for another
ROWS_AT_ONCE = 50

# A row that holds all of its statement's parameters, and nothing else.
_ROW = re.compile(r"(?<= VALUES )\([?, ]+\)(?=[^?]*$)")
_REFUSALS = (sqlite3.IntegrityError, sqlite3.DataError, UnicodeError, OverflowError)

logger = logging.getLogger("supervisor")


@attrs.define(eq=False)
class Statement:
    sql: str
    parameters: Sequence[Any]
    expendable: bool = False
    """Whether it may be dropped, as when a later statement will say the same."""
    bulky: bool = False
    """Whether it concerns text that can wait for room, while later statements go ahead of it."""
    size: int = 0
    """The memory that its text takes, in bytes."""
    set_aside_in: int = 0
    """The number of the file that has a copy of it, if one does."""
    is_settled: bool = False
    """Whether it has been committed or given up."""

    @property
    def is_needed(self) -> bool:
        """Whether it belongs in a commit that is short of room."""
        return not self.bulky and not (self.expendable and self.size > SMALL)


@attrs.define
class _Load:
    count: int = 0
    size: int = 0

    def add(self, statement: Statement) -> None:
        self.count += 1
        self.size += statement.size

    @property
    def is_full(self) -> bool:
        return self.count >= MAX_STATEMENTS or self.size >= MAX_BYTES


class Backlog:
    """Statements in the order in which they were made, up to a number and a size.

    Bulky ones are counted apart, since they may wait for hours while the others go through.
    """

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.is_stalled = False
        """Whether the latest commit left anything behind."""
        self._bulky = _Load()
        self._others = _Load()

    def add(self, statement: Statement) -> bool:
        """Return False if the statement was dropped for lack of room."""
        for value in statement.parameters:
            if isinstance(value, str):
                statement.size += value.__sizeof__()
        load = self._load_of(statement)
        if load.is_full:
            is_stuck_text = self.is_stalled and statement.bulky and statement.size > SMALL
            if statement.expendable or is_stuck_text:
                return False
        self.statements.append(statement)
        load.add(statement)
        return True

    def remove_settled(self) -> None:
        self.statements = [statement for statement in self.statements if not statement.is_settled]
        self._bulky = _Load()
        self._others = _Load()
        for statement in self.statements:
            self._load_of(statement).add(statement)

    def _load_of(self, statement: Statement) -> _Load:
        return self._bulky if statement.bulky else self._others


def that_fit(statements: Iterable[Statement], room: float) -> list[Statement]:
    """Return the statements that are needed, and the first `room` bytes of the rest."""
    chosen = []
    for statement in statements:
        if not statement.is_needed:
            room -= statement.size
        if statement.is_needed or room >= 0:
            chosen.append(statement)
    return chosen


def execute(db: sqlite3.Connection, statements: Iterable[Statement]) -> None:
    """Run `statements` in their order, and insert a run of small rows many at a time.

    Each call into SQLite gives up the GIL, and a busy loop keeps it for milliseconds. Row by row,
    the store's thread would fall ever further behind an agent that floods us with calls.
    """
    for _, alike in groupby(statements, lambda statement: statement.sql):
        while some := list(islice(alike, ROWS_AT_ONCE)):
            if not _insert_together(db, some):
                for statement in some:
                    _execute_alone(db, statement)


def _insert_together(db: sqlite3.Connection, alike: Sequence[Statement]) -> bool:
    """Insert all of these rows or none of them, and return whether they went in."""
    # SQLite keeps a compiled statement for each number of rows, so only one number is used.
    if len(alike) < ROWS_AT_ONCE or any(statement.size > SMALL for statement in alike):
        return False
    sql, is_insert = _ROW.subn(lambda row: ", ".join([row[0]] * len(alike)), alike[0].sql)
    if is_insert:
        with suppress(*_REFUSALS):
            db.execute(sql, [value for statement in alike for value in statement.parameters])
            return True
    return False


def _execute_alone(db: sqlite3.Connection, statement: Statement) -> None:
    try:
        db.execute(statement.sql, statement.parameters)
    except _REFUSALS as error:
        # It would fail in every later commit too, and take all other records with it.
        logger.error("the store refused one record: %s", error)
