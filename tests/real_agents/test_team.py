"""A real Claude Code coordinates a real Codex, under a real `supervisor serve`."""

import json
import sys
import tempfile

import pytest
import trio

from tests.real_agents.rig import ANSWER, HANG
from tests.team.support import until_killed

SUPERVISOR = [sys.executable, "-m", "supervisor"]
CLI = '"$SUPERVISOR_CLI" team'
CONFIG = """
[agents.cat]
kind = "command"
command = ["cat"]

[tools."Bash"]
cold_start = 120

[tools.shell]
floor = 4
cold_start = 4

[pool]
size = 2

[team]
coordinator = "lead"
members.lead = { agent = "claude-code", permissions = "allow" }
members.dev = { agent = "codex", permissions = "allow" }
members.extra = { agent = "cat" }
"""


class Server:
    def __init__(self, rig, folder):
        (rig.folder / "team.toml").write_text(CONFIG)
        self.files = ["--config", rig.folder / "team.toml", "--store", rig.folder / "team.db"]
        self.socket = ["--socket", f"{folder}/team.sock"]

    def until_killed(self):
        return until_killed([*SUPERVISOR, "serve", *self.files, *self.socket])

    async def team(self, *words):
        argv = [*SUPERVISOR, "team", *words, "--json", *self.socket]
        return json.loads((await trio.run_process(argv, capture_stdout=True)).stdout)

    async def member(self, address):
        return next(m for m in (await self.team("status"))["members"] if m["address"] == address)

    async def until_done(self, address):
        while (member := await self.member(address))["unread"] or member["state"] != "idle":  # noqa: ASYNC110
            await trio.sleep(0.2)


@pytest.fixture
def server(rig):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for a socket
        yield Server(rig, folder)


async def test_a_team_delivers_a_result_once_through_a_hang_a_clear_and_a_kill(rig, server):
    inbox = rig.folder / "inbox"
    work = rig.plan(
        rig.shell("hang", HANG),
        rig.shell("long", "while true; do echo working; sleep 0.2; done"),
        rig.shell("last", f"{CLI} status --json > {rig.folder}/seen"),
        task="task-work",
    )
    # A login shell, which rebuilds PATH.
    order = f"bash -lc '{CLI} dispatch dev \"{work}\" --id build'"
    begin = rig.plan(rig.shell("order", order), task="task-lead")
    collect = rig.shell(
        "collect",
        f"{CLI} read --json | tee -a {inbox} | grep -o '^{{\"id\": [0-9]*' | cut -d' ' -f2"
        f" | xargs {CLI} ack",
    )
    by_plan = rig.model.choose
    rig.model.choose = lambda said: ("You are lead" in said and collect(said)) or by_plan(said)

    with trio.fail_after(200):
        async with server.until_killed():
            assert (await server.team("say", "lead", begin))["text"] == ANSWER
            await rig.wait_for("long")  # so the hang has been stopped, and the turn has gone on
            assert (await server.team("say", "lead", "/clear"))["status"] == "succeeded"
            await server.team("say", "extra", "take the coordinator's place in the pool")
            assert (await server.member("lead"))["state"] == "asleep"
            assert (await server.member("dev"))["state"] == "working"
            assert not inbox.exists()

        async with server.until_killed():
            await rig.wait_for("collect-end")
            await server.until_done("lead")

        async with server.until_killed() as process:
            status = await server.team("status")
            process.terminate()
            await process.wait()

    [delivery] = map(json.loads, inbox.read_text().splitlines())
    assert [(mail["sender"], mail["text"]) for mail in delivery["mail"]] == [
        ("supervisor", f"Task build, given to dev: succeeded.\n\n{ANSWER}")
    ]
    assert [(t["state"], t["dispatches"], t["givers"]) for t in status["tasks"]] == [
        ("succeeded", 1, ["lead"])
    ]
    assert {(member["state"], member["unread"]) for member in status["members"]} == {("asleep", 0)}
    assert json.loads((rig.folder / "seen").read_text())["you"] == "dev"
    counts = {name: len(rig.times(name)) for name in ("order", "hang", "hang-end", "long", "last")}
    assert counts == {"order": 1, "hang": 1, "hang-end": 0, "long": 1, "last": 1}
    assert not any(begin in said for said in rig.conversations if "You are lead" in said)
