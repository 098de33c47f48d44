"""`--ui` on each command, and the batches and teams behind them."""

import json
import signal
import subprocess
from contextlib import asynccontextmanager

import click
import pytest
import trio

from supervisor import Job, Retry, open_supervisor
from supervisor._cli._ui import parse_address
from supervisor.agents import AgentError
from supervisor.batch import BatchSettings, run_batch
from supervisor.live import LiveView, open_live_view
from supervisor.team import open_team
from tests.ui.rig import PATIENCE, connect, live, until

CONFIG = """
[agents.slow]
kind = "command"
command = ["sh", "-c", "sleep 600"]

[team.members.one]
agent = "slow"
"""


@asynccontextmanager
async def running(folder, *arguments):
    """The command's process, and a client of its live view."""
    process = await trio.lowlevel.open_process(
        ["supervisor", *arguments, "--store", "s.db"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    try:
        with trio.fail_after(PATIENCE):
            said = b""
            while not said.partition(b"Live view: ")[2].count(b"\n"):
                said += await anext(process.stderr)
            url = said.decode().partition("Live view: ")[2].split()[0]
            view = LiveView(url, url.replace("http", "ws", 1).replace("/?", "/api?"), True)
            async with connect(view) as client:
                await client.ask("follow")
                yield process, client
    finally:
        process.terminate()
        await process.wait()
        await process.stderr.aclose()


@pytest.mark.parametrize("command", [("run", "--ui", "Wait"), ("batch", "--ui", "jobs.jsonl")])
async def test_a_job_is_cancelled_from_the_view_and_found_again_later(command, tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG)
    (tmp_path / "jobs.jsonl").write_text(json.dumps({"id": "a", "prompt": "Wait"}))
    options = "--config", "c.toml", "--agent", "slow"
    async with running(tmp_path, *command, *options) as (process, client):
        (job,) = await until(lambda: [j for j in client.jobs.values() if j["state"] == "working"])
        assert await client.ask("cancel", job=job["key"]) is None
        assert await process.wait() == 1
        assert await until(lambda: client.closed) == 1001
        assert client.jobs[job["id"]]["status"] == "cancelled"
    async with running(tmp_path, "ui") as (process, client):
        assert (await until(lambda: client.jobs))[job["id"]]["status"] == "cancelled"
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 130


async def test_serve_takes_a_message(tmp_path):
    (tmp_path / "c.toml").write_text(CONFIG)
    async with running(tmp_path, "serve", "--config", "c.toml", "--ui-address", "0") as (_, client):
        assert await client.ask("send", to="team/one", text="Hello") is None
        (job,) = (await until(lambda: client.jobs)).values()
    assert (job["conversation"], job["prompt"]) == ("team/one", "Hello")


def test_ui_makes_no_store(tmp_path):
    path = tmp_path / "typo.db"
    done = subprocess.run(["supervisor", "ui", "--store", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"supervisor: there is no store at {path}\n")
    assert not path.exists()


def test_addresses():
    assert parse_address(None, None, "8000") == ("127.0.0.1", 8000)
    assert parse_address(None, None, ":8000") == ("127.0.0.1", 8000)
    assert parse_address(None, None, "[::1]:80") == ("::1", 80)
    for text in ("", "host", "70000", "http://host:80"):
        with pytest.raises(click.BadParameter):
            parse_address(None, None, text)


async def test_a_batch_retries_a_failed_job_and_cancels_a_queued_one(tmp_path, nursery):
    tries, release, results = [], trio.Event(), []

    async def flaky(ctx):
        tries.append(ctx)
        if len(tries) == 1:
            raise AgentError("rejected", "not this time")

    async def hold(ctx):
        await release.wait()

    async def run(supervisor):
        jobs = [
            Job("Try", id="flaky", agent=flaky),
            Job("Hold", id="hold", agent=hold),
            Job("Later", id="later", agent=hold, after="hold"),
        ]
        settings = BatchSettings(stagger=0)
        results.append(await run_batch(supervisor, jobs, name="night", settings=settings))

    def statuses():
        latest = {j["key"]: j for page in client.of("jobs") for j in page["jobs"]}.values()
        return {job["id"]: job["status"] for job in latest if not job["replaced"]}

    async with live(store=tmp_path / "s.db") as (supervisor, view), connect(view) as client:
        nursery.start_soon(run, supervisor)
        await client.ask("follow")
        await until(lambda: statuses() == {"flaky": "failed", "hold": None, "later": None})
        assert (await client.first("batches"))["running"]
        assert await client.ask("retry", job=client.jobs["flaky"]["key"]) is None
        assert await client.ask("cancel", job=client.jobs["later"]["key"]) is None
        await until(
            lambda: statuses() == {"flaky": "succeeded", "hold": None, "later": "cancelled"}
        )
        release.set()
        await until(lambda: results)


async def test_one_gate_is_opened_and_another_refused():
    done = []

    async def work(ctx):
        done.append(ctx.prompt)

    async with (
        open_supervisor(retry=Retry(backoff=0)) as supervisor,
        open_team(supervisor, {"ops": work}) as team,
        open_live_view(supervisor, team=team) as view,
        connect(view) as client,
    ):
        await team.dispatch("ops", "Ship it", id="ship", gate="Is it Friday?")
        await team.dispatch("ops", "Drop it", id="drop", gate="Are you sure?")
        await until(lambda: len(client.status.get("gates", ())) == 2)
        gate = {"id": "ship", "worker": "ops", "text": "Is it Friday?", "prompt": "Ship it"}
        assert client.status["gates"][0] == gate
        assert done == []
        assert await client.ask("refuse_gate", gate="drop") is None
        assert await client.ask("open_gate", gate="ship") is None
        assert "nothing named" in await client.ask("open_gate", gate="drop")
        await until(lambda: done and not client.status["gates"])
        assert ["Ship it" in prompt for prompt in done] == [True]
        await team.stop("ops")
        await until(lambda: client.status["conversations"][0]["note"] == "a person has stopped it")
