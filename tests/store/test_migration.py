"""A version 1 store becomes version 2 whole, or not at all."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from supervisor._store import history
from supervisor._store.engine import schema

VERSION_1 = Path(__file__).with_name("fixtures") / "v1.db"

# This kills itself as SQLite begins a statement that starts with the given words.
KILLED_WHILE_MIGRATING = """
import os, signal, sqlite3, sys
from supervisor._store.engine import schema

def kill_at(statement):
    if statement.strip().startswith(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

def connect(*arguments, original=sqlite3.connect, **options):
    db = original(*arguments, **options)
    db.execute("PRAGMA cache_size = 1")  # so that half-made changes reach the disk
    db.set_trace_callback(kill_at)
    return db

sqlite3.connect = connect
schema.connect(sys.argv[1])
"""


@pytest.fixture
def store(tmp_path):
    return str(shutil.copy(VERSION_1, tmp_path / "store.db"))


def dump(store):
    with closing(sqlite3.connect(store)) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


@pytest.mark.parametrize("statement", ["CREATE TABLE labels", "COMMIT"])
def test_a_kill_leaves_version_1_and_the_next_opening_migrates(store, statement):
    before = dump(store)
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_MIGRATING, store, statement], check=False
    )
    assert killed.returncode == -signal.SIGKILL
    assert dump(store) == before

    with history.open_history(store) as db:
        standing = {row.id: row.standing for row in history.jobs_of(db, "night")}
    assert standing == {"mended": "succeeded", "refused": "failed", "cut-off": "interrupted"}
    assert dump(store)[0] == (len(schema.MIGRATIONS),)


def test_a_version_1_process_that_has_the_store_open_can_go_on_writing(store):
    with closing(sqlite3.connect(store, isolation_level=None)) as older:
        # Version 1 writes to these without naming their columns.
        tables = ("calls", "decisions", "checkpoints", "estimates", "conversations")
        widths = [len(older.execute(f"SELECT * FROM {table}").description) for table in tables]
        schema.connect(store).close()
        for table, width in zip(tables, widths, strict=True):
            older.execute(f"INSERT INTO {table} VALUES ({', '.join('0' * width)})")
        assert older.total_changes == len(tables)
