import json

import pytest
import trio

from supervisor import Tokens, open_supervisor
from supervisor.agents import Acp, Launch
from tests.codex_acp.scripts import (
    DIE,
    JOIN,
    AcpSession,
    ask,
    expect,
    notify,
    refuse,
    serve,
    sleep,
    spawn,
)
from tests.codex_acp.support import deadline, instructed, supervise

acp = AcpSession()
QUICK = {"shell": deadline(0.2, ceiling=0.3)}
GOES_ON = acp.prompted() + acp.answer()
NO_CHOICE = {"outcome": {"outcome": "cancelled"}}


async def play(stage, script, permissions=None, **options):
    agent = stage.agent(Acp, acp.begin() + script, permissions=permissions)
    return await supervise("go", agent, attempts=1, **options)


def cost(amount, currency="USD"):
    return acp.update("usage_update", used=1, size=2, cost={"amount": amount, "currency": currency})


async def test_another_version_of_the_protocol_is_refused(stage):
    result = await supervise("go", stage.agent(Acp, serve("initialize", protocolVersion=2)))
    assert result.outcome.cause.message == "the agent speaks version 2 of ACP, not 1"
    assert result.outcome.attempts == 1


async def test_an_agent_that_is_not_logged_in_is_not_retried(stage):
    result = await supervise("go", stage.agent(Acp, acp.hello() + refuse("session/new", -32000)))
    assert (result.outcome.cause.kind, result.outcome.attempts) == ("login", 1)


async def test_resume_is_preferred_to_load(stage):
    hello = acp.hello(loadSession=True, sessionCapabilities={"resume": {}})
    await supervise("go", stage.agent(Acp, hello + GOES_ON), resume="main")
    assert stage.methods == ["initialize", "session/resume", "session/prompt"]


async def test_an_agent_that_cannot_resume_starts_fresh_with_the_checkpoint(stage):
    first = acp.begin() + acp.run("make thing") + acp.ran("made") + DIE
    agent = stage.agent(Acp, first, acp.hello(), acp.begin() + acp.answer())
    assert (await supervise("go", agent, attempts=2)).outcome.text == "pong"
    assert "session/load" not in stage.methods
    assert "make thing" in stage.sent("session/prompt")[-1]["prompt"][0]["text"]


@pytest.mark.parametrize(
    ("details", "then"), [("Invalid session identifier", "session/new"), ("EIO", "session/load")]
)
async def test_only_a_session_that_is_gone_is_given_up_at_once(stage, details, then):
    hello = acp.hello(loadSession=True)
    first = hello + refuse("session/load", -32603, data={"details": details})
    agent = stage.agent(Acp, first, hello + serve(then, sessionId="main") + GOES_ON)
    assert (await supervise("go", agent, resume="main")).outcome.text == "pong"


@pytest.mark.parametrize("takes_images", [True, False])
async def test_images_are_attached_or_named(stage, tmp_path, takes_images):
    (image := tmp_path / "shot.gif").write_bytes(b"GIF89a")
    script = acp.begin(promptCapabilities={"image": takes_images}) + acp.answer()
    await supervise("go", stage.agent(Acp, script), images=[image])
    text, *rest, _instructions = stage.sent("session/prompt")[0]["prompt"]
    assert rest == [{"type": "image", "mimeType": "image/gif", "data": "R0lGODlh"}] * takes_images
    assert ("shot.gif" in text["text"]) != takes_images


@pytest.mark.parametrize(
    ("offer", "method", "wanted"),
    [
        (
            {"configOptions": [{"id": "m", "category": "model"}]},
            "session/set_config_option",
            {"configId": "m", "value": "big"},
        ),
        ({"models": {"currentModelId": "small"}}, "session/set_model", {"modelId": "big"}),
    ],
)
async def test_the_model_is_chosen_as_the_agent_offers(stage, offer, method, wanted):
    await supervise("go", stage.agent(Acp, acp.hello() + acp.new(**offer) + GOES_ON), model="big")
    assert stage.sent(method) == [{"sessionId": "main", **wanted}]


async def test_a_model_that_cannot_be_chosen_is_not_silently_ignored(stage):
    result = await play(stage, acp.answer(), model="big")
    assert result.outcome.cause.kind == "launch"


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("max_tokens", "error"),
        ("max_turn_requests", "cap"),
        ("refusal", "rejected"),
        ("cancelled", "error"),
        (None, "error"),
    ],
)
async def test_a_turn_that_was_cut_short_is_no_success(stage, reason, kind):
    outcome = (await play(stage, acp.say("half") + acp.end(reason))).outcome
    assert (outcome.status, outcome.cause.kind) == ("failed", kind)


