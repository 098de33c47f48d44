"""The real opencode, Qwen Code, claude-agent-acp and Gemini CLI, with their default settings."""

import json

import attrs
import pytest

from supervisor import Tokens, event
from supervisor.agents import Acp
from supervisor.agents._registry import ready_agent
from tests.codex_acp.support import deadline, supervise
from tests.embedding.test_otel import sdk  # noqa: F401
from tests.real_agents.rig import ANSWER, HANG, NO_CREDIT

OPENCODE, QWEN, CLAUDE, GEMINI = "opencode", "qwen-code", "claude-agent-acp", "gemini"
FINISHED = ("succeeded", ANSWER, 1, [])
ONE_TRY = {"attempts": 1, "limits": {"provider_wait": 0}}
AT_ONCE = {"headers": {"retry-after": "0", "retry-after-ms": "10"}}
SETTINGS = {
    QWEN: ".qwen/settings.json",
    CLAUDE: ".claude/settings.json",
    GEMINI: ".gemini/settings.json",
}
SUBAGENTS = {
    OPENCODE: ("task", "general"),
    QWEN: ("agent", "general-purpose"),
    CLAUDE: ("Agent", "general-purpose"),
}

each_new_agent = pytest.mark.parametrize("name", [OPENCODE, QWEN, CLAUDE])


@pytest.fixture
def agent(name, rig, monkeypatch):
    for variable, value in (rig.qwen_env if name == QWEN else rig.env_for.get(name, {})).items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    made = Acp(command=[CLAUDE]) if name == CLAUDE else ready_agent(name)
    return attrs.evolve(made, permissions="allow")


def configure(rig, name, **values):
    file = rig.home / SETTINGS[name]
    file.parent.mkdir(exist_ok=True)
    before = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps({**before, **values}))


def shell(rig, mark, body="", **input):
    return rig.shell(mark, body, description="A step.", **input)


def write(rig, name):
    tool = {OPENCODE: "write", CLAUDE: "Write"}.get(name, "write_file")
    key = "filePath" if name == OPENCODE else "file_path"
    return rig.call("write", (tool, {key: f"{rig.project}/mark-write", "content": "x"}))


def delegate(rig, name, *steps, **input):
    tool, kind = SUBAGENTS[name]
    input |= {"description": "mark-sub", "subagent_type": kind}
    return rig.call("sub", (tool, {**input, "prompt": rig.plan(*steps, task="task-sub")}))


@each_new_agent
async def test_a_healthy_job_in_a_scrubbed_environment(rig, name, agent):
    prompt = rig.plan(shell(rig, "one", timeout=250_000), write(rig, name))
    result = await supervise(prompt, agent, scrub_env=True)
    assert (result.summary, result.diagnostics) == (FINISHED, [])
    command, file = result.checkpoint.calls
    assert (command.call.kind, command.status, file.call.kind) == ("shell", "ok", "file")
    assert (command.call.timeout, command.deadline.basis) == (250, "declared")
    assert (rig.project / "mark-write").exists()
    assert any(result.outcome.model.endswith(r["model"]) for r in rig.model.requests)
    # opencode counts only a turn's last request.
    tokens = {OPENCODE: Tokens(100, 20), QWEN: Tokens(300, 30), CLAUDE: Tokens(300, 60)}
    assert result.outcome.tokens == tokens[name]


@each_new_agent
@pytest.mark.parametrize("policy", ["deny", "ask"])
async def test_the_policy_holds_though_the_agent_would_not_ask(rig, name, agent, policy):
    async def person(request):
        return True

    agent = attrs.evolve(agent, permissions=policy)
    result = await supervise(rig.plan(write(rig, name)), agent, ask=person)
    decisions = [each.action for each in result.events if isinstance(each, event.Decision)]
    is_allowed = policy == "ask"
    assert (rig.project / "mark-write").exists() == is_allowed
    assert decisions == (["allow"] if is_allowed else ["deny"])
    assert result.outcome.status == ("succeeded" if is_allowed else "blocked")


@pytest.mark.parametrize("name", [GEMINI])
async def test_the_policy_holds_against_a_flag(rig, name, agent):
    agent = attrs.evolve(agent, permissions="deny")
    result = await supervise(rig.plan(write(rig, name)), agent, args=["--yolo", "--skip-trust"])
    assert (result.outcome.status, (rig.project / "mark-write").exists()) == ("blocked", False)
    assert result.outcome.text == ANSWER


@pytest.mark.parametrize("name", [OPENCODE])
async def test_a_subagent_that_could_not_ask_is_not_offered(rig, name, agent):
    await supervise(rig.plan(), attrs.evolve(agent, permissions="ask"))
    offered = {tool["name"] for request in rig.model.requests for tool in request.get("tools", ())}
    assert "bash" in offered and "task" not in offered


@each_new_agent
@pytest.mark.parametrize("input", [{}, {"run_in_background": False}], ids=["default", "awaited"])
async def test_a_subagent_may_outlast_the_ceiling_of_other_tools(rig, name, agent, input):
    prompt = rig.plan(delegate(rig, name, shell(rig, "inner", "sleep 6"), **input))
    result = await supervise(prompt, agent, tools={"other": deadline(3, ceiling=3)})
    assert (result.outcome.status, result.outcome.stops) == ("succeeded", ())
    assert len(rig.times("inner-end")) == 1
    assert "subagent" in [record.call.kind for record in result.checkpoint.calls]


