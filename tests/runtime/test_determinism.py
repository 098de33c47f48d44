"""Under a jumping clock, several jobs end the same way whatever order Trio runs tasks in."""

import math
import random
from unittest import mock

import attrs
import pytest
import trio
import trio.testing
from hypothesis import example, given, settings
from hypothesis import strategies as st

from supervisor import Caps, Job, Limits, PoolSettings, Retry, event, open_supervisor
from supervisor.batch import BatchSettings, run_batch
from supervisor.testing import Scripted, ask, background, call, crash, fail, say, spend, stall

# Few and round, so that jobs would often meet at one instant.
seconds = st.sampled_from([0, 10, 10, 20, 60, 135, math.inf])
steps = st.one_of(
    st.builds(
        call,
        st.sampled_from(["make", "git push"]),
        seconds,
        looks=st.sampled_from(["idle", "working", "stuck", "doubtful"]),
        needs_permission=st.booleans(),
        yields_to=st.sampled_from(["stop", "stop", "interrupt", "nothing"]),
    ),
    st.builds(call, st.just("make"), st.sampled_from([0, 10, 20, 40])),
    st.builds(fail, st.sampled_from(["provider", "provider", "error", "login"])),
    st.builds(fail, st.just("provider"), resets_at=st.sampled_from([30, 300])),
    st.builds(stall, seconds),
    st.builds(background, st.just("server"), seconds),
    st.sampled_from([say("Hello."), crash(), spend(input=10, cost=1), ask("Which?")]),
)
scripts = st.lists(steps, max_size=5)


@attrs.frozen
class Planned:
    script: list
    fallback: list | None = None
    after: list = attrs.Factory(list)
    """The places of earlier jobs."""
    passes_at: int = 1


@attrs.frozen
class Scene:
    jobs: list
    way: str = "start"
    at_once: int | None = None
    caps: Caps | None = None
    ending: tuple = ("wait", 0)


planned = st.builds(
    Planned,
    scripts,
    st.none() | scripts,
    st.lists(st.integers(0, 3), max_size=2),
    st.integers(1, 2),
)
scenes = st.builds(
    Scene,
    st.lists(planned, min_size=2, max_size=5),
    st.sampled_from(["start", "tasks", "batch", "conversations"]),
    st.sampled_from([None, None, 1, 2]),
    st.sampled_from([None, None, Caps(calls=3), Caps(cost=2)]),
    st.tuples(st.sampled_from(["wait", "shutdown", "cancel"]), st.sampled_from([0, 10, 13.5, 145])),
)


def make_jobs(scene):
    def make(place, plan):
        verdicts = iter(range(1, 100))

        async def check(answer):
            return next(verdicts) >= plan.passes_at

        fallback = [Scripted(*plan.fallback, say("Spare."), name="spare")] if plan.fallback else []
        agent = Scripted(*plan.script, say("Done."), fallback=fallback)
        if scene.way == "tasks":  # These start in no particular order, and get their ids from us.
            return Job(f"Task {place}", agent=agent, check=check)
        after = [f"j{other}" for other in plan.after if other < place]
        return Job("Task", id=f"j{place}", agent=agent, check=check, after=after)

    return [make(place, plan) for place, plan in enumerate(scene.jobs)]


async def person(request):
    await trio.sleep(10)
    return True if request.call else "That one."


async def act_out(scene):
    jobs = make_jobs(scene)
    how, when = scene.ending
    async with open_supervisor(
        wall_clock=trio.current_time,
        concurrency=scene.at_once if scene.way == "start" else None,
        caps=scene.caps,
        ask=person,
        limits=Limits(total=2_000, provider_wait=1_000),
        retry=Retry(backoff=10),
        pool=PoolSettings(size=scene.at_once or 10),
    ) as supervisor:
        events = supervisor.events()
        async with trio.open_nursery() as nursery:
            runs = [supervisor.start(job) for job in jobs] if scene.way == "start" else []
            for job in jobs if scene.way == "tasks" else ():
                nursery.start_soon(supervisor.run, job)
            for job in jobs if scene.way == "conversations" else ():
                conversation = await supervisor.conversation(job.id, agent=job.agent)
                runs += [conversation.send(text) for text in ("First", "Second")]
            if scene.way == "batch":
                batch = BatchSettings(jobs=scene.at_once, stagger=0)
                nursery.start_soon(lambda: run_batch(supervisor, jobs, name="b", settings=batch))
            await trio.testing.wait_all_tasks_blocked()
            if how == "shutdown":
                await supervisor.shutdown(grace=when)
            elif how == "cancel" and runs:
                await trio.sleep(when)
                runs[0].cancel()
    by_job = {}
    async for item in events:
        # A request's id is random, so that a late answer cannot fit another.
        told = item.request.call or item.request.question if type(item) is event.Asked else item
        by_job.setdefault(item.job, []).append((item.seq, item.time, told))
    return by_job


