"""Rungs 3 and 4: what is tried again, from what, and at what price."""

import attrs
import pytest
import trio

from supervisor import Job, Limits, Retry, event, open_supervisor
from supervisor.agents import Agent, Session
from supervisor.testing import Scripted, call, crash, fail, hang, say, spend, stall, think
from tests.runtime.support import never_returns, play


async def test_a_crash_is_resumed_with_nothing_lost_and_nothing_repeated(autojump_clock):
    steps = say("First."), think(10), call("deploy", result="v2 is live"), crash(-9), say("Done.")
    played = await play(*steps)
    outcome, retry = played.outcome, played.agent.messages[1]
    assert (outcome.status, outcome.attempts, outcome.calls) == ("succeeded", 2, 1)
    assert (retry.checkpoint.text, retry.checkpoint.thinking) == ("First.", "hmm ")
    assert (retry.checkpoint.conversation_id, retry.checkpoint.attempts) == ("scripted", 1)
    assert all(part in retry.text for part in ("Do the task", "v2 is live", "signal 9"))


async def test_the_checkpoint_accumulates(autojump_clock):
    played = await play(call("one"), crash(), call("two"), crash(), say("Done."))
    calls = played.agent.messages[2].checkpoint.calls
    assert [(record.call.command, record.attempt) for record in calls] == [("one", 1), ("two", 2)]


@pytest.mark.parametrize(("code", "expected"), [(3, (3, None)), (-11, (None, 11))])
async def test_attempts_run_out(code, expected, autojump_clock):
    """A death that we did not cause is a crash, and no stop of ours."""
    outcome = (await play(*[crash(code)] * 3)).outcome
    assert (outcome.status, outcome.attempts, outcome.stops) == ("failed", 3, ())
    assert (outcome.cause.kind, outcome.cause.retryable) == ("crash", True)
    assert (outcome.exit_code, outcome.signal) == expected


async def test_backoff_doubles_with_jitter(autojump_clock):
    played = await play(*[crash()] * 4, retry=Retry(attempts=4, backoff=100))
    times = [*played.when("retry"), *played.when("give_up")]
    for n in range(3):
        assert 75 * 2**n <= times[n + 1] - times[n] <= 125 * 2**n


async def test_a_job_can_forbid_retries(autojump_clock):
    played = await play(call("send-mail"), crash(), say("Done."), job={"attempts": 1})
    assert (played.outcome.status, len(played.agent.messages)) == ("failed", 1)


@pytest.mark.parametrize("kind", ["login", "launch", "rejected"])
async def test_what_a_retry_cannot_mend_is_not_retried(kind, autojump_clock):
    outcome = (await play(fail(kind), say("Done."))).outcome
    assert (outcome.attempts, outcome.cause.kind, outcome.cause.retryable) == (1, kind, False)


async def test_a_turn_that_the_agents_own_cap_cut_short_is_no_success(autojump_clock):
    outcome = (await play(say("Half of it."), fail("cap"))).outcome
    assert (outcome.status, outcome.cause.kind, outcome.text) == ("failed", "cap", "Half of it.")


async def test_an_unclassified_failure_is_retried(autojump_clock):
    assert (await play(fail(), say("Done."))).outcome.attempts == 2


async def test_a_resume_that_finds_no_conversation_spends_no_attempt(autojump_clock):
    steps = call("one"), crash(), say("Stray."), fail("conversation_gone"), say("Done.")
    played = await play(*steps, retry=Retry(attempts=2))
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", 2)
    assert [discarded.text for discarded in played.of(event.Discarded)] == ["Stray."]
    last = played.agent.messages[-1]
    assert "without its history" in last.text
    assert "Stray." not in last.text
    assert len(last.checkpoint.calls) == 1


async def test_a_poisoned_history_is_abandoned(autojump_clock):
    played = await play(call("one"), crash(), fail("rejected"), say("Done."))
    assert played.outcome.status == "succeeded"
    assert played.actions.count("start_fresh") == 1


async def test_a_resume_that_comes_back_empty_is_no_success(autojump_clock):
    played = await play(call("one"), crash())
    assert played.actions[:2] == ["retry", "start_fresh"]
    assert (played.outcome.status, played.outcome.cause.kind) == ("failed", "empty")


async def test_no_text_after_failures_reports_the_failures(autojump_clock):
    outcome = (await play(call("make", result="no rule", fails=True), job={"attempts": 1})).outcome
    assert (outcome.status, outcome.cause.kind) == ("failed", "empty")
    assert "no rule" in outcome.cause.message


