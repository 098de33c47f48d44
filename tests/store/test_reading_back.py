"""The store says what is so of jobs that run elsewhere, were killed, or have damaged rows."""

import shutil
import sqlite3
import subprocess
import sys

import attrs
import pytest
import trio

from supervisor import InputError, Job, StoreError, open_supervisor
from supervisor._core.launch_record import LaunchRecord
from supervisor._os import tree
from supervisor._runtime import record
from supervisor._runtime.supervisor import runner_of
from supervisor._store import history, job_rows, queries
from supervisor._store.engine import owners, schema
from supervisor._store.engine.store import open_store
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, fail, say, think
from tests.store import sample


@pytest.fixture
def pids_are_hidden(monkeypatch):
    """This is how it is in another container."""
    monkeypatch.setattr(tree, "is_running", lambda pid, started: False)


async def test_prune_spares_what_runs_where_its_pid_cannot_be_seen(
    path, look, pids_are_hidden, autojump_clock
):
    jobs = [Job("Work", id="a", agent=Scripted(call("make", 20), say("Done.")))]
    async with open_supervisor(store=path) as supervisor, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: run_batch(supervisor, jobs, name="night"))
        supervisor.start(attrs.evolve(jobs[0], id="single"))
        await trio.sleep(10)
        assert look("prune", "--older-than", "0") == "Deleted 0 jobs.\n"
        with pytest.raises(InputError, match="is running"):
            look("prune", "night")
    assert look("prune", "--older-than", "0").startswith("Deleted 2 jobs.")


async def test_a_conversation_that_is_open_in_another_container_is_refused(
    path, pids_are_hidden, autojump_clock
):
    async with open_supervisor(store=path) as first, open_supervisor(store=path) as second:
        await first.conversation("chat", agent=Scripted())
        with pytest.raises(InputError, match="open in another supervisor"):
            await second.conversation("chat", agent=Scripted())


async def test_a_new_process_with_the_same_pid_is_not_taken_for_the_old_owner(path):
    async with open_store(path) as store:
        pid, started = store.owner
        assert await store.read(lambda db: owners.is_alive(db, pid, started))
        assert not await store.read(lambda db: owners.is_alive(db, pid, started - 1))


