"""The cap on jobs at once, `after`, and shutting down."""

import pytest
import trio

from supervisor import InputError, Job, event, open_supervisor
from supervisor.testing import Scripted, call, fail, say


def now():
    return round(trio.current_time(), 3)


def taking(seconds, id=None, **settings):
    return Job("Go", id=id, agent=Scripted(call("make", seconds), say("Done.")), **settings)


async def test_jobs_past_the_cap_wait_in_order_and_are_not_charged_for_it(autojump_clock):
    began = []

    async def agent(ctx):
        began.append((int(ctx.task), now()))
        await trio.sleep(10)

    async with open_supervisor(concurrency=4) as supervisor:
        jobs = [Job(str(n), agent=agent, limits={"total": 15}) for n in range(40)]
        runs = [supervisor.start(job) for job in jobs]
        await trio.sleep(1)
        assert [run.state for run in runs] == ["working"] * 4 + ["queued"] * 36
    assert sorted(began) == [(n, n // 4 * 10) for n in range(40)]
    assert {run.outcome.status for run in runs} == {"succeeded"}


async def test_a_job_that_is_cancelled_gives_up_its_place(autojump_clock):
    async with open_supervisor(concurrency=1) as supervisor:
        running, queued, last = (supervisor.start(taking(10)) for _ in range(3))
        queued.cancel()
        assert ((await queued.wait()).status, queued.outcome.attempts) == ("cancelled", 0)
        await trio.sleep(2)
        running.cancel()
    assert (last.outcome.status, now()) == ("succeeded", 12)


@pytest.mark.parametrize("concurrency", [0, -1, 1.5, "4", True])
async def test_a_cap_is_a_whole_number(concurrency):
    with pytest.raises(InputError, match="concurrency"):
        async with open_supervisor(concurrency=concurrency):
            pass


async def test_a_job_waits_for_those_it_comes_after_without_holding_a_place(autojump_clock):
    async with open_supervisor(concurrency=2) as supervisor:
        await supervisor.run(taking(1, "over"))
        supervisor.start(taking(10, "first"))
        second = supervisor.start(taking(10, after=["over", "first"]))
        await supervisor.run(taking(1))
        assert (now(), second.state) == (2, "queued")
    assert (second.outcome.status, now()) == ("succeeded", 21)


async def test_a_job_after_a_failure_or_an_unknown_id_never_runs(autojump_clock):
    async with open_supervisor() as supervisor:
        supervisor.start(Job("Go", id="bad", agent=Scripted(fail("login"))))
        runs = [
            supervisor.start(taking(1, "next", after="bad")),
            supervisor.start(taking(1, after="next")),
            supervisor.start(taking(1, after="typo")),
            supervisor.start(taking(1, "itself", after="itself")),
        ]
    assert [(run.outcome.status, run.outcome.attempts) for run in runs] == [
        *[("skipped", 0)] * 2,
        *[("failed", 0)] * 2,
    ]
    assert runs[2].outcome.cause.message == "it comes after typo, which must be started before it"


@pytest.mark.parametrize(
    ("end", "status"), [(say("Done."), "succeeded"), (fail("login"), "skipped")]
)
async def test_a_job_waits_for_one_that_another_supervisor_runs(
    end, status, tmp_path, autojump_clock
):
    store = tmp_path / "db"
    async with open_supervisor(store=store) as one, open_supervisor(store=store) as other:
        one.start(Job("Go", id="first", agent=Scripted(call("make", 9.5), end)))
        await one.job("first")
        outcome = await other.run(taking(0, "second", after="first"))
    assert (outcome.status, now()) == (status, 10)


async def test_jobs_that_come_after_each_other_do_not_wait_for_ever(autojump_clock):
    async with open_supervisor() as supervisor:
        runs = [supervisor.start(taking(1, id, after=other)) for id, other in ("ab", "ba")]
    assert [run.outcome.status for run in runs] == ["failed", "skipped"]


async def test_a_shutdown_lets_jobs_finish_and_then_interrupts_the_rest(autojump_clock):
    async with open_supervisor(concurrency=2) as supervisor:
        chat = await supervisor.conversation("room", agent=taking(50).agent)
        runs = [supervisor.start(taking(seconds)) for seconds in (5, 50, 1)]
        runs.append(chat.send("Hello"))
        with supervisor.events() as events:
            await supervisor.shutdown(grace=10)
            ends = [item async for item in events if isinstance(item, event.Finished)]
        assert (len(ends), now()) == (4, 10)
        assert [(run.outcome.status, run.outcome.attempts) for run in runs] == [
            ("succeeded", 1),
            ("interrupted", 1),
            ("interrupted", 0),
            ("interrupted", 1),
        ]
        with pytest.raises(trio.ClosedResourceError):
            supervisor.start(taking(1))
        with pytest.raises(trio.ClosedResourceError):
            chat.send("Hello?")
        await supervisor.shutdown()
        assert len(await supervisor.jobs(status="interrupted")) == 2


async def test_a_shutdown_takes_no_longer_than_its_jobs(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(taking(5))
        await supervisor.shutdown(grace=3600)
    assert (run.outcome.status, now()) == ("succeeded", 5)


async def test_cancelling_a_shutdown_cuts_its_grace_short(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(taking(50))
        with trio.move_on_after(2) as scope:
            await supervisor.shutdown(grace=3600)
        with supervisor.events() as events:
            last = [item async for item in events][-1]
        assert (last.outcome, scope.cancelled_caught, now()) == (run.outcome, True, 2)
    assert run.outcome.status == "interrupted"


async def test_an_agent_can_shut_its_own_supervisor_down(autojump_clock):
    async def agent(ctx):
        await supervisor.shutdown(grace=5)

    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Go", agent=agent))
    assert (outcome.status, now()) == ("interrupted", 5)


@pytest.mark.parametrize("grace", [-1, float("nan"), None])
async def test_a_bad_grace_shuts_nothing_down(grace, autojump_clock):
    async with open_supervisor() as supervisor:
        with pytest.raises(InputError, match="grace"):
            await supervisor.shutdown(grace=grace)
        assert (await supervisor.run(taking(1))).status == "succeeded"
