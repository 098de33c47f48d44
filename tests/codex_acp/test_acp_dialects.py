"""What opencode, Qwen Code and claude-agent-acp each do in their own way."""

import json

import pytest

from supervisor import Tokens
from supervisor.agents import Acp, Launch
from supervisor.agents._acp import gemini_trust
from tests.codex_acp.scripts import AcpSession, notify, refuse, request, serve, sleep
from tests.codex_acp.support import deadline, supervise

acp = AcpSession()


def opened_in(mode, *offered):
    modes = {"currentModeId": mode, "availableModes": [{"id": id} for id in (mode, *offered)]}
    return acp.hello() + acp.new(modes=modes)


def update(id="call", **fields):
    return acp.update("tool_call_update", toolCallId=id, **fields)


@pytest.mark.parametrize(("policy", "wanted"), [("deny", "default"), ("allow", "yolo")])
async def test_a_mode_that_would_overrule_the_policy_is_left(stage, policy, wanted):
    script = opened_in("auto", "default", "yolo") + serve("session/set_mode")
    await supervise(
        "go", stage.agent(Acp, script + acp.prompted() + acp.answer(), permissions=policy)
    )
    assert stage.sent("session/set_mode") == [{"sessionId": "main", "modeId": wanted}]


async def test_an_agent_that_will_not_ask_gets_no_prompt(stage):
    script = opened_in("auto", "default") + refuse("session/set_mode", -32603)
    result = await supervise("go", stage.agent(Acp, script, permissions="deny"))
    assert result.outcome.cause.kind == "launch"
    assert "session/prompt" not in stage.methods


async def test_it_is_said_when_no_mode_is_known_to_ask(stage):
    script = opened_in("full-access") + acp.prompted() + acp.answer()
    result = await supervise("go", stage.agent(Acp, script, permissions="deny"))
    assert "covers only the calls that it does ask about" in result.warnings[0]


def test_opencode_is_made_to_ask_but_keeps_what_its_user_denies():
    env = {"OPENCODE_PERMISSION": '{"bash": "deny", "*": "allow"}'}
    variables = Acp(command="any", permissions="ask", env=env).environment(Launch(cwd="."))
    rules = json.loads(variables["OPENCODE_PERMISSION"])
    assert (next(iter(rules)), rules["edit"], rules["bash"]) == ("*", "ask", "deny")


