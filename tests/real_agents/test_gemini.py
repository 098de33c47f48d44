"""The real Gemini CLI, through ACP, against a scripted model."""

import json
import shutil

import psutil
import pytest
import trio

from supervisor import Tokens, open_supervisor
from supervisor.agents import Acp
from tests.codex_acp.support import deadline, supervise
from tests.real_agents.rig import ANSWER, HANG

QUICK = {"shell": deadline(4)}


def gemini(*arguments, permissions="allow"):
    command = ["gemini", "--acp", "--skip-trust", "-m", "gemini-2.5-flash", *arguments]
    return Acp(command=command, permissions=permissions)


async def test_a_healthy_job_with_a_chosen_model_and_a_scrubbed_environment(rig):
    settings = rig.home / ".gemini/settings.json"
    servers = {"mcpServers": {"m": rig.mcp_server}}
    settings.write_text(json.dumps({**json.loads(settings.read_text()), **servers}))
    prompt = rig.plan(
        rig.shell("one"),
        rig.call("file", ("write_file", {"file_path": "new.txt", "content": "mark-file"})),
        rig.call("mcp", ("mcp_m_wait", {"mark": "mark-mcp", "seconds": 0.1})),
    )
    result = await supervise(prompt, gemini(), model="gemini-2.5-pro", scrub_env=True)
    assert result.summary == ("succeeded", ANSWER, 1, [])
    shell, file, mcp = result.checkpoint.calls
    assert [(r.call.tool, r.call.kind, r.status) for r in (shell, file, mcp)] == [
        ("run_shell_command", "shell", "ok"),
        ("write_file", "file", "ok"),
        ("mcp_m_wait", "mcp", "ok"),
    ]
    assert (shell.call.command, shell.result) == ("../mark-one", "mark-one done")
    assert "mark-mcp" in str(mcp.call.input)  # or calls that differ would look like a loop
    assert "gemini-2.5-pro" in rig.model.requests[-1]["path"]
    assert result.outcome.tokens == Tokens(400, 40)
    assert result.diagnostics == []


async def test_a_busy_server_does_not_hide_a_hang_nor_a_hang_end_the_server(rig):
    server = rig.shell("server", "while sleep 0.1; do echo tick; done", is_background=True)
    seen = []

    def look(conversation):
        seen.extend(" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))

    prompt = rig.plan(server, rig.shell("hang", HANG), look)
    result = await supervise(prompt, gemini("--yolo"), tools=QUICK)
    assert result.summary == ("succeeded", ANSWER, 1, ["stop"])
    assert result.outcome.stops[0].evidence.state == "idle"
    assert "supervisor" in rig.conversations[-1].split("mark-hang", 1)[1]
    assert "sleep 600" not in seen
    assert any("mark-server" in command for command in seen)


async def test_a_printing_command_is_left_though_gemini_shows_none_of_it(rig):
    prompt = rig.plan(rig.shell("build", "for i in {1..20}; do echo $i; sleep 0.5; done"))
    result = await supervise(prompt, gemini("--yolo"), tools=QUICK)
    assert result.summary == ("succeeded", ANSWER, 1, [])
    assert len(rig.times("build-end")) == 1


async def test_an_interrupt_that_erases_the_turn_loses_no_work(rig):
    prompt = rig.plan(rig.shell("before"), rig.once({"stall": "stream"}), rig.shell("after"))
    result = await supervise(prompt, gemini(), limits={"model_silence": 6})
    assert result.summary == ("succeeded", ANSWER, 1, ["interrupt"])
    assert len(rig.times("before")) == len(rig.times("after-end")) == 1


@pytest.mark.parametrize(("answer", "status"), [(True, "succeeded"), (False, "blocked")])
async def test_a_person_decides_and_may_take_longer_than_the_deadline(rig, answer, status):
    async def person(request):
        await trio.sleep(5)
        return answer and request.call.command == "../mark-one"

    agent = gemini(permissions="ask")
    result = await supervise(rig.plan(rig.shell("one")), agent, ask=person, tools=QUICK)
    assert result.summary == (status, ANSWER, 1, [])
    assert len(rig.times("one-end")) == answer


@pytest.mark.parametrize("history", ["kept", "lost"])
async def test_a_killed_agent_goes_on_and_replayed_calls_are_not_counted(rig, history):
    async def kill(run):
        await rig.wait_for("hang")
        if history == "lost":
            shutil.rmtree(rig.home / ".gemini/tmp")
        psutil.Process(run._handle.agent.session.pid).kill()

    prompt = rig.plan(rig.shell("before"), rig.shell("hang", HANG), rig.shell("after"))
    result = await supervise(prompt, gemini(), meanwhile=kill, attempts=2)
    assert (result.outcome.status, result.outcome.text) == ("succeeded", ANSWER)
    assert [status for _, status in result.calls] == ["ok", "cut_off", "ok"]
    assert (rig.conversations[-1].count('"functionCall"') > 1) == (history == "kept")


async def test_a_cancelled_job_starts_nothing_as_gemini_shuts_down(rig):
    async def cancel(run):
        await rig.wait_for("hang")
        run.cancel()

    prompt = rig.plan(rig.shell("hang", HANG), rig.shell("after"))
    result = await supervise(prompt, gemini("--yolo"), meanwhile=cancel)
    assert result.outcome.status == "cancelled"
    assert result.calls == [("run_shell_command", "cut_off")]
    assert len(rig.conversations) == 1


async def test_its_own_retry_is_waited_for_and_a_refused_key_is_final(rig):
    prompt = rig.plan(rig.once({"status": 500}), lambda conversation: {"status": 401})
    result = await supervise(prompt, gemini(), limits={"model_silence": 3.5})
    assert result.summary == ("failed", "", 1, [])
    assert result.outcome.cause.kind == "login"
    assert any("try its provider again" in message for message in result.diagnostics)


async def test_a_conversation_has_commands_and_is_cleared(rig):
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=gemini())
        first = await chat.send("remember apricot").wait()
        assert "/memory" in (await chat.send("/help").wait()).text
        await chat.send("again").wait()
        assert "apricot" in rig.conversations[-1]
        assert (await chat.send("/clear").wait()).status == "succeeded"
        assert (await chat.send("anew").wait()).conversation_id != first.conversation_id
        assert "apricot" not in rig.conversations[-1]
        refused = await chat.send("/compact").wait()
        assert refused.cause.message == "the agent has no /compact command"
