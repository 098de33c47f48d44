"""Outages, logins and launches: what goes wrong for every job at once."""

import math

import pytest
import trio

from supervisor import Job, Limits
from supervisor.agents import AgentError, Function
from tests.batch.support import Worker, batch, numbered, statuses


class Flaky:
    """Fails within a second while it is down. Otherwise it answers in 5 s, and works for 60."""

    def __init__(self, kind="provider", down=(0, math.inf), announces=False):
        self.kind, self.down, self.announces = kind, down, announces
        self.refused, self.served = [], []
        self.busy = self.most_busy = 0

    async def __call__(self, ctx):
        if self.down[0] <= (now := trio.current_time()) < self.down[1]:
            self.refused.append(now)
            await trio.sleep(1)
            raise AgentError(self.kind, "no", resets_at=self.down[1] if self.announces else None)
        self.served.append(now)
        await trio.sleep(5)
        ctx.say("done")
        await trio.sleep(60)


async def test_an_outage_spends_no_attempt_and_none_of_the_total(autojump_clock):
    agent = Flaky(down=(100, 7200))
    result = await batch(numbered(20, agent, attempts=1, limits={"total": 600}))
    assert result.succeeded and {outcome.attempts for outcome in result.outcomes} == {1}
    gaps = [b - a for a, b in zip(agent.refused[3:], agent.refused[4:], strict=False)]
    assert 5 < len(gaps) < 15 and gaps[:6] == sorted(gaps[:6]) and gaps[0] >= 10


async def test_one_job_tries_at_the_announced_reset_and_the_rest_ramp_up(autojump_clock):
    agent = Flaky(down=(0, 1500), announces=True)
    assert (await batch(numbered(7, agent), settings={"jobs": 7})).succeeded
    assert max(agent.refused) < 1 and 1500 <= agent.served[0] <= 1502
    assert [round(at - agent.served[0]) for at in agent.served] == [0, 5, 5, 10, 10, 10, 10]


async def test_another_providers_jobs_go_on_meanwhile(autojump_clock):
    down, other = Flaky(down=(0, 3600), announces=True), Worker(seconds=100)
    jobs = numbered(10, down) + [Job(f"{n}", id=f"{n}", agent=other) for n in range(10)]
    assert (await batch(jobs, settings={"jobs": 2})).succeeded
    assert [round(at, -2) for at in down.refused] == [0, 0, 1800]
    assert max(at for _, at in other.starts) < 500 and other.most_busy == 2


async def test_a_job_that_was_paused_waits_for_a_slot(autojump_clock):
    down, other = Flaky(down=(0, 50), announces=True), Worker(seconds=1000)
    jobs = [*numbered(1, down), Job("long", id="long", agent=other)]
    assert (await batch(jobs, settings={"jobs": 1})).succeeded
    assert down.served[0] >= 1000


async def test_the_wait_has_a_limit_after_which_the_queue_stays_pending(store, autojump_clock):
    agent, options = Flaky(down=(0, 5000)), {"limits": Limits(provider_wait=1000)}
    jobs = numbered(5, agent, attempts=1)
    result = await batch(jobs, store=store, options=options, settings={"jobs": 2})
    assert statuses(result) == ["failed"] * 2 + ["pending"] * 3
    assert "waited 1000 s" in result.halted and trio.current_time() < 1100
    await trio.sleep_until(5000)
    assert (await batch(jobs, store=store, options=options)).succeeded


async def test_with_the_wait_off_an_outage_is_an_ordinary_failure(autojump_clock):
    result = await batch(numbered(5, Flaky()), options={"limits": Limits(provider_wait=0)})
    assert [(o.status, o.attempts) for o in result.outcomes] == [("failed", 3)] * 5
    assert result.halted is None


async def test_a_login_failure_halts_after_one_job_has_tried_again(store, autojump_clock):
    agent = Flaky("login", down=(30, 1000))
    jobs = [*numbered(12, agent, attempts=1), Job("x", id="x", agent=agent, after="j4")]
    result = await batch(jobs, store=store)
    assert statuses(result) == ["succeeded"] * 4 + ["failed"] * 4 + ["pending"] * 5
    assert len(agent.refused) == 4 + 1 and "cannot use its account" in result.halted
    await trio.sleep_until(1000)
    result = await batch(jobs, store=store)
    assert result.succeeded and len(agent.served) == 13
    assert {outcome.attempts for outcome in result.outcomes} == {1}


