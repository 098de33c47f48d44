import shlex
import time

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Tokens, open_supervisor
from supervisor.agents import Codex
from supervisor.agents._codex.wire import script_of
from tests.codex_acp.scripts import JOIN, CodexThread, notify, refuse, request, serve, sleep, spawn
from tests.codex_acp.support import deadline, supervise

main, sub = CodexThread(), CodexThread("sub")
QUICK = {"shell": deadline(0.2, ceiling=0.3)}
TERMINATE = "thread/backgroundTerminals/terminate"
TERMINATED = serve(TERMINATE) + main.ran(status="failed")
LAUNCHED = main.item(
    "completed", "subAgentActivity", "spawn", kind="started", agentThreadId="sub", agentPath="a"
)


async def play(stage, script, permissions=None, **options):
    agent = stage.agent(Codex, main.begin() + script, permissions=permissions)
    return await supervise("go", agent, attempts=1, **options)


@given(st.text())
def test_the_wrapper_comes_off_any_command(script):
    assert script_of(f"/bin/zsh -lc {shlex.quote(script)}") == script


def test_the_wrapper_may_use_double_quotes_or_be_absent():
    assert script_of(r'''bash -c "echo 'a' \$HOME \"b\" \n"''') == r"""echo 'a' $HOME "b" \n"""
    assert script_of("ssh -c 'x' host") == "ssh -c 'x' host"


async def test_a_yielded_command_keeps_its_deadline_through_polls_and_sleeps(stage):
    nap = main.item("started", "sleep", "nap", durationMs=5) + main.item(
        "completed", "sleep", "nap"
    )
    polls = main.step(1) + main.polled() + main.step(2) + nap
    result = await play(stage, main.run("hang") + polls + TERMINATED + main.answer(), tools=QUICK)
    assert result.summary == ("succeeded", "pong", 1, ["stop"])


@pytest.mark.parametrize("polled_again", [False, True])
async def test_a_command_that_the_model_has_left_has_a_deadline_only_if_polled(stage, polled_again):
    left = main.run("serve") + main.step(1) + main.run("ls", "other") + main.ran(id="other")
    then = main.polled() + TERMINATED if polled_again else sleep(0.6)
    result = await play(stage, left + then + main.answer(), tools=QUICK, limits={"linger": 0})
    assert result.summary == ("succeeded", "pong", 1, ["stop"] if polled_again else [])
    assert result.outcome.ended_background == (() if polled_again else ("serve",))


async def test_an_approved_commands_process_is_looked_up(stage):
    listed = serve("thread/backgroundTerminals/list", data=[{"itemId": "call", "processId": "9"}])
    await play(
        stage, main.run("hang", process=None) + listed + TERMINATED + main.answer(), tools=QUICK
    )
    assert stage.sent(TERMINATE) == [{"threadId": "main", "processId": "9"}]


@pytest.mark.slow
async def test_if_codex_will_not_terminate_it_the_calls_own_processes_are_ended(stage):
    bystander = spawn("while sleep 0.05; do echo; done", CODEX_TOOL_CALL_ID="other")
    hang = spawn("sleep 600", CODEX_TOOL_CALL_ID="call") + main.run("hang")
    ending = refuse(TERMINATE, -32600) + JOIN + main.ran(status="failed") + main.answer()
    result = await play(stage, bystander + hang + ending, tools={"shell": deadline(1)})
    assert result.summary == ("succeeded", "pong", 1, ["stop"])
    assert result.outcome.stops[0].evidence.state == "idle"


async def test_a_hung_mcp_call_takes_an_interrupt(stage):
    hang = main.item("started", "mcpToolCall", "call", server="m", tool="wait", arguments={})
    interrupted = serve("turn/interrupt") + main.end("interrupted") + main.prompted()
    result = await play(stage, hang + interrupted + main.answer(), tools={"mcp": QUICK["shell"]})
    assert result.summary == ("succeeded", "pong", 1, ["stop", "interrupt"])
    assert result.calls == [("mcp__m__wait", "stopped")]


@pytest.mark.slow
async def test_a_subagent_that_starts_after_the_answer_is_waited_for(stage):
    inner = sleep(0.2) + sub.started() + sub.run("ls") + sub.ran() + sub.answer("inner")
    result = await play(stage, LAUNCHED + main.answer() + inner)
    assert result.summary == ("succeeded", "pong", 1, [])
    assert [(r.call.tool, r.call.parent, r.result) for r in result.checkpoint.calls] == [
        ("subagent", None, "inner"),
        ("exec_command", "sub", ""),
    ]


@pytest.mark.slow
async def test_a_subagents_hung_mcp_call_interrupts_only_the_subagent(stage):
    hang = sub.item("started", "mcpToolCall", "call", server="m", tool="wait", arguments={})
    stopped = serve("turn/interrupt") + sub.end("interrupted")
    script = LAUNCHED + sub.started() + hang + stopped + main.answer()
    result = await play(stage, script, tools={"mcp": QUICK["shell"]})
    assert result.summary == ("succeeded", "pong", 1, ["stop"])
    assert [stage.sent(m)[0]["threadId"] for m in ("turn/steer", "turn/interrupt")] == [
        "main",
        "sub",
    ]