async def test_a_call_is_pieced_together_and_waiting_in_line_is_not_running(stage):
    announced = acp.update("tool_call", toolCallId="call", title="Terminal", kind="execute")
    runs = acp.update(
        "tool_call_update",
        toolCallId="call",
        name="bash",
        kind=None,
        status="in_progress",
        rawInput={"command": ["bash", "-lc", "make test"]},
    )
    ends = acp.update("tool_call_update", toolCallId="call", status="completed", rawOutput={"a": 1})
    script = announced + sleep(0.5) + runs + ends + ends + acp.answer()
    result = await play(stage, script, tools=QUICK)
    [record] = result.checkpoint.calls
    assert (record.call.tool, record.call.command, record.result) == (
        "bash",
        "make test",
        '{"a": 1}',
    )
    assert result.outcome.stops == ()


async def test_a_command_that_stays_pending_runs_once_nothing_is_ahead_of_it(stage):
    both = [acp.run("x", id, "pending", rawInput={"command": id}) for id in ("call", "hang")]
    script = both[0] + both[1] + acp.ran() + acp.cancelled() + GOES_ON
    result = await play(stage, script, tools=QUICK)
    assert (result.outcome.text, result.checkpoint.hung.call.command) == ("pong", "hang")


@pytest.mark.slow
@pytest.mark.parametrize("grows", [True, False])
async def test_growing_output_is_work_and_a_repeated_update_is_not(stage, grows):
    ticks = [acp.ran("." * (n if grows else 1), "in_progress") + sleep(0.05) for n in range(60)]
    ending = acp.ran() + acp.answer() if grows else acp.cancelled() + GOES_ON
    script = acp.run("build") + [step for tick in ticks for step in tick] + ending
    result = await play(stage, script, tools={"shell": deadline(1)})
    assert result.summary == ("succeeded", "pong", 1, [] if grows else ["stop", "interrupt"])


@pytest.mark.slow
@pytest.mark.parametrize("own_session", [True, False])
async def test_a_hang_is_told_from_a_server_and_ended_if_the_agent_leaves_it(stage, own_session):
    server = spawn("while sleep 0.05; do echo; done", own_session=own_session)
    hang = acp.run("tail -f /dev/null") + spawn("tail -f /dev/null; :", own_session=own_session)
    script = server + hang + acp.cancelled() + JOIN + GOES_ON
    result = await play(stage, script, tools={"shell": deadline(1)})
    assert result.summary == ("succeeded", "pong", 1, ["stop", "interrupt"])
    assert result.outcome.stops[0].evidence.state == "idle"


@pytest.mark.slow
async def test_a_command_that_its_title_does_not_name_is_still_seen_working(stage):
    work = spawn("for i in $(seq 50); do echo; sleep 0.05; done") + JOIN
    script = acp.run("Run the tests") + work + acp.ran() + acp.answer()
    result = await play(stage, script, tools={"shell": deadline(1)})
    assert result.summary == ("succeeded", "pong", 1, [])


@pytest.mark.parametrize(
    ("policy", "kinds", "chosen", "status"),
    [
        ("ask", acp.OPTIONS, "allow_once", "ok"),
        ("allow", ["allow_always", "reject_once"], "allow_always", "ok"),
        ("ask", ["allow_always", "reject_once"], "reject_once", "denied"),
        (None, acp.OPTIONS, "allow_once", "ok"),
        ("deny", ["allow_once", "reject_always"], None, "denied"),
    ],
)
async def test_a_decision_covers_one_call(stage, policy, kinds, chosen, status):
    async def person(request):
        return True

    ending = acp.ran() + acp.say("pong") + acp.end("end_turn" if chosen else "cancelled")
    result = await play(stage, acp.permission(kinds) + ending, policy, ask=person)
    selected = {"outcome": {"outcome": "selected", "optionId": f"id of {chosen}"}}
    assert stage.replies == [selected if chosen else NO_CHOICE]
    assert result.calls == [("execute", status)]
    assert result.outcome.status == ("succeeded" if status == "ok" else "blocked")


async def test_a_cancel_answers_the_requests_that_are_waiting(stage):
    waiting = trio.Event()

    async def person(request):
        waiting.set()
        await trio.sleep_forever()

    async def cancel(run):
        await waiting.wait()
        run.cancel()

    script = acp.run("ls", status="pending") + acp.request_permission() + expect("session/cancel")
    await play(
        stage, script + expect(None) + acp.end("cancelled"), "ask", ask=person, meanwhile=cancel
    )
    assert stage.replies == [NO_CHOICE]


