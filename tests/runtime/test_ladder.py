"""Each hang, on the smallest rung that frees it, beside its healthy twin."""

import pytest
import trio

from supervisor import Limits, Profile, Retry, Verdict, event
from supervisor.testing import call, chatter, crash, hang, say, stall, think
from tests.runtime.support import play


async def test_a_healthy_job_is_left_alone(autojump_clock):
    played = await play(say("Looking."), call("ls", 2, result="a b"), say("Two files."))
    outcome = played.outcome
    assert (outcome.status, outcome.text, outcome.attempts) == ("succeeded", "Two files.", 1)
    assert (outcome.calls, outcome.elapsed, outcome.cause, played.actions) == (1, 2, None, [])
    assert played.agent.messages[0].text == "Do the task"


async def test_an_idle_call_is_stopped_at_its_deadline_and_the_turn_goes_on(autojump_clock):
    played = await play(hang("git push"), say("Pushed another way."))
    [stop] = played.outcome.stops
    assert (stop.action, stop.at, stop.evidence.state) == ("stop", 135, "idle")
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", 1)
    assert [record.status for record in played.records] == ["stopped"]
    assert len(played.agent.messages) == 1


async def test_a_long_call_that_is_seen_working_is_spared(autojump_clock):
    played = await play(call("make", 3000, looks="working"), say("Built."))
    assert (played.outcome.status, played.outcome.stops) == ("succeeded", ())
    assert set(played.actions) == {"extend"}


async def test_the_ceiling_ignores_evidence(autojump_clock):
    played = await play(hang(looks="working"), say("Gave up on it."))
    assert played.when("stop") == [3600]


async def test_a_declared_timeout_is_honoured(autojump_clock):
    played = await play(call("pytest", 590, timeout=600), say("Passed."))
    assert played.actions == []


async def test_a_call_with_no_evidence_gets_twice_its_deadline(autojump_clock):
    played = await play(hang(looks="unknown"), say("Done."))
    assert (played.when("extend"), played.when("stop")) == ([135], [270])


async def test_a_call_that_survives_its_stop_costs_the_turn(autojump_clock):
    steps = call("ls", result="found-it"), hang("ssh box", yields_to="interrupt"), say("Done.")
    played = await play(*steps)
    assert (played.when("stop"), played.when("interrupt")) == ([136], [141])
    assert played.outcome.attempts == 1
    note = played.agent.messages[1].text
    assert all(part in note for part in ("Do the task", "found-it", "ssh box", "untrusted"))


async def test_a_call_that_survives_the_interrupt_costs_the_process(autojump_clock):
    played = await play(call("ls"), hang("ssh box", yields_to="nothing"), say("Done."))
    assert played.actions == ["stop", "interrupt", "end_process", "retry"]
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", 2)
    checkpoint = played.agent.messages[1].checkpoint
    assert [record.call.command for record in checkpoint.calls] == ["ls"]
    assert checkpoint.hung.call.command == "ssh box"


async def test_stops_have_their_own_cap_in_each_attempt(autojump_clock):
    hangs = [hang(f"tool{n}") for n in range(3)]
    played = await play(*hangs, say("Done."), retry=Retry(stops=2))
    assert played.actions == ["stop", "stop", "stop", "end_process", "retry"]
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", 2)


async def test_a_stalled_model_is_interrupted(autojump_clock):
    played = await play(call("ls"), stall(), say("Done."))
    assert played.when("interrupt") == [901]
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", 1)


@pytest.mark.parametrize("pause", [stall(205), stall(899), think(3000)])
async def test_compaction_and_long_thought_are_no_stall(pause, autojump_clock):
    played = await play(call("ls"), pause, say("Done."))
    assert (played.outcome.status, played.actions) == ("succeeded", [])


@pytest.mark.parametrize("yields_to", ["interrupt", "nothing"])
async def test_the_silence_limit_doubles_so_that_a_slow_phase_gets_through(
    yields_to, autojump_clock
):
    played = await play(stall(yields_to=yields_to), stall(1700), say("Done."))
    assert played.outcome.status == "succeeded"
    assert played.when("interrupt") == [900]


async def test_chatter_is_not_speech(autojump_clock):
    played = await play(chatter(every=30), say("Done."))
    assert played.when("interrupt") == [900]
    assert len(played.of(event.Diagnostic)) >= 30


async def test_nothing_extends_the_total(autojump_clock):
    played = await play(say("Starting."), think(10_000), limits=Limits(total=5000))
    outcome = played.outcome
    assert (outcome.status, outcome.cause.kind, outcome.elapsed) == ("failed", "total", 5000)
    assert (outcome.text, outcome.cause.retryable) == ("Starting.", False)


async def test_the_total_counts_across_attempts_and_their_backoff(autojump_clock):
    steps = think(60), crash(), think(60)
    played = await play(*steps, job={"limits": {"total": 100}})
    assert (played.outcome.cause.kind, played.outcome.elapsed) == ("total", 100)


async def test_a_jobs_limits_change_only_what_they_name(autojump_clock):
    played = await play(stall(), limits=Limits(total=70), job={"limits": {"model_silence": 500}})
    assert (played.outcome.cause.kind, played.outcome.elapsed) == ("total", 70)


@pytest.mark.parametrize("step", [hang(), stall(), hang(looks="working")])
async def test_warn_mode_stops_nothing_below_the_total(step, autojump_clock):
    played = await play(step, mode="warn")
    assert "warn" in played.actions
    assert not {"stop", "interrupt"} & set(played.actions)
    assert (played.outcome.cause.kind, played.outcome.elapsed) == ("total", 14400)


async def test_a_profile_sets_a_tools_bounds(autojump_clock):
    tools = {"db_*": Profile(floor=5, cold_start=10)}
    played = await play(hang(tool="db_query", kind="mcp"), say("Done."), tools=tools)
    assert played.when("stop") == [10]


async def test_the_tiebreakers_verdict_is_recorded_with_the_stop(autojump_clock):
    verdicts = iter([Verdict("extend", "may be a download"), Verdict("kill", "waits for input")])

    async def tiebreaker(overdue):
        return next(verdicts)

    played = await play(hang(), say("Done."), tiebreaker=tiebreaker)
    assert (played.when("extend"), played.when("stop")) == ([135], [270])
    assert played.outcome.stops[0].verdict.reason == "waits for input"


async def test_a_call_that_ends_while_the_tiebreaker_thinks_is_not_stopped(autojump_clock):
    async def tiebreaker(overdue):
        await trio.sleep(20)
        return Verdict("kill", "too late")

    played = await play(call("slow", 145), call("next", 30), say("Done."), tiebreaker=tiebreaker)
    assert played.actions == []
