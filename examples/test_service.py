"""Tests of service.py, to copy for a service of your own.

    pip install pytest pytest-trio httpx2
    pytest -o trio_mode=true -o pythonpath=. test_service.py

What is about time runs under the mock clock, with a scripted agent and no worktree, so that an
hour takes milliseconds. What is about git runs on the real clock, in a repository made for it.
"""

import json
import subprocess
from contextlib import asynccontextmanager

import attrs
import httpx2 as httpx
import pytest
import trio
from service import BRANCH, Settings, lifespan, make_app

from supervisor.agents import Function
from supervisor.testing import Scripted, call, crash, fail, hang, say


@asynccontextmanager
async def serving(settings):
    """Leaving the block shuts the service down, as a restart would."""
    app = make_app(settings)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service")
    async with lifespan(settings, app), client:
        yield client


async def submit(client, id, prompt="Do it"):
    (await client.post("/jobs", json={"id": id, "prompt": prompt})).raise_for_status()


async def outcome_of(client, id):
    """The stream ends when the job does, and its last event has the outcome."""
    lines = (await client.get(f"/jobs/{id}/events")).text.splitlines()
    *_, last = (line.removeprefix("data: ") for line in lines if line.startswith("data: "))
    return json.loads(last)["outcome"]


# Under the mock clock. pytest-trio uses it only if the test itself takes the fixture.


@pytest.fixture
def scripted(tmp_path):
    def settings(*steps, fallback=()):
        agent = Scripted(*steps, name="main", fallback=fallback)
        return Settings(store=tmp_path / "jobs.db", agent=agent, check=None, worktrees=False)

    return settings


async def test_a_hang_is_stopped_and_a_slow_build_is_not(scripted, autojump_clock):
    settings = scripted(call("make", 1800, looks="working"), hang("git push"), say("Released."))
    async with serving(settings) as client:
        await submit(client, "release")
        outcome = await outcome_of(client, "release")
    assert (outcome["status"], outcome["elapsed"]) == ("succeeded", 1800 + 135)
    assert [stop["action"] for stop in outcome["stops"]] == ["stop"]


async def test_a_crash_is_retried(scripted, autojump_clock):
    async with serving(scripted(crash(), say("Done."))) as client:
        await submit(client, "job")
        assert (await outcome_of(client, "job"))["attempts"] == 2


async def test_another_agent_takes_over_in_an_outage(scripted, autojump_clock):
    spare = Scripted(say("Done."), name="spare")
    async with serving(scripted(fail("provider", "429"), fallback=[spare])) as client:
        await submit(client, "job")
        assert (await outcome_of(client, "job"))["agent"] == "spare"


async def test_jobs_wait_for_a_slot_and_one_can_be_cancelled(scripted, autojump_clock):
    settings = attrs.evolve(scripted(call("make", 60), say("Done.")), concurrency=1)
    async with serving(settings) as client:
        for id in ("first", "second", "third"):
            await submit(client, id)
        await trio.sleep(30)
        assert (await client.delete("/jobs/second")).json()["status"] == "cancelled"
        jobs = (await client.get("/jobs")).json()
        assert [job["status"] for job in jobs] == ["working", "cancelled", "queued"]
        await outcome_of(client, "third")
    assert trio.current_time() == pytest.approx(120)


async def test_a_restart_repeats_no_call(scripted, autojump_clock):
    settings = scripted(call("migrate", 10), call("make", 60), say("Done."))
    async with serving(settings) as client:
        await submit(client, "job")
        await trio.sleep(30)
    async with serving(settings) as client:
        outcome = await outcome_of(client, "job")
    assert (outcome["status"], outcome["attempts"], outcome["calls"]) == ("succeeded", 1, 2)
    assert [done.call.command for done in settings.agent.messages[-1].checkpoint.calls] == [
        "migrate"
    ]


async def test_a_bad_request_harms_no_other_job(scripted, autojump_clock):
    async with serving(scripted(call("make", 60), say("Done."))) as client:
        await submit(client, "job")
        for body in ([], {}, {"prompt": 3}, {"prompt": "Go", "id": 3}, {"prompt": "Go", "user": 3}):
            assert (await client.post("/jobs", json=body)).status_code == 400
        assert (await client.post("/jobs", json={"id": "job", "prompt": "Go"})).status_code == 409
        assert (await client.get("/jobs/nobody")).status_code == 404
        assert (await outcome_of(client, "job"))["status"] == "succeeded"


# On the real clock, with git.


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


@pytest.fixture
def real(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # Keep your own git config and worktrees out of it.
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    git(tmp_path, "init", "-q", repository := tmp_path / "project")
    git(repository, "config", "user.name", "Tests")
    git(repository, "config", "user.email", "tests@example.com")
    git(repository, "commit", "-q", "--allow-empty", "-m", "Begin")
    return Settings(store=tmp_path / "jobs.db", repository=repository)


async def test_results_are_merged_side_by_side_and_the_checkout_is_untouched(real):
    async def run_and_merge(id):
        await submit(client, id, f"{id} are ripe")
        assert (await outcome_of(client, id))["status"] == "succeeded"
        assert f"+{id} are ripe" in (await client.get(f"/jobs/{id}/diff")).text
        assert (await client.post(f"/jobs/{id}/merge")).json()["verdict"] == "merged"

    async with serving(real) as client, trio.open_nursery() as nursery:
        nursery.start_soon(run_and_merge, "apples")
        nursery.start_soon(run_and_merge, "pears")
    assert git(real.repository, "ls-tree", "--name-only", BRANCH) == "apples.txt\npears.txt\n"
    assert git(real.repository, "status", "--porcelain") == ""


async def test_a_conflict_is_left_out(real):
    async with serving(real) as client:
        codes = []
        for id in ("ripe", "rotten"):
            await submit(client, id, f"apples are {id}")
            await outcome_of(client, id)
            codes.append((await client.post(f"/jobs/{id}/merge")).status_code)
    assert codes == [200, 409]
    assert git(real.repository, "show", f"{BRANCH}:apples.txt") == "apples are ripe\n"


async def test_a_failed_check_goes_back_to_the_agent(real):
    async def untidy(ctx):
        is_told = "1:untidy" in ctx.prompt  # That is what the check printed.
        await trio.Path(ctx.cwd, "notes.txt").write_text("tidy\n" if is_told else "untidy \n")
        return "Done."

    async with serving(attrs.evolve(real, agent=Function(untidy))) as client:
        await submit(client, "job")
        outcome = await outcome_of(client, "job")
    assert (outcome["status"], outcome["attempts"]) == ("succeeded", 2)
