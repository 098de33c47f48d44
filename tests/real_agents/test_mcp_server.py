"""`supervisor mcp`, with the official client and real agents as its clients."""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
import trio
from mcp import Client, StdioServerParameters, stdio_client

from tests.real_agents.rig import ANSWER
from tests.team.support import until_killed

SUPERVISOR = str(Path(sys.executable).with_name("supervisor"))
SECRET_ANSWER = "the answer is forty-two"
TEAM = """
[agents.gemini]
kind = "acp"
command = ["gemini", "--acp", "--skip-trust", "-m", "gemini-2.5-flash"]

[agents.opencode]
kind = "acp"
command = ["opencode", "acp"]

[agents.sandboxed]
kind = "claude-code"
sandbox = true

# Were the wait for an answer watched as any other MCP call is, it would be stopped after 5 s.
[tools.mcp]
floor = 5
cold_start = 5
ceiling = 5

[team.members]
asker = {{ agent = "{agent}"{permissions} }}
expert = {{ agent = "claude-code", permissions = "allow" }}
"""
FORWARDING = """
[team]
coordinator = "lead"
members.lead = { permissions = "allow" }
members.dev = { permissions = "forward" }
"""


@pytest.fixture
def files(rig):
    """The options that name a config and a store. The folder is short enough for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (rig.folder / "config.toml").write_text('[mcp]\npermissions = "allow"')
        yield ["--config", str(rig.folder / "config.toml"), "--store", f"{folder}/store.db"]


def slow_job(rig):
    """A job that answers once the file `go` exists."""
    wait = f"until test -e {rig.folder}/go; do echo waiting; sleep 0.2; done"
    return rig.plan(rig.shell("work", wait), lambda _: {"text": SECRET_ANSWER}, task="task-job")


def job_id(conversation):
    return re.findall(r"job-[0-9a-f]{8,}", conversation)[-1]


async def verb(files, *words):
    argv = [SUPERVISOR, "team", *words, "--json", "--socket", f"{files[-1]}.sock"]
    return json.loads((await trio.run_process(argv, capture_stdout=True)).stdout)


async def test_the_official_client_starts_a_job_times_out_and_fetches_its_answer(rig, files):
    server = StdioServerParameters(command=SUPERVISOR, args=["mcp", *files], env=rig.env)
    progress = []

    async def finish_on_progress(count, total, message):
        progress.append(message)
        (rig.folder / "go").touch()

    with trio.fail_after(200):
        async with Client(stdio_client(server)) as client:
            started = await client.call_tool("start_job", {"prompt": slow_job(rig), "wait": 1})
            early = started.structured_content
            assert (early["done"], early["cause"]) == (False, None)
            waited = await client.call_tool(
                "wait_for_job",
                {"id": early["id"], "wait": -1},
                progress_callback=finish_on_progress,
            )
        async with Client(stdio_client(server)) as client:
            again = await client.call_tool("wait_for_job", {"id": early["id"], "wait": 0})
    answer = waited.structured_content
    assert (answer["status"], answer["text"]) == ("succeeded", SECRET_ANSWER)
    assert again.structured_content == answer
    assert progress[0].startswith(early["id"])
    assert len(rig.times("work")) == 1


async def test_claude_code_starts_a_job_times_out_and_fetches_its_answer(rig, files):
    job = slow_job(rig)
    results = []

    def fetch(conversation):
        if SECRET_ANSWER in conversation:
            return {"text": f"I was told that {SECRET_ANSWER}"}
        results.append(conversation)
        (rig.folder / "go").touch()
        wait = {"id": job_id(conversation), "wait": -1}
        return {"tools": [("mcp__supervisor__wait_for_job", wait)]}

    start = {"tools": [("mcp__supervisor__start_job", {"prompt": job, "wait": 1})]}
    prompt = rig.plan(rig.once(start), fetch, task="task-client")
    # This is the one line of config that the docs give.
    await trio.run_process(["claude", "mcp", "add", "supervisor", "--", SUPERVISOR, "mcp", *files])
    with trio.fail_after(200):
        done = await trio.run_process(
            ["claude", "-p", prompt, "--allowedTools=mcp__supervisor"],
            stdin=subprocess.DEVNULL,
            capture_stdout=True,
        )
    assert done.stdout.decode().strip() == f"I was told that {SECRET_ANSWER}"
    [timed_out] = results
    assert re.search(r'done\\": ?false', timed_out)
    assert len(rig.times("work")) == 1


@pytest.mark.parametrize(
    ("agent", "permissions", "prefix"),
    [
        ("claude-code", None, "mcp__supervisor_team__"),
        ("claude-code", "deny", "mcp__supervisor_team__"),
        ("codex", None, "mcp__supervisor_team__"),
        ("codex", "deny", "mcp__supervisor_team__"),
        ("gemini", None, "mcp_supervisor_team_"),
        ("opencode", "deny", "supervisor_team_"),
        ("sandboxed", None, "mcp__supervisor_team__"),
    ],
)
async def test_one_member_asks_another_with_no_shell(rig, files, agent, permissions, prefix):
    setting = f', permissions = "{permissions}"' if permissions else ""
    (rig.folder / "config.toml").write_text(TEAM.format(agent=agent, permissions=setting))
    ask_back = ("mcp__supervisor_team__ask_member", {"to": "asker", "question": "mark-back"})
    question = rig.plan(
        rig.call("back", ask_back),
        rig.shell("ponder", "for i in $(seq 12); do echo $i; sleep 1; done"),
        lambda _: {"text": SECRET_ANSWER},
        task="task-question",
    )
    ask = (f"{prefix}ask_member", {"to": "expert", "question": question, "wait": -1})
    tell = (f"{prefix}send_mail", {"to": "person", "text": "mark-mail"})
    prompt = rig.plan(
        rig.once({"tools": [ask]}),
        lambda said: SECRET_ANSWER not in said and {"text": "I got no answer"},
        rig.call("mail", tell),
        task="task-asker",
    )

    team = partial(verb, files)

    with trio.fail_after(200):
        async with until_killed([SUPERVISOR, "serve", *files]) as server:
            turn = await team("say", "asker", prompt)
            assert turn["text"] == ANSWER, rig.conversations[-1][-3000:]
            delivery = await team("read")
            [asked] = (await team("status"))["questions"]
            assert (await team("result", asked["id"]))["text"] == SECRET_ANSWER
            server.terminate()
            await server.wait()

    assert [(mail["sender"], mail["text"]) for mail in delivery["mail"]] == [("asker", "mark-mail")]
    assert (asked["asker"], asked["member"]) == ("asker", "expert")
    assert any("expert cannot ask asker, since" in said for said in rig.conversations)
    assert len(rig.times("ponder-end")) == 1


async def test_a_request_that_a_real_member_ignores_reaches_the_person(rig, files, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    (rig.folder / "config.toml").write_text(FORWARDING)
    work = rig.plan(rig.shell("upgrade"), task="task-upgrade the postgres driver")
    order = ("mcp__supervisor_team__dispatch_task", {"to": "dev", "prompt": work})
    begin = rig.plan(rig.once({"tools": [order]}), task="task-lead")
    by_plan = rig.model.choose
    # The lead reads the request when it is pointed to it, and then does nothing.
    read = rig.once({"tools": [("mcp__supervisor_team__read_mail", {})]})
    rig.model.choose = lambda said: ("You are lead" in said and read(said)) or by_plan(said)
    team = partial(verb, files)

    with trio.fail_after(200):
        async with until_killed([SUPERVISOR, "serve", *files]) as server:
            await team("say", "lead", begin)
            told = ""
            while "lead has not answered dev" not in told:
                delivery = await team("read", "--wait", "100")
                await team("ack", str(delivery["id"]))
                told = str(delivery["mail"])
            [request] = (await team("status"))["requests"]
            assert not rig.times("upgrade")
            await team("answer", request["id"], "yes")
            await rig.wait_for("upgrade-end")
            server.terminate()
            await server.wait()

    assert request["text"] == "may it use Bash: ../mark-upgrade"
    assert any(f"answer_request (with the id {request['id']})" in c for c in rig.conversations)
