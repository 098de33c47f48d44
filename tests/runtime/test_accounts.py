"""Usage limits, full contexts and prices, whatever the agent."""

import functools

import pytest
import trio

from supervisor import InputError, Job, open_supervisor
from supervisor._cli._config import parse_config
from supervisor.agents import Acp, AgentError, Codex, Command, Function, Prices
from supervisor.agents._registry import agent_from, settings_of
from supervisor.testing import Scripted, call, fail, say
from tests.batch.support import batch, numbered, statuses
from tests.runtime.support import play

DAYS = 4 * 86_400
PRICES = Prices(input=2, output=10, cached=0.5)


async def test_a_limit_that_lifts_early_is_noticed(autojump_clock):
    tries = []

    async def agent(ctx):
        tries.append(trio.current_time())
        if trio.current_time() < 5000:
            raise AgentError("provider", "the week is spent", resets_at=DAYS)
        return "done"

    outcome = (await play(agent=agent, wall_clock=trio.current_time)).outcome
    assert (outcome.status, outcome.attempts) == ("succeeded", 1)
    assert [round(at, -2) for at in tries] == [0, 1800, 3600, 5400]


async def spent_for(name, ctx):
    if name in ("spent", ctx.model):
        raise AgentError("provider", "its limit is reached", resets_at=DAYS)
    return "done"


@pytest.mark.parametrize("apart_by", ["model", "name"])
async def test_a_fallback_does_not_wait_out_anothers_limit(apart_by, autojump_clock):
    if apart_by == "model":
        function = functools.partial(spent_for, "large")
        agent = Function(function, model="large", fallback=[Function(function, model="small")])
    else:
        other = Function(functools.partial(spent_for, "fresh"), name="two")
        agent = Function(functools.partial(spent_for, "spent"), name="one", fallback=[other])
    outcome = (await play(agent=agent, wall_clock=trio.current_time)).outcome
    assert (outcome.status, trio.current_time() < 10) == ("succeeded", True)


async def test_partials_of_one_agent_are_still_paused_together(autojump_clock):
    async with open_supervisor(wall_clock=trio.current_time) as supervisor:
        runs = []
        for name in ("spent", "fresh"):
            runs.append(supervisor.start(Job("x", agent=functools.partial(spent_for, name))))
            await trio.sleep(10)
        assert [run.state for run in runs] == ["paused", "paused"]
        for run in runs:
            run.cancel()


FULL = fail("context", "prompt is too long")


@pytest.mark.parametrize(
    ("steps", "actions", "attempts"),
    [
        ((call(), FULL), ["retry"], 2),
        ((call(), FULL, FULL), ["retry", "start_fresh"], 2),
        ((call(), FULL, call(), FULL), ["retry", "retry"], 3),
    ],
    ids=["compacted", "not compacted", "full twice"],
)
async def test_a_full_context_is_resumed_and_then_left(steps, actions, attempts, autojump_clock):
    played = await play(*steps, say("Done."))
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", attempts)
    assert played.actions == actions


@pytest.mark.parametrize("steps", [(FULL,), (call(), FULL, FULL, FULL)])
async def test_a_task_that_is_too_long_by_itself_is_rejected(steps, autojump_clock):
    cause = (await play(*steps, say("Done."))).outcome.cause
    assert (cause.kind, cause.retryable) == ("rejected", False)


@pytest.mark.parametrize(("cap", "status"), [(5.0, "failed"), (7.0, "succeeded")])
async def test_a_cap_on_cost_holds_by_the_agents_prices(cap, status, autojump_clock):
    async def work(ctx):
        for _ in range(2):
            ctx.spend(input=1_000_000, output=100_000)
            await trio.sleep(1)
        return "done"

    played = await play(agent=Function(work, prices=PRICES), job={"limits": {"cost": cap}})
    assert (played.outcome.status, played.outcome.known_cost) == (status, 6.0)


def test_prices_come_from_the_config_and_are_stored():
    table = {"kind": "codex", "prices": {"input": 2, "output": 10, "cached": 0.5}}
    agent = parse_config({"agents": {"codex": table}}).agent("codex")
    assert agent_from(settings_of(agent)).prices == agent.prices == PRICES
    with pytest.raises(InputError, match=r"agent\.prices\.output is missing"):
        agent_from({"kind": "codex", "prices": {"input": 2}})


@pytest.mark.parametrize(
    "agent",
    [
        Codex(command="true"),
        Acp(command=["true", "gemini"]),
        Command(command="true", prices=PRICES),
        Function(functools.partial(spent_for, ""), fallback=[Codex(command="true")]),
    ],
)
async def test_a_cap_on_cost_that_cannot_hold_is_refused_at_the_start(agent):
    with pytest.raises(InputError, match="a cap on cost cannot hold"):
        await batch(numbered(1, agent), settings={"cost": 1})
    outcome = (await play(agent=agent, job={"limits": {"cost": 1}})).outcome
    assert (outcome.cause.kind, outcome.attempts) == ("launch", 0)


async def test_a_free_command_may_run_under_a_cap():
    agent = Command(command="cat", prices=Prices(input=0, output=0))
    assert (await batch(numbered(1, agent), settings={"cost": 1})).succeeded


class Subscribed(Scripted):
    reports_allowance = True


def uses(share):
    async def step(session):
        session.report.allowance("7-day", share)

    return step


async def test_a_batch_halts_at_its_share_of_the_allowance(tmp_path, autojump_clock):
    store = tmp_path / "store.db"
    long = Subscribed(uses(0.8), call(seconds=20), call(seconds=20), say("done"))
    jobs = [Job("x", id="first", agent=Subscribed(uses(0.79), say("done"))), *numbered(2, long)]
    result = await batch(jobs, store=store, settings={"jobs": 1, "allowance": 0.8})
    assert statuses(result) == ["succeeded", "interrupted", "pending"]
    assert "of the 7-day allowance, 80% is gone" in result.halted
    assert (await batch(jobs, store=store, settings={"allowance": 0.9})).succeeded


async def test_a_cap_on_the_allowance_needs_an_agent_that_reports_one():
    with pytest.raises(InputError, match="since command reports none"):
        await batch(numbered(1, Command(command="true")), settings={"allowance": 0.8})
