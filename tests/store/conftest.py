import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from supervisor._cli import cli
from supervisor._store.engine import schema


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "store.db"


@pytest.fixture
def ask(path):
    """Run SQL on the store from outside, as any other program would."""

    def ask(sql, *parameters):
        with closing(sqlite3.connect(path)) as db, db:
            return db.execute(sql, parameters).fetchall()

    return ask


@pytest.fixture
def look(path):
    """Run a command on the store, in this process, and return its stdout."""

    def look(*arguments):
        argv = [*arguments, "--store", str(path)]
        return CliRunner().invoke(cli, argv, standalone_mode=False, catch_exceptions=False).stdout

    return look


@pytest.fixture
def other(path, monkeypatch):
    """Another program's connection, whose locks nobody waits long for."""
    monkeypatch.setattr(schema, "BUSY_SECONDS", 0.01)
    with closing(schema.connect(str(path))) as db:
        yield db
