import attrs
import pytest
import trio
import trio.testing

from supervisor import InputError, Job, event, open_supervisor
from supervisor._runtime.bus import BUFFER
from supervisor.agents import Agent
from supervisor.testing import Scripted, call, crash, hang, say, think
from tests.runtime.support import play


def slow_job(seconds=100):
    return Job("Work", agent=Scripted(say("So far."), think(seconds), call(), say("Done.")))


async def test_leaving_the_block_waits_for_started_jobs(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(slow_job())
    assert (run.outcome.status, trio.current_time()) == ("succeeded", 101)
    with pytest.raises(trio.ClosedResourceError):
        supervisor.start(slow_job())


async def test_receiving_an_event_is_always_a_checkpoint(autojump_clock):
    async with open_supervisor() as supervisor:
        events = supervisor.events()
        await supervisor.run(slow_job())
        for _ in range(5):
            with trio.testing.assert_checkpoints():
                await events.receive()
        with trio.CancelScope() as scope:
            scope.cancel()
            await anext(events)
        assert scope.cancelled_caught


async def test_only_a_late_call_costs_a_task(autojump_clock):
    spawned = []

    class Counter(trio.abc.Instrument):
        def task_spawned(self, task):
            spawned.append(task)

    async def tasks_for(*steps):
        spawned.clear()
        await play(*steps, say("Done."))
        return len(spawned)

    trio.lowlevel.add_instrument(Counter())
    on_time = await tasks_for(*(call(f"step {n}", 1) for n in range(2)))
    assert on_time == await tasks_for()
    assert await tasks_for(call("make", 1000, looks="working")) == on_time + 1


async def test_a_lone_exception_cancels_the_jobs_and_comes_out_unwrapped(autojump_clock):
    with pytest.raises(KeyError):
        async with open_supervisor() as supervisor:
            run = supervisor.start(slow_job())
            await trio.sleep(5)
            raise KeyError
    assert (run.outcome.status, run.outcome.text) == ("interrupted", "So far.")
    assert trio.current_time() == 5


async def test_a_job_that_is_cancelled_before_it_begins_still_has_an_outcome(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(slow_job())
        run.cancel()
    assert (run.outcome.status, run.outcome.attempts) == ("cancelled", 0)


@attrs.frozen
class Broken(Agent):
    kind = "broken"

    def session(self, launch, report):
        raise ZeroDivisionError


async def test_a_failure_is_a_value_and_never_a_siblings_crash(autojump_clock):
    async def raises(ctx):
        raise KeyError("no such thing")

    async with open_supervisor() as supervisor:
        runs = [supervisor.start(Job("Work", agent=agent)) for agent in (raises, Broken())]
        runs.append(supervisor.start(Job("Work", agent=Scripted(), cwd="/no/such/place")))
        sibling = supervisor.start(slow_job())
    assert [run.outcome.cause.kind for run in runs] == ["error", "error", "launch"]
    assert sibling.outcome.status == "succeeded"


async def test_cancelling_run_cancels_its_job(autojump_clock):
    async with open_supervisor() as supervisor:
        with supervisor.events() as events:
            with trio.move_on_after(5):
                await supervisor.run(slow_job())
            while not isinstance(finished := await events.receive(), event.Finished):
                pass
    assert (finished.outcome.status, trio.current_time()) == ("cancelled", 5)


async def test_cancelling_wait_does_not(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(slow_job())
        with trio.move_on_after(30):
            await run.wait()
        assert (run.state, run.text_so_far, run.outcome) == ("working", "So far.", None)
        assert (await run.wait()).status == "succeeded"


async def test_completion_wins_a_tie_with_the_deadline(autojump_clock):
    assert (await play(call("tie", 135), say("Done."))).actions == []


async def test_a_run_under_the_mock_clock_is_reproducible(autojump_clock):
    steps = call("ls"), hang(yields_to="nothing"), crash(), say("Done.")
    first, second = [await play(*steps) for _ in range(2)]
    assert first.events == second.events
    assert (await play(*steps, seed=1)).when("retry") != first.when("retry")


async def test_a_subscriber_can_leave_early(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(slow_job())
        async with supervisor.events() as events:
            async for _ in events:
                break
        with pytest.raises(trio.ClosedResourceError):
            await events.receive()
    assert run.outcome.status == "succeeded"


async def test_a_subscriber_that_never_reads_holds_up_nothing_and_is_told_what_it_missed(
    autojump_clock,
):
    async def talker(ctx):
        for _ in range(BUFFER + 50):
            ctx.say("x")

    async with open_supervisor() as supervisor:
        events = supervisor.events()
        outcome = await supervisor.run(Job("Talk", agent=talker))
    seen = [item async for item in events]
    assert len(outcome.text) == BUFFER + 50
    assert seen[0].count >= 50
    assert (len(seen), seen[-1].outcome) == (BUFFER + 1, outcome)


async def test_the_new_events_of_a_finished_run_are_only_its_end(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(slow_job())
        await run.wait()
        assert [item.outcome async for item in run.events(since=None)] == [run.outcome]


async def test_a_store_on_disk_does_not_let_mock_time_jump(tmp_path, autojump_clock):
    played = await play(call("ls"), say("Done."), store=tmp_path / "store.db")
    assert (played.outcome.status, trio.current_time()) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": " \n"}, "the prompt is empty"),
        ({"agent": Scripted}, "an Agent instance"),
        ({"agent": "claude"}, "an Agent instance"),
        ({"attempts": 0}, "attempts must be"),
        ({"limits": {"totl": 5}}, "unknown limit: totl"),
        ({"limits": {"total": float("nan")}}, "total must be"),
    ],
)
async def test_a_bad_job_is_refused_when_it_is_made(arguments, message, autojump_clock):
    with pytest.raises(InputError, match=message):
        Job(**{"prompt": "Work", **arguments})
