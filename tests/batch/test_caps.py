"""Caps, loops, and a machine that is short of room."""

import pytest
import trio

from supervisor import Job, Profile
from supervisor._batch import headroom
from supervisor._core.calls import ToolCall
from supervisor._core.loops import STOP_AT
from supervisor.batch import BatchSettings
from supervisor.testing import Scripted, call, crash, say, spend
from tests.batch.support import Worker, batch, numbered, statuses

ROUND = call(seconds=10), spend(input=90, output=10, cost=1.0)


@pytest.mark.parametrize("cap", [{"cost": 2.5}, {"tokens": 250}, {"calls": 2}])
async def test_a_jobs_cap_counts_across_attempts(cap, autojump_clock):
    agent = Scripted(*ROUND, crash(), *ROUND, crash(), *ROUND, *ROUND, say("done"))
    roomy = {name: 10 * value for name, value in cap.items()}
    jobs = [Job("x", id="a", agent=agent, limits=cap), Job("x", id="b", agent=agent, limits=roomy)]
    capped, free = (await batch(jobs)).outcomes
    assert (capped.status, capped.cause.kind, capped.attempts) == ("failed", "cap", 3)
    assert (free.status, free.cost, free.calls) == ("succeeded", 4.0, 4)


@pytest.mark.parametrize("limit", ["job", "batch"])
async def test_a_subagents_calls_count(limit, autojump_clock):
    async def delegate(session):
        session.report.call_started(ToolCall("sub", "Task", kind="subagent"))
        for n in range(10):
            session.report.call_started(ToolCall(f"{n}", "Read", n, "file", parent="sub"))
            await trio.sleep(1)
            session.report.call_ended(f"{n}", "ok", "")

    job = Job("x", id="a", agent=Scripted(delegate), limits={"calls": 5} if limit == "job" else {})
    result = await batch([job], settings={"calls": 5} if limit == "batch" else {})
    assert (result.outcomes[0].cause.kind, result.outcomes[0].calls) == ("cap", 6)


@pytest.mark.parametrize(("name", "unit"), [("cost", 1.0), ("tokens", 100), ("calls", 1)])
async def test_a_batchs_cap_halts_it_and_holds_over_its_runs(name, unit, store, autojump_clock):
    jobs = numbered(4, agent := Scripted(*ROUND * 4, say("done")))
    settings = {"jobs": 1, name: 6 * unit}
    for _ in range(2):
        result = await batch(jobs, store=store, settings=settings)
        assert statuses(result) == ["succeeded", "interrupted", "pending", "pending"]
        assert f"cap on {name}" in result.halted and len(agent.messages) == 2
    result = await batch(jobs, store=store, settings={name: 100 * unit})
    assert result.succeeded and result.halted is None


async def test_the_answer_that_passes_a_batchs_cap_stands(autojump_clock):
    quick, quiet = Scripted(say("done"), spend(cost=9.0)), Worker(seconds=1000)
    jobs = [Job("x", id="quiet", agent=quiet), *numbered(2, quick)]
    result = await batch(jobs, settings={"jobs": 2, "cost": 5})
    assert statuses(result) == ["interrupted", "succeeded", "pending"]
    assert trio.current_time() < 10


@pytest.mark.parametrize(("name", "unit"), [("cost", 1.0), ("tokens", 100)])
async def test_a_batchs_cap_acts_on_a_turn_that_only_spends(name, unit, autojump_clock):
    async def pause(session):
        await trio.sleep(0.01)

    agent = Scripted(*[pause, spend(input=100, cost=1.0)] * 100, say("done"))
    [outcome] = (await batch(numbered(1, agent), settings={name: 3 * unit})).outcomes
    assert (outcome.status, outcome.cost) == ("interrupted", 5.0)


async def test_a_batch_halts_when_tokens_turn_out_to_have_no_price(autojump_clock):
    jobs = numbered(3, Scripted(spend(input=100), say("done")))
    result = await batch(jobs, settings={"cost": 1, "jobs": 1})
    assert statuses(result) == ["succeeded", "pending", "pending"] and "`prices`" in result.halted


async def test_we_say_when_an_agent_gives_no_cost_to_cap(caplog, autojump_clock):
    jobs = numbered(3, Scripted(say("done")))
    assert (await batch(jobs, settings={"cost": 1})).succeeded
    assert caplog.text.count("reports no cost, so the cap on cost cannot count its jobs") == 1


async def outcome_of(*steps, **options):
    agent = Scripted(*steps, say("done"))
    return (await batch(numbered(1, agent), **options)).outcomes[0]


@pytest.mark.parametrize("cycle", ["a", "ab", "abc"])
async def test_a_fast_loop_is_warned_and_then_stopped(cycle, store, look, autojump_clock):
    outcome = await outcome_of(*[call(c, 2, result="same") for c in cycle] * 100, store=store)
    assert (outcome.status, outcome.cause.kind, outcome.attempts) == ("failed", "loop", 1)
    assert outcome.calls <= (STOP_AT + 2) * len(cycle)
    assert look("show", "j0").count(" warn ") == 1


@pytest.mark.parametrize(
    "steps",
    [
        [call("status", 1, result="same"), call("sleep 300", 300)] * 30,
        [call("status", 45, result="same")] * 30,
        [call("status", 1, result=f"{n}%") for n in range(30)],
        [step for n in range(30) for step in (call(f"edit {n}"), call("test", result="fails"))],
    ],
    ids=["polling", "slow calls", "a changing result", "edit and test"],
)
async def test_what_only_looks_like_a_loop_is_left_alone(steps, store, look, autojump_clock):
    assert (await outcome_of(*steps, store=store)).status == "succeeded"
    assert " warn " not in look("show", "j0")


async def test_a_tool_can_be_exempt(autojump_clock):
    options = {"tools": {"shell": Profile(detect_loops=False)}}
    assert (await outcome_of(*[call()] * 40, options=options)).status == "succeeded"


async def test_no_job_starts_while_memory_is_low_and_we_say_why(monkeypatch, caplog):
    worker, looks = Worker(seconds=0), []

    def available():
        looks.append(len(worker.starts))
        return 1 << (20 if len(looks) < 4 else 40)

    monkeypatch.setattr(headroom, "available_memory", available)
    monkeypatch.setattr(headroom, "LOOK_EVERY", 0.01)
    assert (await batch(numbered(1, worker), settings={"min_disk_mb": 0})).succeeded
    assert looks == [0, 0, 0, 0]
    assert caplog.text.count("no new job starts while memory is low: 1 MB is available") == 1


def test_low_disk_is_named_with_its_folder(tmp_path):
    def shortage(mb):
        settings = BatchSettings(min_memory_mb=0, min_disk_mb=mb)
        return headroom.shortage(settings, [tmp_path / "not yet made", tmp_path])

    assert f"is free in {tmp_path}," in shortage(1e12) and shortage(0) is None


def test_a_containers_own_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(headroom, "CGROUP", tmp_path)
    for name, text in {
        "max": "900",
        "current": "800",
        "stat": "active_file 1\ninactive_file 2",
    }.items():
        (tmp_path / f"memory.{name}").write_text(text + "\n")
    assert headroom.available_memory() == 103
    (tmp_path / "memory.max").write_text("max\n")
    assert headroom.available_memory() > 1 << 20