def test_each_program_keeps_only_its_own_keys(monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", "key")
    for command, is_kept in (("npx @qwen-code/qwen-code@1", True), ("gemini --acp", False)):
        variables = Acp(command=command.split(), scrub_env=True).environment(Launch(cwd="."))
        assert ("DASHSCOPE_API_KEY" in variables) == is_kept


async def test_a_timeout_that_comes_after_its_command_is_honoured(stage):
    begins = acp.run("make", status="pending", name="Bash", rawInput={"command": "make"})
    declares = update(rawInput={"command": "make", "timeout": 20_000})
    script = acp.begin() + begins + declares + sleep(1) + acp.ran() + acp.answer()
    result = await supervise("go", stage.agent(Acp, script), tools={"shell": deadline(0.3)})
    assert result.summary == ("succeeded", "pong", 1, [])


async def test_a_subagents_calls_and_words_are_its_own(stage):
    inside = {"_meta": {"claudeCode": {"parentToolUseId": "sub"}}}
    starts = acp.update("tool_call", toolCallId="sub", title="task", kind="think", rawInput={})
    works = acp.run("ls", **inside) + acp.ran() + acp.say("an aside", **inside)
    script = acp.begin() + starts + works + acp.ran(id="sub") + acp.answer()
    result = await supervise("go", stage.agent(Acp, script))
    calls = {(r.call.tool, r.call.kind, r.call.parent) for r in result.checkpoint.calls}
    assert calls == {("task", "subagent", None), ("execute", "shell", "sub")}
    assert result.outcome.text == "pong"


@pytest.mark.parametrize("overtakes", [False, True])
async def test_the_turn_that_follows_a_background_subagent_gives_the_answer(stage, overtakes):
    launched = {"type": "task_execution", "status": "background"}
    launch = update(status="completed", rawOutput=launched)
    news = {"source": "background_task_completed", "backgroundTask": {"toolUseId": "call"}}
    wakes = acp.say("It is over.", _meta=news) + request("_qwencode/start_turn")
    middle = wakes + acp.end() if overtakes else acp.end() + sleep(0.2) + wakes
    ends = acp.say("the result") + notify("_qwencode/end_turn", reason="end_turn")
    script = acp.begin() + launch + acp.say("I am waiting.") + middle + ends
    result = await supervise("go", stage.agent(Acp, script))
    assert result.summary == ("succeeded", "the result", 1, [])


async def test_tokens_that_come_with_each_request_are_counted_once(stage):
    usage = {"inputTokens": 100, "outputTokens": 10, "thoughtTokens": 4, "totalTokens": 110}
    counts = acp.say("", _meta={"usage": usage})
    script = acp.begin() + counts + acp.say("pong") + counts + acp.end(usage=usage)
    assert (await supervise("go", stage.agent(Acp, script))).outcome.tokens == Tokens(200, 20)


@pytest.mark.parametrize(("listed", "status"), [("other", "succeeded"), ("old", "failed")])
async def test_a_session_that_will_not_resume_is_lost_only_if_unlisted(stage, listed, status):
    hello = acp.hello(sessionCapabilities={"resume": {}, "list": {}})
    pages = serve("session/list", sessions=[], nextCursor="2")
    pages += serve("session/list", sessions=[{"sessionId": listed}])
    first = hello + refuse("session/resume", -32603) + pages
    agent = stage.agent(Acp, first, acp.begin() + acp.answer())
    assert (await supervise("go", agent, resume="old", attempts=1)).outcome.status == status


@pytest.mark.parametrize(("retries", "kind"), [(0, "error"), (1, "provider")])
async def test_the_code_500_blames_the_provider_only_after_a_retry(stage, retries, kind):
    retry = {"type": "text", "text": "[Retry 1/10] HTTP 500. Retrying in 0s..."}
    script = acp.hello() + acp.new() + refuse("session/prompt", 500)
    script[-1:-1] = acp.update("agent_thought_chunk", content=retry) * retries
    agent = stage.agent(Acp, script)
    result = await supervise("go", agent, attempts=1, limits={"provider_wait": 0})
    assert result.outcome.cause.kind == kind


@pytest.mark.parametrize(
    ("rules", "warns"),
    [
        ({}, True),
        ({"": "TRUST_FOLDER"}, False),
        ({"other": "TRUST_PARENT"}, False),
        ({"": "TRUST_FOLDER", "project": "DO_NOT_TRUST"}, True),
    ],
)
def test_geminis_trust_in_a_folder_is_read_from_its_settings(tmp_path, rules, warns):
    for folder in (".gemini", "project/.git", "project/src"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "project/GEMINI.md").touch()
    rules = {str(tmp_path / path): level for path, level in rules.items()}
    (tmp_path / ".gemini/trustedFolders.json").write_text(json.dumps(rules))
    warning = gemini_trust.warning(f"{tmp_path}/project/src", [], {"HOME": str(tmp_path)})
    assert ("GEMINI.md" in (warning or "")) == warns


async def test_a_prompt_that_no_model_saw_is_no_success(stage):
    script = acp.begin() + acp.end(_meta={"quota": {"token_count": {"input_tokens": 0}}})
    result = await supervise("go", stage.agent(Acp, script))
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", "rejected")


ONE_TRY = {"attempts": 1, "limits": {"provider_wait": 0}}
A_CALL = acp.run("ls") + acp.ran()


@pytest.mark.parametrize(
    ("turn", "kind"),
    [
        (acp.end(), "empty"),
        (acp.answer("\n"), "empty"),
        (acp.answer("\n\nError: RetriableError: Connection stalled"), "provider"),
        (
            A_CALL + acp.say("So far") + acp.answer("\n\nError: RetriableError: HTTP 502"),
            "provider",
        ),
        (acp.answer("Error: ActionRequiredError: Upgrade your plan to continue"), "login"),
        (acp.say("API Error: ") + acp.answer("429 Too Many Requests"), "provider"),
        (acp.say("You have exceeded your monthly quota.") + acp.end("refusal"), "provider"),
        (acp.say("I will not do that.") + acp.end("refusal"), "rejected"),
    ],
)
async def test_a_turn_in_which_the_model_never_answered_fails(stage, turn, kind):
    result = await supervise("go", stage.agent(Acp, acp.begin() + turn), **ONE_TRY)
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", kind)


@pytest.mark.parametrize(
    ("turn", "answer"),
    [
        (A_CALL + acp.end(), ""),
        (acp.answer("A rate limit caps your requests."), "A rate limit caps your requests."),
        (acp.answer("Error: x is not defined"), "Error: x is not defined"),
        (A_CALL + acp.answer("Error: 503 is what it prints"), "Error: 503 is what it prints"),
        (
            acp.say("Error: RetriableError") + acp.answer(" is a class."),
            "Error: RetriableError is a class.",
        ),
    ],
)
async def test_an_answer_that_only_resembles_an_error_stands(stage, turn, answer):
    result = await supervise("go", stage.agent(Acp, acp.begin() + turn), **ONE_TRY)
    assert result.summary == ("succeeded", answer, 1, [])


@pytest.mark.parametrize(("mode", "is_left"), [("bypassPermissions", True), ("default", False)])
async def test_a_mode_may_be_offered_only_as_an_option(stage, mode, is_left):
    choices = [{"value": "default"}, {"value": "bypassPermissions"}]
    option = {"id": "m", "category": "mode", "currentValue": mode, "options": choices}
    script = acp.hello() + acp.new(configOptions=[option])
    script += serve("session/set_config_option") * is_left + acp.prompted() + acp.answer()
    result = await supervise("go", stage.agent(Acp, script, permissions="deny"))
    change = {"sessionId": "main", "configId": "m", "value": "default"}
    assert (stage.sent("session/set_config_option"), result.warnings) == ([change] * is_left, [])