async def test_nor_is_doing_nothing_after_an_interrupt(autojump_clock):
    outcome = (await play(stall(), job={"attempts": 1})).outcome
    assert (outcome.status, outcome.cause.kind) == ("failed", "empty")
    assert "said nothing for 900 s" in outcome.cause.message
    assert (await play(stall(), call("finish"))).outcome.status == "succeeded"


async def test_an_outage_spends_no_attempt_and_none_of_the_total(autojump_clock):
    played = await play(
        call("one"),
        fail("provider", resets_at=1_001_501),
        say("Done."),
        limits=Limits(total=60),
        wall_clock=lambda: 1_000_000 + trio.current_time(),
    )
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", 1)
    assert 1500 <= played.events[-1].at <= 1510
    assert played.outcome.elapsed == 1
    assert "paused" in played.states


async def test_the_wait_for_a_provider_has_a_limit_and_an_off_switch(autojump_clock):
    outage = [fail("provider")] * 100
    played = await play(*outage, limits=Limits(provider_wait=500))
    assert (played.outcome.cause.kind, played.outcome.attempts) == ("provider", 1)
    assert played.when("give_up") == [500]
    played = await play(*outage, limits=Limits(provider_wait=0))
    assert (played.outcome.cause.kind, played.outcome.attempts) == ("provider", 3)


async def test_spending_adds_up_across_attempts(autojump_clock):
    paid = spend(input=10, output=5, cost=0.25)
    outcome = (await play(paid, crash(), paid, say("Done."))).outcome
    assert (outcome.tokens.total, outcome.cost) == (30, 0.5)


async def test_a_cost_with_an_unknown_part_is_unknown(autojump_clock):
    outcome = (await play(spend(input=10), crash(), spend(cost=0.25), say("Done."))).outcome
    assert (outcome.tokens.total, outcome.cost) == (10, None)


@pytest.mark.parametrize("cap", [{"calls": 2}, {"tokens": 25}, {"cost": 2.5}])
async def test_caps_count_across_attempts(cap, autojump_clock):
    work = [spend(input=10, cost=1), call("work")]
    played = await play(*work, crash(), *work * 5, say("Done."), job={"limits": cap})
    assert (played.outcome.status, played.outcome.cause.kind) == ("failed", "cap")
    assert played.outcome.calls <= 3


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_the_hook_gets_each_checkpoint(asynchronous, autojump_clock):
    seen = []

    async def later(checkpoint):
        await trio.sleep(1)
        seen.append(checkpoint)

    steps = hang(), think(5), call("one"), crash(), say("Done.")
    await play(*steps, on_checkpoint=later if asynchronous else seen.append)
    assert [len(checkpoint.cut_off) for checkpoint in seen] == [1, 1]
    assert len(seen[1].calls) == 1


@pytest.mark.parametrize("hook", [lambda _: 1 / 0, never_returns])
async def test_a_broken_hook_does_not_break_the_job(hook, autojump_clock):
    played = await play(crash(), say("Done."), on_checkpoint=hook)
    assert played.outcome.status == "succeeded"
    assert "on_checkpoint" in played.of(event.Diagnostic)[0].message


async def test_another_supervisor_carries_on_from_a_checkpoint(autojump_clock):
    agent, saved = Scripted(call("one"), hang("two"), say("Done.")), []
    with trio.move_on_after(30):
        async with open_supervisor(on_checkpoint=saved.append) as supervisor:
            supervisor.start(Job("Do the task", agent=agent, id="job"))
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Do the task", agent=agent), checkpoint=saved[-1])
    assert (outcome.id, outcome.status, outcome.attempts) == ("job", "succeeded", 1)
    assert (outcome.calls, outcome.elapsed) == (2, 30)
    assert agent.messages[-1].checkpoint.cut_off[0].call.command == "two"


@attrs.frozen
class SlowToStart(Agent):
    kind = "slow"
    seconds: float
    messages: list = attrs.Factory(list)

    def session(self, launch, report):
        agent = self

        class Starting(Session):
            phase = "loading plugins"

            async def run(self):
                await trio.sleep_forever()

            async def send(self, message):
                agent.messages.append(message)
                await trio.sleep(agent.seconds)
                report.turn_started()
                report.turn_ended("Done.")

        return Starting()


async def test_an_agent_that_never_acknowledges_gets_the_plain_prompt_again(autojump_clock):
    played = await play(agent=SlowToStart(1e6))
    assert (played.outcome.cause.kind, played.when("end_process")[0]) == ("startup", 120)
    assert "loading plugins" in played.outcome.cause.message
    assert [message.text for message in played.agent.messages] == ["Do the task"] * 3


async def test_a_slow_start_is_no_hang(autojump_clock):
    assert (await play(agent=SlowToStart(110))).outcome.status == "succeeded"
