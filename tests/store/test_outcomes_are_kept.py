"""Whatever happens to the store, a finished job stays finished, or the caller gets an error."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
import trio

from supervisor import Job, StoreError, open_supervisor
from supervisor._runtime.supervisor import runner_of
from supervisor._store import history, job_rows
from supervisor._store.engine import set_aside
from supervisor._store.engine.store import open_store
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, say


def job(id="a"):
    return Job("Work", id=id, agent=Scripted(call("ls"), say("Done.")))


def doing(action, runs):
    async def agent(context):
        runs.append(context)
        await trio.sleep(1)
        action()
        await trio.sleep(1)
        return "Done."

    return [job("before"), Job("Work", id="last", agent=agent, after=["before"])]


async def night(path, jobs):
    async with open_supervisor(store=path) as supervisor:
        result = await run_batch(supervisor, jobs, name="night")
    return [(outcome.status, outcome.text) for outcome in result.outcomes]


def block(folder):
    """Put a file where the folder would be made."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.touch()


@pytest.mark.parametrize("has_room_beside_it", [True, False])
async def test_a_store_that_is_locked_to_the_end_gets_its_outcomes_next_time(
    path, other, has_room_beside_it, autojump_clock, caplog
):
    if not has_room_beside_it:
        block(path.with_name("store.db-locks") / "unsaved")
    runs = []
    jobs = doing(lambda: other.execute("BEGIN IMMEDIATE"), runs)
    assert await night(path, jobs) == [("succeeded", "Done.")] * 2
    assert ("store.db-locks/unsaved" in caplog.text) == has_room_beside_it

    with history.open_history(str(path)) as db:  # A reader sees them while it is still locked.
        assert [row.standing for row in job_rows.jobs_of(db, "night")] == ["succeeded"] * 2
    other.rollback()
    assert await night(path, jobs) == [("succeeded", "Done.")] * 2
    assert len(runs) == 1
    assert set_aside.waiting_files(str(path)) == []


async def test_outcomes_that_can_be_kept_nowhere_are_an_error(
    path, other, tmp_path, monkeypatch, autojump_clock
):
    block(path.with_name("store.db-locks") / "unsaved")
    block(tmp_path / "state")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with pytest.raises(StoreError, match=r"locked.*may run again"):
        await night(path, doing(lambda: other.execute("BEGIN IMMEDIATE"), []))


async def test_an_outcome_is_set_aside_before_anyone_hears_of_it_and_is_taken_in_once(
    path, other, ask, autojump_clock
):
    async with open_supervisor(store=path) as supervisor:
        other.execute("BEGIN IMMEDIATE")
        await supervisor.run(job())
        other.rollback()
        # The writer has not tried again yet, so this is what a kill would have left.
        assert ask("SELECT status FROM jobs") == []
        with history.open_history(str(path)):
            assert ask("SELECT status FROM jobs") == [("succeeded",)]
        await supervisor.run(job("b"))
    assert ask("SELECT count(*) FROM attempts") == [(2,)]
    assert ask("SELECT text FROM texts") == [("Done.",)] * 2


async def test_a_file_that_outlives_its_commit_is_not_taken_in_again(
    path, other, ask, monkeypatch, autojump_clock
):
    with monkeypatch.context() as as_if_killed:
        as_if_killed.setattr(set_aside.SetAside, "remove", lambda _: None)
        async with open_supervisor(store=path) as supervisor:
            other.execute("BEGIN IMMEDIATE")
            await supervisor.run(job())
            other.rollback()
    assert set_aside.waiting_files(str(path))
    with history.open_history(str(path)):
        assert ask("SELECT count(*) FROM attempts") == [(1,)]
    assert not set_aside.waiting_files(str(path))


def delete_folder(path):
    shutil.rmtree(path.parent)


def delete_only_the_file(path):
    path.unlink()


def delete_all_but_the_file(path):
    """This is what `git clean` does where `*.db` is ignored."""
    for suffix in ("-wal", "-shm"):
        os.unlink(f"{path}{suffix}")
    shutil.rmtree(f"{path}-locks")


