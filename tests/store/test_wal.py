"""Checkpoints never meet a commit, which is what SQLite's WAL-reset bug needs."""

import os
import sqlite3
from contextlib import closing

import pytest
import trio

from supervisor import Job, open_supervisor
from supervisor._store.engine import schema, wal
from supervisor.testing import Scripted, say


def write(db, megabytes):
    db.execute("CREATE TABLE IF NOT EXISTS filler (data)")
    db.execute("INSERT INTO filler VALUES (zeroblob(?))", [megabytes << 20])


def test_sqlite_makes_no_checkpoint_of_its_own(path, other):
    before = path.stat().st_size
    write(other, 6)
    assert path.stat().st_size == before
    wal.checkpoint_if_due(other, str(path))
    assert path.stat().st_size > 6 << 20


@pytest.mark.parametrize(
    "checkpoint", [wal.checkpoint_if_due, lambda db, path: wal.empty(db)], ids=["due", "empty"]
)
def test_nobody_can_write_during_ours(path, other, monkeypatch, checkpoint):
    write(other, 6)
    refusals = []

    def intrude(sql):
        if "wal_checkpoint" in sql:
            try:
                intruder.execute("INSERT INTO filler VALUES (1)")
            except sqlite3.OperationalError as error:
                refusals.append(str(error))

    def traced(name, connect=sqlite3.connect):
        db = connect(name)
        db.set_trace_callback(intrude)
        return db

    with closing(schema.connect(str(path))) as intruder:
        monkeypatch.setattr(sqlite3, "connect", traced)
        checkpoint(other, str(path))
        assert refusals == ["database is locked"]
        intruder.execute("INSERT INTO filler VALUES (1)")
    assert os.path.getsize(f"{path}-wal") <= wal.LONGEST_LOG


async def test_the_log_of_a_busy_store_stays_short(path, monkeypatch):
    monkeypatch.setattr(wal, "LONGEST_LOG", 200_000)
    async with open_supervisor(store=path) as supervisor:
        for number in range(30):
            await supervisor.run(Job("Work", agent=Scripted(say(f"{number} " * 20_000))))
        log = await trio.Path(f"{path}-wal").stat()
        assert log.st_size < 1_000_000 < path.stat().st_size