async def test_a_lost_race_to_refresh_a_token_halts_nothing(autojump_clock):
    assert (await batch(numbered(8, Flaky("login", down=(0, 2)), attempts=1))).succeeded


@pytest.mark.parametrize("kind", ["launch", "startup"])
async def test_the_same_launch_failure_again_and_again_halts(kind, store, autojump_clock):
    jobs = numbered(10, Flaky(kind, down=(0, 1000)))
    result = await batch(jobs, store=store, settings={"jobs": 1})
    assert statuses(result) == ["failed"] * 3 + ["pending"] * 7
    assert result.halted == "3 jobs in a row could not start: no"
    await trio.sleep_until(1000)
    assert (await batch(jobs, store=store)).succeeded


async def test_ordinary_failures_and_unlike_launch_failures_halt_nothing(autojump_clock):
    async def unlike(ctx):
        raise AgentError("launch", f"no {ctx.task}")

    for agent in (Flaky("error"), unlike):
        result = await batch(numbered(6, agent), settings={"jobs": 1})
        assert statuses(result) == ["failed"] * 6 and result.halted is None


def backed_by(first, second):
    return Function(first, name="first", fallback=[Function(second, name="second")])


@pytest.mark.parametrize("kind", ["provider", "login"])
async def test_with_a_fallback_an_outage_neither_pauses_nor_halts(kind, autojump_clock):
    result = await batch(numbered(12, backed_by(Flaky(kind), other := Worker()), attempts=1))
    assert result.succeeded and result.halted is None and trio.current_time() < 60
    assert {outcome.agent for outcome in result.outcomes} == {"second"} and other.most_busy == 4


async def test_new_jobs_go_back_to_the_first_agent_when_its_provider_does(autojump_clock):
    agent = backed_by(Flaky(down=(0, 100), announces=True), Worker(seconds=60))
    result = await batch(numbered(4, agent), settings={"jobs": 1})
    assert [outcome.agent for outcome in result.outcomes] == ["second"] * 2 + ["first"] * 2


async def test_a_job_that_was_stopped_after_it_fell_back_keeps_its_count_of_attempts(
    store, autojump_clock
):
    async def crash(turn):
        raise RuntimeError("no good")

    jobs = numbered(1, backed_by(crash, Worker(seconds=600)), attempts=2)
    with trio.move_on_after(300):
        await batch(jobs, store=store)
    [outcome] = (await batch(jobs, store=store)).outcomes
    assert (outcome.status, outcome.agent, outcome.attempts) == ("succeeded", "second", 3)


async def test_with_both_out_it_halts_and_the_next_run_goes_on(store, autojump_clock):
    agent = backed_by(Flaky(down=(0, 5000)), Flaky(down=(0, 5000)))
    jobs = numbered(3, agent, attempts=1, limits={"provider_wait": 1000})
    result = await batch(jobs, store=store, settings={"jobs": 1})
    assert statuses(result) == ["failed", "pending", "pending"] and result.halted
    await trio.sleep_until(5000)
    assert (await batch(jobs, store=store)).succeeded


async def test_a_stopped_job_goes_on_with_the_agent_that_had_it(store, autojump_clock):
    jobs = numbered(1, backed_by(first := Flaky("error"), Worker(seconds=100)), attempts=1)
    with trio.move_on_after(50):
        await batch(jobs, store=store)
    [outcome] = (await batch(jobs, store=store)).outcomes
    assert (outcome.status, outcome.agent, len(first.refused)) == ("succeeded", "second", 1)


async def test_a_check_that_cannot_start_halts_and_only_the_checks_run_again(store):
    jobs = numbered(4, worker := Worker(seconds=0), check="no-such-checker")
    result = await batch(jobs, store=store, settings={"jobs": 1})
    assert statuses(result) == ["failed"] * 3 + ["pending"]
    assert result.halted.startswith("3 jobs in a row could not be checked")
    result = await batch(numbered(4, worker, check="true"), store=store)
    assert result.succeeded and set(worker.runs.values()) == {1}
    assert result.outcomes[0].text == "did task 0"
