"""The real Codex, against a scripted model."""

import base64
import json
import re
import shutil

import psutil
import pytest
import trio

from supervisor import Tokens, open_supervisor
from supervisor.agents import Codex
from tests.codex_acp.support import deadline, supervise
from tests.real_agents.mock_model import Handler, new_id
from tests.real_agents.rig import ANSWER, HANG, IDLE

CODEX = Codex(permissions="allow")
CODE_MODEL = "gpt-6.3-astra"
QUICK = {"shell": deadline(3)}
PNG = b"iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501


class ItemHandler(Handler):
    """Adds the reply `{"item": ...}`, for the tools that only Codex has."""

    def openai(self, body, reply):
        if "item" not in reply:
            return super().openai(body, reply)
        self.open_stream()
        self.event("response.output_item.done", item={**reply["item"], "call_id": new_id("call")})
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return self.event("response.completed", response={"id": new_id("resp"), "usage": usage})


@pytest.fixture(autouse=True)
def codex_model(rig):
    rig.model.RequestHandlerClass = ItemHandler
    rig.model.aside = rig.model.choose  # in code mode, the tools are listed among the messages


def function(name, namespace=None, **arguments):
    item = {"type": "function_call", "name": name, "namespace": namespace}
    return {"item": {**item, "arguments": json.dumps(arguments)}}


def script(code):
    return {"item": {"type": "custom_tool_call", "name": "exec", "input": code}}


def configure(rig, *, top="", tables=""):
    config = rig.home / ".codex/config.toml"
    config.write_text(f"{top}\n{config.read_text()}\n{tables}")


def ask_first(rig, command):
    """Codex asks about a command only if a rule or its sandbox says so."""
    (rig.home / ".codex/rules").mkdir()
    rule = f'prefix_rule(pattern=["{command}"], decision="prompt")\n'
    (rig.home / ".codex/rules/default.rules").write_text(rule)


def shell(rig, name, body="", *, code_mode=False, wait=30.0):
    arguments = {"cmd": rig.tool(name, body)[1]["command"], "yield_time_ms": int(wait * 1000)}
    code = f"text(await tools.exec_command({json.dumps(arguments)}))"
    return rig.once(script(code) if code_mode else function("exec_command", **arguments))


def poll_until_it_ends(seconds):
    def step(conversation):
        last = [item["output"] for item in json.loads(conversation) if "output" in item][-1]
        if found := re.search(r"running with session ID (\d+)", last):
            return function("write_stdin", session_id=int(found[1]), yield_time_ms=seconds * 1000)
        return None

    return step


def sleepers():
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "600"]]


both_modes = pytest.mark.parametrize("model", [None, CODE_MODEL], ids=["direct", "code"])


@both_modes
async def test_a_healthy_job(rig, model):
    steps = shell(rig, "one", code_mode=model), shell(rig, "two", "exit 3", code_mode=model)
    result = await supervise(rig.plan(*steps), CODEX, model=model)
    assert result.summary == ("succeeded", ANSWER, 1, [])
    assert [(r.call.command, r.status, r.result) for r in result.checkpoint.calls] == [
        ("../mark-one", "ok", "mark-one done\n"),
        ("../mark-two", "error", "Exit code 3"),
    ]
    assert result.outcome.tokens == Tokens(300, 30)
    assert not [d for d in result.diagnostics if "unknown" in d or "not be read" in d]


@both_modes
@pytest.mark.parametrize("approved", [False, True], ids=["unasked", "approved"])
async def test_a_hung_command_is_stopped_alone_and_explained(rig, model, approved):
    if approved:
        ask_first(rig, "../mark-hang")
    left = []

    def look(conversation):
        left.extend(psutil.wait_procs(sleepers(), timeout=5)[1])

    hang = shell(rig, "hang", f"setsid sleep 600 &\n{HANG}", code_mode=model)
    result = await supervise(rig.plan(hang, look), CODEX, model=model, tools=QUICK)
    assert result.summary == ("succeeded", ANSWER, 1, ["stop"])
    assert "The supervisor that runs you unattended stopped" in rig.conversations[1]
    assert not left


