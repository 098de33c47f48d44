"""What a batch promises, with the real Claude Code."""

import json

import pytest

from supervisor import Job, open_supervisor
from supervisor.agents import ClaudeCode
from supervisor.batch import BatchSettings, read_jobs, run_batch
from tests.real_agents.test_claude_code import PRICE

AGENT = ClaudeCode(permissions="allow")


async def run(rig, work, **settings):
    async with open_supervisor(store=rig.folder / "s.db") as supervisor:
        settings = BatchSettings(min_disk_mb=0, min_memory_mb=0, **settings)
        return await run_batch(supervisor, work, name="b", settings=settings)


async def test_a_batchs_cost_cap_acts_within_a_turn_and_raising_it_goes_on(rig):
    prompt = rig.plan(*(rig.shell(f"step{letter}") for letter in "abcdefghij"))
    jobs = [Job(prompt, id="long", agent=AGENT)]
    [outcome] = (await run(rig, jobs, cost=2.5 * PRICE)).outcomes
    assert (outcome.status, outcome.cause.kind) == ("interrupted", "cap")
    assert 3 * PRICE - 1e-9 <= outcome.known_cost <= 4 * PRICE + 1e-9
    assert not rig.times("stepe")

    [outcome] = (await run(rig, jobs, cost=100 * PRICE)).outcomes
    assert outcome.status == "succeeded"
    # Each reply has 20 tokens, and the last one before the cap may have been left without a price.
    replies = outcome.tokens.output / 20
    assert outcome.known_cost == pytest.approx(replies * PRICE, abs=PRICE * 1.01)


async def test_asking_for_the_cost_counts_nothing_twice(rig):
    jobs = [Job(rig.plan(rig.shell("one"), rig.shell("two")), id="a", agent=AGENT)]
    [outcome] = (await run(rig, jobs, cost=1)).outcomes
    assert (outcome.status, outcome.cost) == ("succeeded", pytest.approx(3 * PRICE))


async def test_a_jobs_own_permissions_and_variables_hold(rig):
    denied = rig.plan(rig.shell("denied"), task="task-one")
    allowed = rig.plan(rig.shell("allowed", 'echo "$FLAVOUR" > flavour'), task="task-two")
    rows = [
        {"id": "a", "prompt": denied, "permissions": "deny", "attempts": 1, "limits": {"calls": 2}},
        {"id": "b", "prompt": allowed, "env": {"FLAVOUR": "mint"}},
    ]
    (rig.folder / "jobs.json").write_text(json.dumps(rows))
    first, second = (await run(rig, read_jobs(rig.folder / "jobs.json", agent=AGENT))).outcomes
    assert first.status != "succeeded" and not rig.times("denied")
    assert second.status == "succeeded" and (rig.project / "flavour").read_text() == "mint\n"


async def test_a_mistyped_model_halts_it(rig):
    body = "model: claude-typo"
    rig.plan(lambda conversation: {"status": 404, "message": body})
    jobs = [
        Job("Please do task-main.", id=f"j{n}", agent=AGENT, model="claude-typo") for n in range(5)
    ]
    result = await run(rig, jobs, jobs=1)
    assert [outcome.status for outcome in result.outcomes] == ["failed"] * 3 + ["pending"] * 2
    assert "claude-typo" in result.halted
