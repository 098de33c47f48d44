"""A service finds its jobs again, and carries them on."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from supervisor import BusyError, InputError, Job, event, open_supervisor
from supervisor.agents import Native
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, fail, say

ROOT = Path(__file__).parents[2]
QUICK = Scripted(say("Done."))
SLOW = Scripted(call("make", 100), say("Built."))


async def crawl(ctx):
    if ctx.checkpoint:
        return f"{ctx.task} from {ctx.checkpoint.state}, with {dict(ctx.env)}"
    ctx.save(900)
    await trio.sleep_forever()
    return None


async def interrupt(store, *jobs, **settings):
    async with open_supervisor(store=store, **settings) as supervisor:
        runs = [supervisor.start(job) for job in jobs]
        await supervisor.shutdown(grace=1)
    return runs


async def ids(supervisor, **wanted):
    return [record.id for record in await supervisor.jobs(**wanted)]


async def test_jobs_are_found_by_status_and_labels(autojump_clock):
    async with open_supervisor(wall_clock=lambda: 1000 + trio.current_time()) as supervisor:
        await supervisor.run(Job("Go", id="a", agent=QUICK, labels={"user": "x", "kind": "fix"}))
        await supervisor.run(Job("Go", id="b", agent=Scripted(fail("login")), labels={"user": "x"}))
        supervisor.start(Job("Build", id="c", agent=SLOW, labels={"user": "y"}))
        await run_batch(supervisor, [Job("Go", id="in-batch", agent=QUICK)], name="night")
        turn = (await supervisor.conversation("room", agent=QUICK)).send("Hello")
        await turn.wait()

        assert await ids(supervisor) == ["a", "b", "c"]
        assert await ids(supervisor, last=2) == ["b", "c"]
        assert await ids(supervisor, labels={"user": "x"}) == ["a", "b"]
        assert await ids(supervisor, labels={"user": "x", "kind": "fix"}) == ["a"]
        assert await ids(supervisor, labels={"user": "x"}, status="succeeded", last=1) == ["a"]
        assert await ids(supervisor, status="working") == ["c"]
        live = await supervisor.job("c")
        assert (live.prompt, live.labels, live.outcome) == ("Build", {"user": "y"}, None)
        assert live.created == 1000
        assert (await supervisor.job("b")).outcome.cause.kind == "login"
        assert (await supervisor.job(turn.id)).outcome == turn.outcome
        assert (await supervisor.job("in-batch")).status == "succeeded"
        assert await supervisor.job("nobody") is None
        with pytest.raises(InputError, match="status must be one of"):
            await supervisor.jobs(status="running")


async def test_only_the_latest_run_of_an_id_counts(tmp_path, autojump_clock):
    await interrupt(tmp_path / "db", Job("Crawl", id="a", agent=crawl))
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        await supervisor.run(Job("Again", id="a", agent=Scripted(say("x" * 20_000))))
        assert await ids(supervisor, status="interrupted") == []
        [record] = await supervisor.jobs()
        assert (record.prompt, len(record.outcome.text)) == ("Again", 20_000)


async def test_a_running_id_is_refused_until_it_has_ended(autojump_clock):
    async with open_supervisor() as supervisor:
        job = Job("Build", id="a", agent=SLOW)
        run = supervisor.start(job)
        with pytest.raises(BusyError, match="a is already running"):
            supervisor.start(job)
        with pytest.raises(BusyError):
            await supervisor.resume("a", agent=SLOW)
        assert (await run.wait()).status == "succeeded"
        assert (await supervisor.run(job)).status == "succeeded"


async def test_two_supervisors_on_one_store_never_both_run_an_id(tmp_path, autojump_clock):
    await interrupt(tmp_path / "db", Job("Build", id="a", agent=SLOW))
    async with (
        open_supervisor(store=tmp_path / "db") as one,
        open_supervisor(store=tmp_path / "db") as other,
    ):
        first = await one.resume("a", agent=SLOW)
        with pytest.raises(BusyError):
            await other.resume("a", agent=SLOW)
        second = await other.run(Job("Build", id="a", agent=SLOW))
        assert (second.attempts, second.cause.message) == (0, "the job a is already running")
        await first.wait()
        assert (await other.job("a")).status == "succeeded"


async def test_a_resumed_job_has_its_settings_and_its_secrets_are_passed_again(
    tmp_path, autojump_clock
):
    env = {"REGION": "north", "API_TOKEN": "hunter2-hunter2"}
    settings = {"cwd": tmp_path, "model": "m", "limits": {"calls": 7}, "labels": {"user": "x"}}
    job = Job("Use hunter2-hunter2", id="a", agent=crawl, env=env, attempts=2, **settings)
    await interrupt(tmp_path / "db", job)
    assert not any(
        b"hunter2" in file.read_bytes() for file in tmp_path.glob("db*") if file.is_file()
    )

    async with open_supervisor(store=tmp_path / "db") as supervisor:
        with pytest.raises(InputError, match="give API_TOKEN of a again"):
            await supervisor.resume("a", agent=crawl)
        secret = {"API_TOKEN": env["API_TOKEN"]}
        with pytest.raises(InputError, match="cannot hold the agent of a"):
            await supervisor.resume("a", env=secret)
        run = await supervisor.resume("a", agent=crawl, env=secret)
        assert run.job == job
        assert (await run.wait()).text == f"Use hunter2-hunter2 from 900, with {env}"
        with pytest.raises(InputError, match="not interrupted: its status is succeeded"):
            await supervisor.resume("a", agent=crawl, env=secret)
        with pytest.raises(InputError, match="there is no job b"):
            await supervisor.resume("b")


async def test_a_job_that_never_left_the_queue_is_resumed_from_its_start(tmp_path, autojump_clock):
    jobs = Job("Crawl", id="a", agent=crawl), Job("Go", id="b", agent=QUICK, after="a")
    await interrupt(tmp_path / "db", *jobs)
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        assert await ids(supervisor, status="interrupted") == ["a", "b"]
        early = await (await supervisor.resume("b", agent=QUICK)).wait()
        assert (early.status, early.attempts) == ("interrupted", 0)
        await supervisor.resume("a", agent=crawl)
        outcome = await (await supervisor.resume("b", agent=QUICK)).wait()
    assert (outcome.text, QUICK.messages[-1].text) == ("Done.", "Go")


async def test_another_agent_is_not_given_the_first_ones_conversation(tmp_path, autojump_clock):
    await interrupt(tmp_path / "db", Job("Build", id="a", agent=SLOW, model="its own"))

    async def other(ctx):
        return f"{ctx.model} {ctx.checkpoint.conversation_id} {ctx.checkpoint.cut_off[0].call}"

    async with open_supervisor(store=tmp_path / "db") as supervisor:
        run = await supervisor.resume("a", agent=other)
    assert run.outcome.text == "None None shell: make"


async def test_numbers_go_on_rising_after_a_restart(tmp_path, autojump_clock):
    [run] = await interrupt(tmp_path / "db", Job("Crawl", id="a", agent=crawl))
    *_, last = [item async for item in run.events()]
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        run = await supervisor.resume("a", agent=crawl)
    later = [item async for item in run.events(since=last.seq)]
    assert later[0] == event.StateChanged("a", later[0].at, "working")
    assert later[0].seq > last.seq


async def test_a_shutdown_during_a_resume_leaves_the_job_interrupted(tmp_path):
    await interrupt(tmp_path / "db", Job("Go", id="a", agent=QUICK, after="never started"))
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        store = supervisor._services.store
        transact = store.transact

        async def shut_down_meanwhile(change):
            found = await transact(change)
            await supervisor.shutdown()
            return found

        store.transact = shut_down_meanwhile
        with pytest.raises(trio.ClosedResourceError):
            await supervisor.resume("a", agent=QUICK)
        assert await ids(supervisor, status="interrupted") == ["a"]


async def test_a_version_1_store_is_read_and_no_job_goes_on_without_its_check(tmp_path):
    store = shutil.copy(ROOT / "tests/store/fixtures/v1.db", tmp_path)
    async with open_supervisor(store=store) as supervisor:
        assert (await supervisor.job("mended")).outcome.status == "succeeded"
        await supervisor.run(Job("Go", id="old", agent=QUICK))
        forget = "UPDATE jobs SET spec = NULL, status = NULL, outcome = NULL, owner_pid = 0"
        await supervisor._services.store.transact(
            lambda db: db.execute(f"{forget} WHERE id = 'old'")
        )
        with pytest.raises(InputError, match="did not store its settings"):
            await supervisor.resume("old", agent=QUICK)


async def test_a_real_agent_and_its_check_come_back_from_the_store(tmp_path):
    native = Native(command=[sys.executable, str(ROOT / "examples/native_agent.py")], name="mine")
    agent = Native(command=native.command, fallback=[native])
    prompt = "$ echo once >> log; sleep 60\n$ echo finished"
    job = Job(prompt, id="a", agent=agent, cwd=tmp_path, check="cat log")
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        supervisor.start(job)
        while not (tmp_path / "log").exists():  # noqa: ASYNC110
            await trio.sleep(0.01)
        await supervisor.shutdown()
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        run = await supervisor.resume("a")
    assert run.job == job
    assert (run.outcome.text, run.outcome.check_output.strip()) == ("finished", "once")


async def test_paths_in_a_job_mean_the_same_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logo.gif").write_bytes(b"GIF89a")
    job = Job("Go", id="a", agent=SLOW, images="logo.gif", check=["test", "-e", Path("logo.gif")])
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        supervisor.start(job)
        await supervisor.shutdown()
    monkeypatch.chdir(ROOT)
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        run = await supervisor.resume("a", agent=QUICK)
    assert (run.outcome.status, run.outcome.cause) == ("succeeded", None)


KILLED = """
import os, signal, trio
from supervisor import Job, open_supervisor

async def agent(ctx):
    await trio.sleep(0.2)
    ctx.save(900)
    await trio.sleep(1)
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with open_supervisor(store="db", concurrency=1) as supervisor:
        supervisor.start(Job("Crawl", id="a", agent=agent))
        supervisor.start(Job("Wait", id="b", agent=agent))

trio.run(main)
"""


@pytest.mark.slow
async def test_what_an_agent_only_saved_survives_a_kill(tmp_path):
    command = [sys.executable, "-c", KILLED]
    killed = await trio.run_process(command, cwd=tmp_path, check=False, stdin=subprocess.DEVNULL)
    assert killed.returncode == -signal.SIGKILL
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        records = await supervisor.jobs(status="interrupted")
        assert [(r.id, r.outcome.status) for r in records] == [(id, "interrupted") for id in "ab"]
        run = await supervisor.resume("a", agent=crawl)
    assert run.outcome.text == "Crawl from 900, with {}"