async def test_a_yielded_command_that_hangs_under_a_long_poll_is_stopped(rig):
    prompt = rig.plan(shell(rig, "hang", HANG, wait=0.3), poll_until_it_ends(300))
    result = await supervise(prompt, CODEX, tools=QUICK)
    assert result.summary == ("succeeded", ANSWER, 1, ["stop"])
    assert result.calls == [("exec_command", "stopped")]


async def test_a_yielded_command_that_works_is_polled_to_its_end(rig):
    build = shell(rig, "build", "for i in {1..16}; do echo $i; sleep 0.5; done", wait=0.3)
    result = await supervise(rig.plan(build, poll_until_it_ends(5)), CODEX, tools=QUICK)
    assert result.summary == ("succeeded", ANSWER, 1, [])
    assert "mark-build done" in result.checkpoint.calls[0].result


@both_modes
async def test_a_server_that_the_model_has_left_has_no_deadline(rig, model):
    uses = (shell(rig, f"use{n}", "sleep 1.5", code_mode=model) for n in range(3))
    prompt = rig.plan(shell(rig, "server", IDLE, wait=0.3, code_mode=model), *uses)
    result = await supervise(prompt, CODEX, model=model, tools=QUICK, limits={"linger": 1})
    assert result.summary == ("succeeded", ANSWER, 1, [])
    assert result.outcome.ended_background == ("../mark-server",)


async def test_a_script_that_hangs_is_interrupted_as_silence(rig):
    prompt = rig.plan(rig.once(script("await new Promise(done => setTimeout(done, 600000))")))
    result = await supervise(prompt, CODEX, model=CODE_MODEL, limits={"model_silence": 3})
    assert result.summary == ("succeeded", ANSWER, 1, ["interrupt"])


@pytest.mark.parametrize("where", ["headers", "stream"])
async def test_a_stalled_model_is_interrupted(rig, where):
    prompt = rig.plan(rig.shell("before"), rig.once({"stall": where}), rig.shell("after"))
    result = await supervise(prompt, CODEX, limits={"model_silence": 3})
    assert result.summary == ("succeeded", ANSWER, 1, ["interrupt"])
    assert len(rig.times("before")) == len(rig.times("after-end")) == 1


@pytest.mark.parametrize(
    ("policy", "status", "runs"),
    [
        ("allow", "succeeded", 1),
        ("ask", "succeeded", 1),
        ("deny", "blocked", 0),
        (None, "succeeded", 1),
    ],
)
async def test_approvals_follow_the_policy(rig, policy, status, runs):
    """The person takes longer than the call's deadline."""
    ask_first(rig, "../mark-one")
    asked = []

    async def person(request):
        asked.append(request.call.command)
        await trio.sleep(4)
        return True

    agent = Codex(permissions=policy)
    result = await supervise(rig.plan(rig.shell("one")), agent, ask=person, tools=QUICK)
    assert result.summary == (status, ANSWER, 1, [])
    assert len(rig.times("one-end")) == runs
    assert asked == (["../mark-one"] if policy in ("ask", None) else [])


@pytest.mark.parametrize(("policy", "status"), [("allow", "ok"), ("deny", "denied")])
async def test_an_mcp_call_that_needs_approval(rig, policy, status):
    server = "".join(f"{key} = {json.dumps(value)}\n" for key, value in rig.mcp_server.items())
    configure(rig, tables=f'[mcp_servers.m]\n{server}default_tools_approval_mode = "prompt"')
    prompt = rig.plan(rig.call("mcp", ("mcp:wait", {"mark": "mark-mcp", "seconds": 0.1})))
    result = await supervise(prompt, Codex(permissions=policy))
    assert result.calls == [("mcp__m__wait", status)]
    assert ("waited it out" in rig.conversations[-1]) == (policy == "allow")


async def test_an_edit_is_a_file_call(rig):
    patch = json.dumps("*** Begin Patch\n*** Add File: new.txt\n+hello\n*** End Patch")
    prompt = rig.plan(rig.once(script(f"text(await tools.apply_patch({patch}))")))
    result = await supervise(prompt, CODEX, model=CODE_MODEL)
    assert result.calls == [("apply_patch", "ok")]
    assert (rig.project / "new.txt").read_text() == "hello\n"


