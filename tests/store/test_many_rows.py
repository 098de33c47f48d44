"""A run of small rows goes into the store in few statements, with the same result as one by one."""

import sqlite3
from contextlib import closing

import pytest

from supervisor._store.engine.backlog import ROWS_AT_ONCE, Statement, execute

UPSERT = "INSERT INTO rows VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"


@pytest.fixture
def db():
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE rows (key PRIMARY KEY, value NOT NULL)")
        db.execute("BEGIN")
        yield db


def test_a_flood_of_rows_takes_few_statements_and_the_last_word_on_each_key_stands(db):
    states = ("running", "done")
    statements = [Statement(UPSERT, (key, state)) for key in range(501) for state in states]
    executed = []
    db.set_trace_callback(executed.append)
    execute(db, statements)
    assert len(executed) == 1000 // ROWS_AT_ONCE + 2
    assert db.execute("SELECT * FROM rows").fetchall() == [(key, "done") for key in range(501)]


@pytest.mark.parametrize("bad", [None, "\ud800", 1 << 70])
def test_a_refused_row_costs_none_of_its_neighbours(db, caplog, bad):
    values = [bad if key == 7 else "good" for key in range(ROWS_AT_ONCE)]
    execute(db, [Statement("INSERT INTO rows VALUES (?, ?)", row) for row in enumerate(values)])
    assert db.execute("SELECT count(*) FROM rows").fetchone() == (ROWS_AT_ONCE - 1,)
    assert caplog.text.count("refused one record") == 1


def test_a_run_of_updates_is_run_one_by_one(db):
    db.execute("INSERT INTO rows VALUES ('count', 0)")
    execute(db, [Statement("UPDATE rows SET value = value + ?", (1,))] * ROWS_AT_ONCE)
    assert db.execute("SELECT value FROM rows").fetchone() == (ROWS_AT_ONCE,)