@pytest.mark.parametrize("name", [OPENCODE, QWEN, CLAUDE, GEMINI])
async def test_a_hung_command_is_stopped_and_gets_sigterm_first(rig, name, agent):
    body = f"trap 'echo cleaned-up 1 >>{rig.log}; exit' TERM; ({HANG}) & wait"
    prompt = rig.plan(shell(rig, "hang", body), shell(rig, "after"))
    result = await supervise(prompt, agent, tools={"shell": deadline(5)})
    # A shell that has a terminal of its own can be stopped without the turn.
    stops = ["stop"] if name in (QWEN, GEMINI) else ["stop", "interrupt"]
    assert result.summary == ("succeeded", ANSWER, 1, stops)
    assert [len(rig.times(mark)) for mark in ("hang", "cleaned-up", "after-end")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "failure", "kind"),
    [
        *(
            (name, {"status": 401, "message": "invalid x-api-key"}, "login")
            for name in (OPENCODE, QWEN, CLAUDE)
        ),
        *((name, NO_CREDIT, "login") for name in (OPENCODE, QWEN, CLAUDE)),
        (OPENCODE, {"status": 429, **AT_ONCE}, "provider"),
        (OPENCODE, {"status": 400, "message": "messages.0: must not be empty"}, "rejected"),
        (OPENCODE, {"status": 404, "message": "model: claude-mistyped"}, "launch"),
        (CLAUDE, {"status": 429}, "provider"),
        (CLAUDE, {"status": 500}, "provider"),
        (CLAUDE, {"status": 404}, "launch"),
        (QWEN, {"status": 429, **AT_ONCE}, "provider"),
        (QWEN, {"status": 404, "message": "The model `mistyped` does not exist"}, "launch"),
        (GEMINI, {"status": 404, "message": "models/mistyped is not found"}, "launch"),
    ],
)
async def test_a_providers_error_is_classified(rig, name, agent, failure, kind):
    if name == QWEN:  # It would try again for most of an hour.
        configure(rig, name, model={"generationConfig": {"maxRetries": 0}})
    result = await supervise(rig.plan(lambda conversation: failure), agent, **ONE_TRY)
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", kind)


@each_new_agent
async def test_a_model_that_it_does_not_offer_is_not_retried(rig, name, agent):
    result = await supervise(rig.plan(), agent, model="mistyped")
    assert (result.outcome.cause.kind, result.outcome.attempts) == ("launch", 1)


@each_new_agent
async def test_a_session_is_resumed_and_a_lost_one_is_replaced(rig, name, agent):
    first = await supervise("Remember the heron.", agent)
    id = first.outcome.conversation_id
    again = await supervise(rig.plan(), agent, resume=id)
    assert (again.summary, again.outcome.conversation_id) == (FINISHED, id)
    assert "heron" in rig.conversations[-1]
    lost = await supervise(rig.plan(), agent, resume=f"{id[:-6]}000000", attempts=1)
    assert (lost.outcome.status, lost.outcome.attempts) == ("succeeded", 1)


@pytest.mark.parametrize("name", [QWEN, CLAUDE, GEMINI])
async def test_a_prompt_that_a_hook_blocks_is_no_success(rig, name, agent, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
    when = "BeforeAgent" if name == GEMINI else "UserPromptSubmit"
    configure(rig, name, hooks=rig.hooks(when, "echo not today >&2; exit 2"))
    result = await supervise(rig.plan(), agent)
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", "rejected")


@pytest.mark.parametrize("name", [CLAUDE])
async def test_a_hook_after_a_write_may_outlast_the_calls_ceiling(rig, name, agent):
    configure(rig, name, hooks=rig.hooks("PostToolUse", "sleep 6"))
    tools = {"file": deadline(4, ceiling=4)}
    result = await supervise(rig.plan(write(rig, name)), agent, tools=tools)
    assert (result.summary, len(rig.times("hook-end"))) == (FINISHED, 1)


@pytest.mark.parametrize("name", [GEMINI])
@pytest.mark.parametrize("is_trusted", [False, True])
async def test_it_is_said_when_gemini_ignores_the_projects_instructions(rig, agent, is_trusted):
    (rig.project / "GEMINI.md").write_text("Mind the heron.")
    rules = {str(rig.project): "TRUST_FOLDER"} if is_trusted else {}
    (rig.home / ".gemini/trustedFolders.json").write_text(json.dumps(rules))
    result = await supervise(rig.plan(), agent)
    assert ("heron" in str(rig.conversations + rig.model.requests)) == is_trusted
    assert ("GEMINI_CLI_TRUST_WORKSPACE" in str(result.warnings)) != is_trusted


@pytest.mark.parametrize(
    ("name", "provider"), [(OPENCODE, "anthropic"), (CLAUDE, "anthropic"), (GEMINI, "gcp.gemini")]
)
async def test_a_span_names_the_provider(rig, agent, sdk, provider):  # noqa: F811
    await supervise(rig.plan(), agent)
    [span] = sdk.named("invoke_agent acp")
    assert span.attributes["gen_ai.provider.name"] == provider
