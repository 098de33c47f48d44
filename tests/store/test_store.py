import logging
import sqlite3
import stat
from contextlib import closing

import pytest
import trio

from supervisor import Job, StoreError, event, open_supervisor
from supervisor._store import queries
from supervisor._store.engine import schema
from supervisor._store.engine.store import open_store
from supervisor.testing import Scripted, call, crash, hang, say, think
from tests.runtime.support import play


def ask(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


async def test_a_store_is_private_versioned_and_in_wal_mode(path):
    async with open_supervisor(store=path) as supervisor:
        await supervisor.run(Job("Work", agent=Scripted(say("Done."))))
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes.pop("store.db-locks") == 0o700
    assert modes == dict.fromkeys(["store.db", "store.db-wal", "store.db-shm"], 0o600)
    assert ask(path, "PRAGMA journal_mode") == [("wal",)]
    assert ask(path, "PRAGMA user_version") == [(len(schema.MIGRATIONS),)]


async def test_all_that_a_job_did_can_be_read_back(path, autojump_clock):
    steps = say("Hi \ud83d"), think(1), call("ls", result="a"), hang(), crash(), say("Done.")
    played = await play(*steps, store=path)
    [(key, status)] = ask(path, "SELECT key, status FROM jobs")
    async with open_store(path) as store:
        checkpoint = await store.read(lambda db: queries.checkpoint(db, key))
        decisions = await store.read(lambda db: queries.decisions(db, key))
    assert (status, decisions) == ("succeeded", played.of(event.Decision))
    assert [*checkpoint.calls, *checkpoint.cut_off] == played.records
    assert (checkpoint.text, checkpoint.thinking) == ("Hi ?\n\nDone.", "hmm ")
    assert ask(path, "SELECT number, resumed FROM attempts") == [(1, None), (2, "scripted")]


async def test_estimates_outlive_the_supervisor(path, autojump_clock):
    await play(*[call("make test", 40 + n) for n in range(5)], say("Done."), store=path)
    played = await play(call("make test"), say("Done."), store=path)
    assert played.records[0].deadline.samples == 5


def too_new(path):
    schema.connect(str(path)).close()
    ask(path, "PRAGMA user_version = 99")


def damaged(path):
    schema.connect(str(path)).close()
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (too_new, "version 99, too new"),
        (damaged, "corrupt|malformed"),
        (lambda path: path.write_text("my notes\n" * 100), "not a database"),
        (lambda path: ask(path, "CREATE TABLE recipes (name)"), "some other program's"),
    ],
)
async def test_a_file_that_is_not_ours_to_use_is_refused_untouched(tmp_path, spoil, message):
    path = tmp_path / "store.db"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        async with open_supervisor(store=path):
            pytest.fail("it opened")
    assert path.read_bytes() == before


async def test_several_supervisors_share_a_store_from_its_first_moment(path):
    async def use(name):
        async with open_supervisor(store=path) as supervisor:
            for n in range(5):
                agent = Scripted(call("ls", 0), say("Done."))
                await supervisor.run(Job("Work", agent=agent, id=f"{name}{n}"))

    async with trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(use, name)
    assert ask(path, "SELECT count(*), min(status) FROM jobs") == [(20, "succeeded")]
    assert ask(path, "SELECT count(*) FROM calls") == [(20,)]


async def test_a_locked_store_holds_up_no_job_and_catches_up(path, monkeypatch, caplog):
    monkeypatch.setattr(schema, "BUSY_SECONDS", 0.05)
    async with open_supervisor(store=path) as supervisor:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            outcome = await supervisor.run(Job("Work", agent=Scripted(call("ls", 0), say("Done."))))
    assert outcome.status == "succeeded"
    assert ask(path, "SELECT status FROM jobs") == [("succeeded",)]
    assert [(r.levelno, "locked" in r.message) for r in caplog.records] == [(logging.WARNING, True)]
