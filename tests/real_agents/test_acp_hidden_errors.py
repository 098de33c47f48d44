"""The real Copilot CLI, Goose and pi, each of which ends a failed turn as if it had gone well."""

import shutil
import subprocess

import attrs
import pytest

from supervisor import InputError, open_supervisor
from supervisor.agents import Launch
from tests.codex_acp.support import deadline, supervise
from tests.real_agents.rig import ANSWER, HANG, NO_CREDIT
from tests.real_agents.test_acp_agents import AT_ONCE, FINISHED, ONE_TRY, agent, shell  # noqa: F401

# ruff: noqa: F811


def node_version():
    said = subprocess.run(["node", "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, said.lstrip("v").split(".")[:2]))


COPILOT, GOOSE = "copilot", "goose"
PI = pytest.param(
    "pi", marks=pytest.mark.skipif(node_version() < (22, 19), reason="pi needs Node.js 22.19")
)
EVERY = [COPILOT, GOOSE, PI]
each_agent = pytest.mark.parametrize("name", EVERY)


@each_agent
async def test_a_healthy_job_in_a_scrubbed_environment(rig, agent):
    result = await supervise(rig.plan(shell(rig, "one")), agent, scrub_env=True)
    assert (result.summary, result.warnings) == (FINISHED, [])
    assert not [line for line in result.diagnostics if "unknown" in line or "not be read" in line]
    [record] = result.checkpoint.calls
    assert (record.call.kind, record.call.command, record.status) == ("shell", "../mark-one", "ok")
    assert "mark-one done" in record.result


@each_agent
@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ({"status": 500, **AT_ONCE}, "provider"),
        ({"status": 429, **AT_ONCE}, "provider"),
        ({"status": 401, "message": "invalid x-api-key"}, "login"),
        ({"status": 402, "code": "quota_exceeded", "message": "You have no quota"}, "login"),
        (NO_CREDIT, "login"),
        ({"status": 404, "message": "model: mistyped"}, "launch"),
    ],
    ids=["500", "429", "401", "402", "no-credit", "404"],
)
async def test_a_providers_error_is_no_success(rig, agent, failure, kind):
    result = await supervise(rig.plan(lambda conversation: failure), agent, **ONE_TRY)
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", kind)
    assert result.outcome.text == ""


@pytest.mark.parametrize("name", [COPILOT, PI])
async def test_a_task_that_is_too_long_by_itself_is_rejected(rig, agent):
    failure = {"status": 400, "message": "prompt is too long: 210000 tokens > 200000 maximum"}
    outcome = (await supervise(rig.plan(lambda conversation: failure), agent)).outcome
    assert (outcome.cause.kind, outcome.attempts) == ("rejected", 1)


@each_agent
async def test_an_outage_after_a_call_is_waited_out(rig, agent):
    def outage(conversation):
        return "was not taking requests" not in conversation and {"status": 500, **AT_ONCE}

    result = await supervise(rig.plan(shell(rig, "one"), outage, shell(rig, "two")), agent)
    assert result.summary == FINISHED
    assert [len(rig.times(mark)) for mark in ("one-end", "two-end")] == [1, 1]


@each_agent
async def test_a_retry_that_works_is_no_part_of_the_answer(rig, agent):
    result = await supervise(rig.plan(rig.once({"status": 500, **AT_ONCE})), agent, **ONE_TRY)
    assert result.summary == FINISHED


@each_agent
async def test_an_answer_about_an_error_is_an_answer(rig, agent):
    answer = "The log says Error: 503 Service Unavailable, so the proxy is down."
    result = await supervise(rig.plan(lambda conversation: {"text": answer}), agent, **ONE_TRY)
    assert result.summary == ("succeeded", answer, 1, [])


@each_agent
async def test_a_hung_command_is_stopped(rig, agent):
    prompt = rig.plan(shell(rig, "hang", HANG), shell(rig, "after"))
    result = await supervise(prompt, agent, tools={"shell": deadline(5)})
    assert result.summary == ("succeeded", ANSWER, 1, ["stop", "interrupt"])
    assert [len(rig.times(mark)) for mark in ("hang", "after-end")] == [1, 1]


@pytest.mark.parametrize(
    ("name", "args"),
    [
        (GOOSE, []),
        (COPILOT, []),
        *((COPILOT, [flag]) for flag in ("--allow-all-tools", "--yolo", "--autopilot")),
    ],
)
@pytest.mark.parametrize("policy", ["deny", "ask"])
async def test_the_policy_holds_though_the_agent_would_not_ask(rig, agent, args, policy):
    async def person(request):
        return True

    agent = attrs.evolve(agent, permissions=policy, env={"COPILOT_ALLOW_ALL": "1"})
    result = await supervise(rig.plan(shell(rig, "one")), agent, ask=person, args=args)
    expected = ("succeeded", 1) if policy == "ask" else ("blocked", 0)
    assert (result.outcome.status, len(rig.times("one")), result.warnings) == (*expected, [])


@pytest.mark.parametrize("name", [PI])
def test_a_policy_that_pi_cannot_keep_is_refused(rig, agent):
    agent.check(Launch(cwd="."))
    with pytest.raises(InputError, match="never asks"):
        attrs.evolve(agent, permissions="deny").check(Launch(cwd="."))


@each_agent
async def test_a_session_is_resumed_and_a_lost_one_is_replaced(rig, agent):
    id = (await supervise("Remember the heron.", agent)).outcome.conversation_id
    again = await supervise(rig.plan(), agent, resume=id)
    assert (again.summary, again.outcome.conversation_id) == (FINISHED, id)
    assert "heron" in rig.conversations[-1]
    lost = await supervise(rig.plan(), agent, resume=f"{id[:-6]}000000", attempts=1)
    assert (lost.outcome.status, lost.outcome.attempts) == ("succeeded", 1)


@pytest.mark.parametrize("name", [COPILOT, GOOSE])
async def test_each_turn_counts_only_its_own_tokens(rig, agent):
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=agent)
        outcomes = [await chat.send(text).wait() for text in ("One.", "Two.")]
    resumed = await supervise("Three.", agent, resume=outcomes[-1].conversation_id)
    assert [outcome.tokens.total for outcome in (*outcomes, resumed.outcome)] == [120, 120, 120]


@pytest.mark.skipif(not shutil.which("bwrap"), reason="the sandbox needs bubblewrap")
@each_agent
async def test_it_works_and_resumes_in_the_sandbox(rig, agent):
    agent = attrs.evolve(agent, sandbox=True)
    id = (await supervise("Remember the heron.", agent)).outcome.conversation_id
    again = await supervise(rig.plan(), agent, resume=id)
    assert (again.summary, again.outcome.conversation_id) == (FINISHED, id)