def shuffled_run(scene, seed):
    """These are the switches that pytest-trio sets for Hypothesis."""
    with mock.patch.multiple(
        trio._core._run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=random.Random(seed)
    ):
        return trio.run(act_out, scene, clock=trio.testing.MockClock(autojump_threshold=0))


@settings(max_examples=100)
@given(scenes, st.integers(0, 1 << 32))
@example(Scene([Planned([fail("provider")])] * 3, ending=("shutdown", 13.5)), 0)
@example(Scene([Planned([call("make", 10)] * 2)] * 3, caps=Caps(calls=4)), 0)
@example(Scene([Planned([call("make", n), call("make", 30 - n)] * 2) for n in (10, 20)]), 0)
@example(Scene([Planned([]), Planned([call("make", 0)] * 4)], caps=Caps(calls=3)), 0)
@example(Scene([Planned([call("make", 10)])] * 2, ending=("cancel", 10)), 0)
@example(
    Scene([Planned([call("make", 10), spend(cost=1)])] * 2, "conversations", 1, Caps(cost=2)), 0
)
def test_every_event_of_every_job_is_the_same_in_any_order_of_tasks(scene, seed):
    first = shuffled_run(scene, seed)
    assert first
    for other in (seed + 1, seed + 2):
        assert shuffled_run(scene, other) == first


async def test_jobs_have_begun_once_all_tasks_are_blocked(autojump_clock):
    async with open_supervisor(concurrency=2) as supervisor:
        agents = [Scripted(call("make", 10), say("ok")) for _ in range(3)]
        runs = [supervisor.start(Job("Build", agent=agent)) for agent in agents]
        await trio.testing.wait_all_tasks_blocked()
        assert [run.state for run in runs] == ["working", "working", "queued"]
        assert [len(agent.messages) for agent in agents] == [1, 1, 0]
    assert [run.outcome.elapsed for run in runs] == [10, 10, 10]
    assert trio.current_time() == pytest.approx(20)


async def test_jobs_that_run_one_at_a_time_keep_round_times(autojump_clock):
    async with open_supervisor(concurrency=1) as supervisor:
        for _ in range(3):
            supervisor.start(Job("Build", agent=Scripted(call("make", 10), say("ok"))))
    assert trio.current_time() == 30


async def test_a_task_that_polls_does_not_keep_jobs_from_beginning(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("Build", agent=Scripted(say("ok"))))
        while run.outcome is None:
            await trio.lowlevel.checkpoint()
    assert run.outcome.status == "succeeded"


async def test_a_cancelled_block_still_ends_its_jobs(autojump_clock):
    with trio.move_on_after(5):
        async with open_supervisor() as supervisor:
            runs = [supervisor.start(Job("Go", agent=Scripted(stall()))) for _ in range(2)]
    assert [run.outcome.status for run in runs] == ["interrupted"] * 2


async def test_jobs_that_meet_one_outage_together_pause_once(autojump_clock):
    async with open_supervisor() as supervisor:
        job = Job("Go", agent=Scripted(fail("provider", "429"), say("ok")))
        runs = [supervisor.start(job) for _ in range(30)]
    assert {run.outcome.status for run in runs} == {"succeeded"}
    assert trio.current_time() <= 15


async def test_a_grace_is_as_long_for_the_last_of_many_jobs_as_for_the_first(autojump_clock):
    async with open_supervisor() as supervisor:
        job = Job("Go", agent=Scripted(call("make", 10), say("ok")))
        runs = [supervisor.start(job) for _ in range(300)]
        await trio.testing.wait_all_tasks_blocked()
        await supervisor.shutdown(grace=10)
    assert {run.outcome.status for run in runs} == {"succeeded"}