async def test_the_answer_is_the_last_message_of_this_turn(stage):
    said = main.say("Looking.", "a") + main.end(id="earlier") + main.say("pong", "b")
    result = await play(stage, said + main.say("aside", "c", delivery="async") + main.end())
    assert (result.outcome.text, result.checkpoint.text) == ("pong", "Looking.\n\npong\n\naside")


async def test_tokens_are_counted_once(stage):
    resumed = main.open("thread/resume") + main.step(5) + main.prompted()
    script = resumed + main.step(5) + main.step(6) + main.step(6) + main.step(7) + main.answer()
    result = await supervise("go", stage.agent(Codex, script), resume="main")
    assert result.outcome.tokens == Tokens(120, 20, 80)


async def test_status_lines_and_retries_do_not_put_off_silence(stage):
    noise = main.event("thread/status/changed") + main.event("error", willRetry=True, error={})
    chatter = notify("something/new") + (noise + sleep(0.05)) * 12 + main.say("late")
    again = serve("turn/interrupt") + main.end("interrupted") + main.prompted() + main.answer()
    result = await play(stage, chatter + again, limits={"model_silence": 0.3})
    assert result.summary == ("succeeded", "pong", 1, ["interrupt"])
    assert "said nothing for 0.3 s" in result.outcome.stops[0].reason
    assert result.diagnostics[0] == "unknown event: something/new"


async def test_a_usage_limit_says_when_it_resets(stage):
    soon = int(time.time()) + 100
    windows = {
        "primary": {"usedPercent": 100, "resetsAt": soon},
        "secondary": {"usedPercent": 40, "resetsAt": soon + 100},
    }
    failed = main.end("failed", error={"message": "later", "codexErrorInfo": "usageLimitExceeded"})
    script = notify("account/rateLimits/updated", rateLimits=windows) + failed
    cause = (await play(stage, script, limits={"provider_wait": 0})).outcome.cause
    assert (cause.kind, cause.resets_at) == ("provider", soon)


async def test_a_turn_that_we_did_not_interrupt_is_no_success(stage):
    result = await play(stage, main.say("half") + main.end("interrupted"))
    assert result.outcome.cause.message == "the turn ended as interrupted"


async def test_a_locked_thread_is_tried_again_with_its_history(stage):
    locked = serve("initialize") + refuse("thread/resume", -32600, "x already has an active writer")
    resumed = main.open("thread/resume") + main.prompted() + main.answer()
    result = await supervise("go", stage.agent(Codex, locked, resumed), resume="main")
    assert (result.outcome.text, result.outcome.conversation_id) == ("pong", "main")


async def test_a_handshake_with_no_thread_names_its_phase(stage):
    agent = stage.agent(Codex, serve("initialize") + serve("thread/start"))
    result = await supervise("go", agent, attempts=1)
    assert "could not be read while starting a thread" in result.outcome.cause.message


@pytest.mark.parametrize("policy", ["allow", "deny"])
async def test_wider_permissions_are_granted_only_by_policy(stage, policy):
    wanted = {"network": {"enabled": True}}
    asks = main.ask("item/permissions/requestApproval", itemId="x", permissions=wanted)
    result = await play(stage, asks + main.answer(), policy)
    assert stage.replies == [{"permissions": wanted if policy == "allow" else {}, "scope": "turn"}]
    assert result.calls == [("request_permissions", "ok" if policy == "allow" else "denied")]


async def test_a_person_sees_the_grounds_and_a_withdrawn_request_is_dropped(stage, tmp_path):
    asked = []

    async def person(request):
        asked.append(request.call.input["reason"])
        (tmp_path / "asked").touch()
        await trio.sleep_forever()

    asks = request(
        "item/commandExecution/requestApproval", threadId="main", itemId="call", reason="why"
    )
    wait = spawn(f"until test -e {tmp_path}/asked; do sleep 0.02; done") + JOIN
    withdrawn = main.event("serverRequest/resolved", requestId=1) + main.ran() + main.answer()
    result = await play(stage, main.run("ls") + asks + wait + withdrawn, "ask", ask=person)
    assert (result.outcome.status, asked, stage.replies) == ("succeeded", ["why"], [])


async def test_every_request_gets_an_answer(stage):
    question = main.ask("item/tool/requestUserInput", questions=[{"id": "q", "question": "Which?"}])
    odd = main.ask("item/tool/call") + main.ask("item/fileChange/requestApproval")
    await play(stage, question + odd + main.answer())
    assert "Nobody answered" in stage.replies[0]["answers"]["q"]["answers"][0]
    assert stage.replies[1:] == [-32601, -32602]


async def test_commands_go_to_codex_and_not_to_its_model(stage):
    fresh = CodexThread("fresh")
    compacted = serve("thread/compact/start") + main.started() + main.end()
    cleared = serve("thread/start", thread={"id": "fresh"}) + fresh.prompted() + fresh.answer()
    agent = stage.agent(Codex, main.begin() + main.answer() + compacted + cleared)
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=agent)
        texts = "go", "/compact", "/clear", "/clear the table"
        outcomes = [await chat.send(text).wait() for text in texts]
    assert {outcome.status for outcome in outcomes} == {"succeeded"}
    assert [(p["threadId"], p["input"][0]["text"]) for p in stage.sent("turn/start")] == [
        ("main", "go"),
        ("fresh", "/clear the table"),
    ]