def replace_with_another_store(path):
    delete_folder(path)
    with closing(history.connect(str(path))) as db:
        db.execute("INSERT INTO batches (name, started) VALUES ('theirs', 0)")


@pytest.mark.parametrize(
    "harm",
    [delete_folder, delete_only_the_file, delete_all_but_the_file, replace_with_another_store],
)
async def test_a_store_that_an_agent_deletes_is_put_back(path, ask, harm, autojump_clock, caplog):
    runs = []
    jobs = doing(lambda: harm(path), runs)
    await night(path, jobs)
    assert "we put it back" in caplog.text
    assert await night(path, jobs) == [("succeeded", "Done.")] * 2
    assert (len(runs), len(jobs[0].agent.messages)) == (1, 1)
    assert ask("PRAGMA integrity_check") == [("ok",)]
    assert ask("SELECT count(*) FROM calls") == [(1,)]
    assert len(ask("SELECT * FROM batches")) == 1 + (harm is replace_with_another_store)
    assert path.stat().st_mode & 0o777 == 0o600


async def test_two_writers_and_a_reader_all_follow_a_store_that_was_deleted(
    path, ask, autojump_clock
):
    async with (
        open_supervisor(store=path) as first,
        open_supervisor(store=path) as second,
        open_store(path) as reader,
    ):
        await first.run(job("a"))
        await second.run(job("b"))
        delete_folder(path)
        await first.run(job("c"))
        await second.run(job("d"))
        seen = await reader.read(lambda db: [row.id for row in job_rows.jobs_of(db, None)])
    assert sorted(seen) == ["a", "b", "c", "d"]
    assert ask("SELECT count(*), min(status) FROM jobs") == [(4, "succeeded")]


async def test_a_store_that_cannot_be_put_back_is_an_error(path, autojump_clock):
    def overwrite():
        delete_folder(path)
        path.parent.mkdir()
        path.write_text("my notes\n" * 100)

    with pytest.raises(StoreError, match="not a database"):
        await night(path, doing(overwrite, []))
    assert path.read_text() == "my notes\n" * 100


async def test_text_that_does_not_fit_does_not_hold_back_an_outcome(path, ask, autojump_clock):
    steps = call("cat", result="r" * 500_000), say("x" * 500_000)
    async with open_supervisor(store=path) as supervisor:
        db = runner_of(supervisor).services.store.database.connection
        (pages,) = db.execute("PRAGMA page_count").fetchone()
        db.execute(f"PRAGMA max_page_count = {pages + 20}")
        await supervisor.run(Job("Work", agent=Scripted(*steps)))
        assert ask("SELECT status FROM jobs") == [("succeeded",)]
        assert ask("SELECT length(record) < 5000 FROM calls") == [(True,)]
        assert ask("SELECT * FROM texts") == []
        db.execute("PRAGMA max_page_count = 100000")
    assert ask("SELECT sum(length(text)) FROM texts") == [(500_000,)]
    assert ask("SELECT length(record) > 500000 FROM calls") == [(True,)]
    with history.open_history(str(path)) as db:
        assert [row.outcome.text for row in job_rows.jobs_of(db, None)] == ["x" * 500_000]


async def test_one_record_that_the_store_refuses_costs_no_other(path, ask, autojump_clock, caplog):
    async with open_supervisor(store=path) as supervisor:
        runner_of(supervisor).services.store.write("INSERT INTO decisions VALUES (NULL, NULL)")
        await supervisor.run(job())
    assert ask("SELECT status FROM jobs") == [("succeeded",)]
    assert "refused one record" in caplog.text


async def test_a_change_that_fails_in_a_store_with_no_path_undoes_only_itself():
    def change(db):
        db.execute("INSERT INTO decisions VALUES ('undone', '')")
        raise sqlite3.OperationalError("no")

    async with open_store(None) as store:
        store.write("INSERT INTO decisions VALUES ('kept', '')")
        with pytest.raises(StoreError):
            await store.transact(change)
        rows = await store.read(lambda db: db.execute("SELECT job FROM decisions").fetchall())
    assert [job for (job,) in rows] == ["kept"]