def test_a_killed_owner_is_dead_and_its_file_is_cleared_away(path, other, pids_are_hidden):
    code = (
        "import sys; from supervisor._store.engine.owners import OwnerLock;"
        "OwnerLock(sys.argv[1], (7, 1.5)).hold(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as owner:
        owner.stdout.readline()
        assert owners.is_alive(other, 7, 1.5)
        assert not owners.is_alive(other, 7, 2.5)
        owner.kill()
    assert not owners.is_alive(other, 7, 1.5)
    next_owner = owners.OwnerLock(str(path), (8, 9.0))
    next_owner.hold()
    next_owner.release()
    assert list(path.parent.glob("store.db-locks/owners/*")) == []


async def test_a_call_that_a_kill_cut_off_has_its_length_and_does_not_run_for_ever(
    path, tmp_path, monkeypatch, pids_are_hidden
):
    monkeypatch.setattr(record, "HEARTBEAT", 0.05)
    killed = tmp_path / "killed.db"  # a copy, which has no owner

    def only_call(db):
        (row,) = job_rows.jobs_of(db, "night")
        return queries.calls(db, row.key)[0]

    def last_heard(db):
        return db.execute("SELECT coalesce(max(at), 0) FROM jobs").fetchone()[0]

    def jobs(*steps):
        return [Job("Work", id="a", agent=Scripted(*steps))]

    async with open_supervisor(store=path) as supervisor, trio.open_nursery() as nursery:
        store = runner_of(supervisor).services.store
        nursery.start_soon(lambda: run_batch(supervisor, jobs(call("make", 60)), name="night"))
        with trio.fail_after(20):
            while not await store.read(lambda db: db.execute("SELECT 1 FROM calls").fetchone()):  # noqa: ASYNC110
                await trio.sleep(0.02)
            start = (await store.read(only_call)).start
            while await store.read(last_heard) < start + 0.3:  # noqa: ASYNC110
                await trio.sleep(0.05)
        live = await store.read(only_call)
        with history.open_history(str(path)) as db:
            db.execute("VACUUM INTO ?", (str(killed),))
        nursery.cancel_scope.cancel()
    assert (live.status, live.duration >= 0.29) == ("running", True)

    with history.open_history(str(killed)) as db:
        db.execute("UPDATE batches SET owner_started = 1")  # or we would be taken for its owner
        cut_off = only_call(db)
        assert job_rows.find_jobs(db, "a")[0].outcome.elapsed >= 0.29
    assert (cut_off.status, cut_off.duration >= 0.29) == ("cut_off", True)

    async with open_supervisor(store=killed) as supervisor:
        await run_batch(supervisor, jobs(say("Skipped."), say("Done.")), name="night")
    with history.open_history(str(killed)) as db:
        assert only_call(db) == cut_off
        first, second = history.attempts(db, job_rows.find_jobs(db, "a")[0].key)
    assert "without warning" in first.cause.message
    assert cut_off.start + 0.29 <= first.ended_at <= second.at


async def test_a_retry_by_hand_goes_on_from_the_time_of_the_last_attempt(autojump_clock):
    job = Job(
        "Work", agent=Scripted(call("a", 5), think(20), fail("rejected"), call("b"), say("!"))
    )
    async with open_supervisor() as supervisor:
        runner = runner_of(supervisor)
        store = runner.services.store
        handle = runner.start(job)
        await handle.wait()
        key = handle.place.key
        checkpoint = await store.read(lambda db: queries.checkpoint(db, key))
        checkpoint = attrs.evolve(checkpoint, attempts=0, elapsed=0.0)
        outcome = await runner.start(job, checkpoint=checkpoint, place=handle.place).wait()
        first, second = await store.read(lambda db: history.attempts(db, key))
        calls = await store.read(lambda db: queries.calls(db, key))
    assert 25 <= first.ended_at <= second.at <= calls[1].start
    assert (outcome.status, outcome.elapsed < 5) == ("succeeded", True)


async def test_an_attempt_has_its_launch_masked_and_its_wall_clock_times(
    monkeypatch, autojump_clock
):
    monkeypatch.setenv("API_KEY", "hunter2-abcdef")
    launch = LaunchRecord(("agent", "--key=hunter2-abcdef"), "host", "/", {"sandbox": True})
    async with open_supervisor(wall_clock=lambda: 1000 + trio.current_time()) as supervisor:
        runner = runner_of(supervisor)
        handle = runner.start(Job("Work", agent=Scripted(call("ls", 10), say("Done."))))
        await trio.sleep(5)
        handle.record.launched(launch)
        await handle.wait()
        read = runner.services.store.read
        (attempt,) = await read(lambda db: history.attempts(db, handle.place.key))
        (row,) = await read(lambda db: job_rows.find_jobs(db, handle.id))
    assert attempt.launch == attrs.evolve(launch, command=("agent", "--key=[secret]"))
    times = attempt.started, attempt.ended, row.started, row.finished
    assert times == pytest.approx((1000, 1010, 1000, 1010), abs=0.5)


@pytest.mark.parametrize("junk", ["{", "[]", '{"id": [], "call": 1, "job": {}}'])
@pytest.mark.parametrize(
    "column", ["jobs.outcome", "jobs.head", "calls.record", "decisions.record", "attempts.cause"]
)
async def test_a_damaged_row_hides_no_other_and_reruns_nothing(
    path, ask, look, column, junk, autojump_clock
):
    path.parent.mkdir()
    shutil.copy(sample.FIXTURES / "v1.db", path)
    table, name = column.split(".")
    ask(f"UPDATE {table} SET {name} = ? WHERE {name} IS NOT NULL", junk)
    assert "1 succeeded" in look("status")
    assert "mended" in look("report", "night")
    assert "succeeded" in look("show", "mended")
    jobs = sample.jobs()
    async with open_supervisor(store=path) as supervisor:
        result = await run_batch(supervisor, jobs, name="night")
    assert [outcome.status for outcome in result.outcomes] == ["succeeded", "failed", "succeeded"]
    assert [len(job.agent.messages) for job in jobs] == [0, 0, 1]


async def test_an_sqlite_that_is_too_old_is_refused_at_once(path, monkeypatch):
    assert schema.sqlite_problem() is None
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StoreError, match=r"3\.32 or later is needed"):
        async with open_store(path):
            pytest.fail("it opened")
    assert not path.exists()
