"""A version 1 store takes the present format whole, or not at all."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from supervisor import StoreError
from supervisor._store import history, job_rows
from supervisor._store.engine import owners, schema
from supervisor._store.engine.backlog import Statement
from supervisor._store.engine.set_aside import SetAside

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
        standing = {row.id: row.standing for row in job_rows.jobs_of(db, "night")}
    assert standing == {"mended": "succeeded", "refused": "failed", "cut-off": "interrupted"}
    assert dump(store)[0] == (len(schema.MIGRATIONS),)


def test_a_store_that_an_earlier_release_has_open_is_only_read(store):
    before = dump(store)
    older = owners.OwnerLock(store, (1, 1.0))
    older.hold()
    with pytest.raises(StoreError, match="an earlier release has it open"):
        schema.connect(store)
    with history.open_history(store) as db:
        assert len(list(job_rows.jobs_of(db, "night"))) == 3
    assert dump(store) == before
    older.release()
    schema.connect(store).close()
    assert dump(store)[0] == (len(schema.MIGRATIONS),)


def test_what_an_earlier_release_had_set_aside_is_taken_in_first(tmp_path):
    store = str(shutil.copy(VERSION_1.with_name("v2.db"), tmp_path))
    statements = [
        Statement("INSERT INTO checkpoints VALUES ('a', 0, '{}')", ()),
        Statement("UPDATE batches SET note = 'it waited', until = 1", ()),
    ]
    SetAside(store).save(statements)
    with history.open_history(store) as db:
        assert history.find_batch(db, "night").note == "it waited"


def test_a_files_batch_gets_the_files_real_path(store, tmp_path):
    (tmp_path / "link").symlink_to(".")
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE batches SET name = ?", (f"{tmp_path}/link/jobs.csv",))
        db.execute("UPDATE jobs SET batch = (SELECT name FROM batches) WHERE batch = 'night'")
    with history.open_history(store) as db:
        assert history.find_batch(db, f"{tmp_path}/link/jobs.csv").name == f"{tmp_path}/jobs.csv"
        assert len(list(job_rows.jobs_of(db, f"{tmp_path}/jobs.csv"))) == 3
