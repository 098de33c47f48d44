"""A job's check, which is a real process."""

import pytest
import trio

from supervisor import Job, open_supervisor
from tests.processes.support import until
from tests.runtime.support import play


def counting():
    prompts = []

    async def agent(ctx):
        prompts.append(ctx.prompt)
        return f"answer {len(prompts)}"

    return agent, prompts


@pytest.mark.parametrize(
    ("then", "text"), [("true", "answer 1"), ("test -e 2 || ! >2", "answer 2")]
)
async def test_after_a_stop_in_the_check_only_the_check_runs_again(then, text, tmp_path):
    agent, prompts = counting()
    check = f"if [ -e began ]; then {then}; else touch began; sleep 600; fi"
    job = Job("Work", agent=agent, cwd=tmp_path, check=check)
    async with open_supervisor() as supervisor:
        run = supervisor.start(job)
        await until((tmp_path / "began").exists)
        run.cancel()
        await run.wait()
        outcome = await supervisor.run(job, checkpoint=await run.checkpoint())
    assert (outcome.status, outcome.text, outcome.attempts) == ("succeeded", text, len(prompts))
    assert all("the task's check" in prompt for prompt in prompts[1:])


@pytest.mark.parametrize(("check", "code"), [("no-such-program", 127), ("/dev/null", 126)])
async def test_a_check_that_cannot_start_buys_no_more_attempts(check, code):
    agent, prompts = counting()
    outcome = (await play(agent=agent, job={"check": check})).outcome
    assert (outcome.status, outcome.cause.kind, len(prompts)) == ("failed", "launch", 1)
    assert f"exited with {code}" in outcome.cause.message


@pytest.mark.parametrize("code", [0, 1])
async def test_the_checks_output_is_kept(code):
    agent, _ = counting()
    job = {"check": f"echo one; echo two >&2; exit {code}", "attempts": 1}
    outcome = (await play(agent=agent, job=job)).outcome
    assert sorted(outcome.check_output.split()) == ["one", "two"]


async def test_a_long_output_is_cut_between_words():
    agent, _ = counting()
    outcome = (await play(agent=agent, job={"check": "yes a-long-secret | head -n 9999"})).outcome
    assert set(outcome.check_output.split()) == {"a-long-secret"}
    assert 60_000 < len(outcome.check_output) <= 1 << 16


async def test_a_denied_call_and_an_unanswered_question_reach_a_successful_outcome(autojump_clock):
    async def agent(ctx):
        await ctx.ask("Docs too?")
        with ctx.tool_call("delete") as call:
            await call.permit()
        with ctx.tool_call("move"):
            await trio.sleep(1)
        return "Moved it instead."

    outcome = (await play(agent=agent)).outcome
    assert outcome.status == "succeeded"
    assert outcome.refusals == ("nobody answered: Docs too?", "denied: delete")
