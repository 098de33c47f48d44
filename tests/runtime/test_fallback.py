"""Another agent carries a job on, from the checkpoint, when the first one cannot."""

import attrs
import pytest
import trio

from supervisor import Checkpoint, InputError, Job, Limits, open_supervisor
from supervisor._cli._config import parse_config
from supervisor.agents import AgentError, Function
from supervisor.agents._interface import with_settings
from tests.runtime.support import play


def pair(kind):
    """An agent that makes one call and then always fails, with a fallback that finishes."""
    seen = []

    async def first(ctx):
        seen.append("first")
        with ctx.tool_call("step") as call:
            call.result = "half of the work"
        raise AgentError(kind, "it went wrong")

    async def second(ctx):
        seen.append("second")
        await trio.sleep(100)
        return [ctx.model, "half of the work" in ctx.prompt]

    return Function(first, name="one", fallback=[Function(second, name="two")]), seen


@pytest.mark.parametrize(
    ("kind", "tries", "attempts"), [("provider", 1, 1), ("login", 1, 1), ("error", 3, 4)]
)
async def test_the_next_agent_gets_the_checkpoint_but_not_the_model(
    kind, tries, attempts, autojump_clock
):
    agent, seen = pair(kind)
    played = await play(agent=agent, job={"model": "for-the-first"})
    outcome = played.outcome
    assert (outcome.status, outcome.agent, outcome.text) == ("succeeded", "two", "[null, true]")
    assert (seen, outcome.attempts) == (["first"] * tries + ["second"], attempts)
    assert played.actions[-1] == "fall_back"


async def test_a_failure_that_is_the_jobs_own_is_not_passed_on(autojump_clock):
    agent, seen = pair("rejected")
    outcome = (await play(agent=agent)).outcome
    assert (outcome.status, outcome.agent, seen) == ("failed", "one", ["first"])


async def test_while_the_provider_is_out_a_new_job_does_not_wait_for_it(autojump_clock):
    agent, seen = pair("provider")
    async with open_supervisor() as supervisor:
        supervisor.start(Job("Work", agent=agent))
        await trio.sleep(1)
        outcome = await supervisor.run(Job("More", agent=agent))
    assert (outcome.agent, outcome.elapsed, seen) == ("two", 100, ["first", "second", "second"])


async def test_a_job_that_was_stopped_goes_on_with_the_agent_that_had_it(autojump_clock):
    agent, seen = pair("provider")
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("Work", agent=agent))
        await trio.sleep(50)
        run.cancel()
        await run.wait()
        outcome = await supervisor.run(run.job, checkpoint=await run.checkpoint())
    assert (outcome.agent, seen) == ("two", ["first", "second", "second"])


@pytest.mark.parametrize("had_it", ["one", "two"])
async def test_a_resumed_job_gives_the_fallback_its_own_attempts(autojump_clock, had_it):
    agent, seen = pair("error")
    checkpoint = Checkpoint("job", "Work", attempts=3, agent=had_it)
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Work", agent=agent), checkpoint=checkpoint)
    assert (outcome.status, outcome.agent, seen) == ("succeeded", "two", ["second"])


def test_the_config_names_fallbacks_and_an_override_reaches_them():
    table = {"kind": "command", "command": ["true"], "fallback": ["codex"]}
    agent = with_settings(parse_config({"agents": {"a": table}}).agent("a"), permissions="deny")
    assert [(a.name, a.permissions) for a in (agent, *agent.fallback)] == [
        ("a", "deny"),
        ("codex", "deny"),
    ]
    for wrong in (["a"], ["nobody"], "codex"):
        with pytest.raises(InputError, match="fallback must be a list of other agents"):
            parse_config({"agents": {"a": table | {"fallback": wrong}}})


async def test_the_agents_own_waits_for_its_provider_are_shown_and_not_charged(autojump_clock):
    @attrs.frozen
    class Retrying(Function):
        def session(self, launch, report):
            reports.append(report)
            return super().session(launch, report)

    async def patient(ctx):
        for _ in range(6):
            reports[-1].retrying(30, "rate_limit (HTTP 429)")
            await trio.sleep(35)
        return "Done."

    reports = []
    played = await play(agent=Retrying(patient), limits=Limits(total=60))
    assert (played.outcome.status, played.outcome.elapsed) == ("succeeded", 30)
    assert played.actions == ["pause"] * 6
    bounded = await play(agent=Retrying(patient), limits=Limits(total=60, provider_wait=40))
    assert bounded.outcome.cause.kind == "total"