async def test_what_we_did_not_offer_is_refused_and_what_we_do_not_know_is_passed(stage):
    odd = notify("_vendor/ping") + acp.update("novelty") + AcpSession("other").say("not ours")
    result = await play(stage, ask("terminal/create", command="ls") + odd + acp.answer())
    assert (result.outcome.text, stage.replies) == ("pong", [-32601])
    assert result.diagnostics == [
        "unknown request: terminal/create",
        "unknown event: session/update novelty",
    ]


@pytest.mark.parametrize(
    ("size", "reply"),
    [
        ("3", {"action": "accept", "content": {"colour": "b", "size": 3, "sure": True}}),
        ("big", {"action": "decline"}),
        (None, {"action": "decline"}),
    ],
)
async def test_a_form_is_put_to_a_person(stage, size, reply):
    fields = {
        "colour": {"type": "string", "oneOf": [{"const": "b", "title": "Blue"}]},
        "size": {"type": "integer"},
        "sure": {"type": "boolean"},
        "note": {"type": "string"},
    }
    answers = {"colour (Blue)": "blue ", "size": size, "sure (yes / no)": "Y", "note": ""}

    async def person(request):
        return answers[request.question.removeprefix("Choose.\n")]

    form = {"mode": "form", "message": "Choose.", "requestedSchema": {"properties": fields}}
    await play(stage, ask("elicitation/create", **form) + acp.answer(), ask=person)
    assert stage.replies == [reply]


@pytest.mark.parametrize("total", [110, 150], ids=["cache within input", "cache apart"])
async def test_cost_is_a_running_total_and_tokens_are_for_a_turn(stage, total):
    usage = {"inputTokens": 100, "outputTokens": 10, "cachedReadTokens": 40, "totalTokens": total}
    end = acp.say("pong") + acp.end(usage=usage)
    script = acp.begin() + cost(0.25) + cost(0.5) + end + acp.prompted() + cost(0.75) + end
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=stage.agent(Acp, script))
        outcomes = [await chat.send("go").wait() for _ in range(2)]
    tokens = Tokens(total - 50, 10, 40)
    assert [(o.cost, o.tokens) for o in outcomes] == [(0.5, tokens), (0.25, tokens)]


async def test_a_resumed_sessions_earlier_cost_is_not_charged_again(stage):
    script = acp.hello(loadSession=True) + acp.prompted() + cost(9) + cost(9.5) + acp.answer()
    result = await supervise("go", stage.agent(Acp, script), resume="main")
    assert result.outcome.cost is None


async def test_commands_follow_what_the_agent_announces(stage):
    announced = acp.update("available_commands_update", availableCommands=[{"name": "compact"}])
    first = acp.begin(sessionCapabilities={"close": {}}) + announced + acp.answer()
    agent = stage.agent(Acp, first + acp.prompted() + acp.end() + AcpSession("fresh").new())
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=agent)
        outcomes = [await chat.send(text).wait() for text in ("go", "/compact", "/clear")]
    assert {outcome.status for outcome in outcomes} == {"succeeded"}
    assert outcomes[-1].conversation_id == "fresh"
    assert stage.methods[-3:] == ["session/prompt", "session/close", "session/new"]


def test_only_gemini_keeps_googles_variables_in_a_scrubbed_environment(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "dummy")
    launch = Launch(cwd=".", scrub_env=True)
    assert "GEMINI_API_KEY" in Acp(command=["/opt/gemini", "--acp"]).environment(launch)
    assert "GEMINI_API_KEY" not in Acp(command="other").environment(launch)


async def test_a_command_that_ends_after_its_agent_has_died_did_not_finish(stage):
    [[_, completed]] = acp.ran()
    worker = "exec >/proc/$PPID/fd/1; trap 'echo $LINE; exit' TERM; kill -9 $PPID; sleep 9 & wait"
    result = await play(stage, acp.run("make") + spawn(worker, LINE=json.dumps(completed)) + JOIN)
    assert [status for _, status in result.calls] == ["cut_off"]


async def test_instructions_follow_a_sessions_first_prompt_but_never_a_command(stage):
    turn = acp.prompted() + acp.answer()
    script = acp.hello() + acp.new() + turn * 3 + acp.new() + turn
    async with open_supervisor() as supervisor:
        agent = instructed(stage.agent(Acp, script), "Be brief.")
        chat = await supervisor.conversation("chat", agent=agent)
        for text in ("/review", "one", "two", "/clear", "three"):
            await chat.send(text).wait()
    sent = [[block["text"].strip() for block in m["prompt"]] for m in stage.sent("session/prompt")]
    assert sent == [["/review"], ["one", "Be brief."], ["two"], ["three", "Be brief."]]
