"""What the real agents said, played back through the runtime."""

import pytest

from supervisor import Tokens, open_supervisor
from supervisor.agents import Acp, Codex
from tests.codex_acp.scripts import recorded
from tests.codex_acp.support import deadline, supervise

TICKS = "for i in 1 2 3; do echo tick $i; sleep 1; done"


@pytest.mark.parametrize(
    ("cls", "name", "tool", "second"),
    [
        (Codex, "codex_basic", "exec_command", "error"),
        (Acp, "acp_basic", "run_shell_command", "ok"),
    ],
)
async def test_a_healthy_turn(stage, cls, name, tool, second):
    result = await supervise("go", stage.agent(cls, recorded(name)))
    assert result.summary == ("succeeded", "done", 1, [])
    assert result.calls == [(tool, "ok"), (tool, second)]  # Gemini CLI gives no exit code
    assert [r.call.command for r in result.checkpoint.calls] == [TICKS, "echo oops >&2; exit 3"]
    assert "tick 3" in result.checkpoint.calls[0].result
    assert (result.outcome.tokens, result.outcome.cost) == (Tokens(300, 30), None)
    assert [d for d in result.diagnostics if not d.startswith("Model metadata")] == []


async def test_codex_ends_its_turn_with_a_command_running(stage):
    result = await supervise(
        "go", stage.agent(Codex, recorded("codex_polled")), limits={"linger": 0}
    )
    assert result.summary == ("succeeded", "done", 1, [])
    assert result.outcome.ended_background == ("echo started; sleep 600; echo finished",)


async def test_a_command_in_code_mode_is_explained_and_then_terminated(stage):
    agent = stage.agent(Codex, recorded("codex_code_mode"))
    result = await supervise("go", agent, tools={"shell": deadline(0.1, ceiling=0.1)})
    assert result.summary == ("succeeded", "done", 1, ["stop"])
    assert stage.methods[-2:] == ["turn/steer", "thread/backgroundTerminals/terminate"]
    assert stage.log[-1]["params"]["processId"] == "77873"


async def test_a_command_that_gemini_killed_is_not_taken_for_finished(stage):
    agent = stage.agent(Acp, recorded("acp_cancel"))
    result = await supervise("go", agent, tools={"shell": deadline(0.1, ceiling=0.1)})
    assert result.summary == ("succeeded", "done", 1, ["stop", "interrupt"])
    assert result.calls == [("run_shell_command", "stopped")]


@pytest.mark.parametrize(("status", "kind"), [(401, "login"), (429, "provider"), (500, "provider")])
async def test_codex_failures_are_classified(stage, status, kind):
    agent = stage.agent(Codex, recorded(f"codex_http_{status}"))
    result = await supervise("go", agent, attempts=1, limits={"provider_wait": 0})
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", kind)


@pytest.mark.parametrize(
    ("cls", "name", "replies"),
    [
        (Codex, "codex_approval", [{"decision": "accept"}, {"decision": "decline"}]),
        (
            Acp,
            "acp_approval",
            [
                {"outcome": {"outcome": "selected", "optionId": id}}
                for id in ("proceed_once", "cancel")
            ],
        ),
    ],
)
async def test_one_turn_is_allowed_and_the_next_denied(stage, cls, name, replies):
    async def person(request):
        return request.call.command in ("touch accept", "touch allow_once")

    agent = stage.agent(cls, recorded(name), permissions="ask")
    async with open_supervisor(ask=person) as supervisor:
        chat = await supervisor.conversation("chat", agent=agent)
        outcomes = [await chat.send("go").wait() for _ in range(2)]
    assert [outcome.status for outcome in outcomes] == ["succeeded", "blocked"]
    assert stage.replies == replies


async def test_geminis_retries_are_neither_thoughts_nor_answers(stage):
    steps = recorded("acp_http_errors")
    fourth = [n for n, step in enumerate(steps) if step == ["expect", "session/prompt"]][3]
    opening = steps[: steps.index(["expect", "session/prompt"])]
    broken_off = await supervise("go", stage.agent(Acp, opening + steps[fourth:]))
    assert (broken_off.outcome.text, broken_off.checkpoint.thinking) == ("done", "")
    assert broken_off.diagnostics == [
        "the agent will try its provider again in 1 s: NO_FINISH_REASON"
    ]

    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=stage.agent(Acp, steps))
        outcomes = [await chat.send("go").wait() for _ in range(3)]
    assert [o.cause and o.cause.kind for o in outcomes] == [None, None, "login"]


async def test_replayed_history_is_not_this_turns_work(stage):
    steps = recorded("acp_resume")
    id = next(step[1]["params"]["sessionId"] for step in steps if step[0] == "send")
    result = await supervise("continue", stage.agent(Acp, steps), resume=id)
    assert result.summary == ("succeeded", "done", 1, [])
    assert (result.calls, result.outcome.conversation_id) == ([], id)