async def test_a_question_reaches_a_person(rig):
    config = rig.home / ".codex/config.toml"
    switch = "[features]\ndefault_mode_request_user_input = true"
    config.write_text(config.read_text().replace("[features]", switch))
    options = [{"label": name, "description": name} for name in ("red", "blue")]
    asked = {"id": "colour", "header": "Colour", "question": "Which?", "options": options}

    async def person(request):
        return f"answer to {request.question}"

    prompt = rig.plan(rig.once(function("request_user_input", "message_user", questions=[asked])))
    await supervise(prompt, CODEX, ask=person)
    assert "answer to Which? (red / blue" in rig.conversations[-1]


@pytest.mark.parametrize("history", ["kept", "lost"])
async def test_a_killed_agent_goes_on_from_its_history_or_the_checkpoint(rig, history):
    async def kill(run):
        await rig.wait_for("hang")
        while not (await run.checkpoint()).cut_off:  # noqa: ASYNC110
            await trio.sleep(0.05)
        if history == "lost":
            shutil.rmtree(rig.home / ".codex/sessions")
        psutil.Process(run._handle.agent.session.pid).kill()

    prompt = rig.plan(rig.shell("before"), rig.shell("hang", HANG), rig.shell("after"))
    result = await supervise(prompt, CODEX, meanwhile=kill)
    assert (result.outcome.status, result.outcome.text) == ("succeeded", ANSWER)
    assert [len(rig.times(name)) for name in ("before", "hang", "after")] == [1, 1, 1]
    assert rig.conversations[-1].count('"function_call"') == (3 if history == "kept" else 1)


@pytest.mark.parametrize("waits", [True, False], ids=["awaited", "left"])
@pytest.mark.parametrize("trouble", ["none", "hang", "stall"])
async def test_a_subagent_is_watched_by_itself(rig, trouble, waits):
    first = {"none": (), "hang": [shell(rig, "hang", HANG, code_mode=True)]}.get(
        trouble, [rig.once({"stall": "stream"})]
    )
    inner = [*first, shell(rig, "inner", "sleep 1", code_mode=True)]
    spawn = function(
        "spawn_agent", "collaboration", task_name="a", message="Go.", fork_turns="none"
    )
    outer = [rig.once(spawn)]
    if waits:
        outer.append(rig.once(function("wait_agent", "collaboration", timeout_ms=600_000)))

    def choose(conversation):
        rig.conversations.append(conversation)
        steps = outer if "the main task" in conversation else inner
        return next(filter(None, (step(conversation) for step in steps)), {"text": ANSWER})

    rig.model.aside = choose
    limits = {"model_silence": 4}
    result = await supervise("the main task", CODEX, model=CODE_MODEL, tools=QUICK, limits=limits)
    assert result.summary == ("succeeded", ANSWER, 1, [] if trouble == "none" else ["stop"])
    assert ("subagent", "stopped" if trouble == "stall" else "ok") in result.calls
    if trouble == "stall":
        assert "the main task" in rig.conversations[-1]
        assert "stopped a call (subagent)" in rig.conversations[-1]
    else:
        assert len(rig.times("inner-end")) == 1


async def test_a_conversation_is_compacted_resumed_and_cleared(rig, tmp_path):
    image = tmp_path / "dot.png"
    image.write_bytes(base64.b64decode(PNG))
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=CODEX)

        async def say(text, **options):
            outcome = await chat.send(text, **options).wait()
            assert (outcome.status, outcome.attempts) == ("succeeded", 1), outcome
            return outcome

        first = await say("remember apricot", images=[image])
        assert "data:image/png" in rig.conversations[-1]
        assert (await say("/compact")).tokens == Tokens(100, 10)
        assert "/compact" not in rig.conversations[-1]
        await chat.sleep()
        resumed = await say("again")
        assert "apricot" in rig.conversations[-1]
        assert (resumed.conversation_id, resumed.tokens) == (first.conversation_id, Tokens(100, 10))
        await say("/clear")
        assert (await say("anew")).conversation_id != first.conversation_id
        assert "apricot" not in rig.conversations[-1]


@pytest.mark.parametrize(("status", "kind"), [(401, "login"), (429, "provider"), (400, "error")])
async def test_a_providers_error_is_classified(rig, status, kind):
    configure(rig, tables="request_max_retries = 0\nstream_max_retries = 0")
    prompt = rig.plan(lambda conversation: {"status": status})
    result = await supervise(prompt, CODEX, attempts=1, limits={"provider_wait": 0})
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", kind)
