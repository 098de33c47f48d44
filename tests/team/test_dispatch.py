import pytest
import trio

from supervisor import InputError, PoolSettings, Retry
from supervisor.team import Member, open_team
from supervisor.testing import Scripted, fail, hang, say
from tests.conversations.support import puppet
from tests.team.support import DAY, drain


async def builder(ctx):
    await trio.sleep(10)
    return "built"


def report(id, state, result, worker="dev"):
    return f"Task {id}, given to {worker}: {state}.\n\n{result}"


async def test_tasks_follow_their_dependencies_and_each_outcome_is_reported(autojump_clock, world):
    tester = puppet(builder)
    members = {"lead": world.reader, "dev": builder, "qa": tester, "bad": Scripted(fail("login"))}
    async with world.open(members) as team:
        lead = team.acting_as("lead")
        await lead.dispatch("dev", "build", id="build")
        await lead.dispatch("qa", "/clear", id="test", after=["build"])
        await lead.dispatch("bad", "ship", id="ship", after=["test", "build"])
        await lead.dispatch("dev", "boast", id="boast", after="ship")
        await trio.sleep(9)
        assert not tester.life.launches
        await trio.sleep(60)
    assert world.got == [
        report("build", "succeeded", "built"),
        report("test", "succeeded", "built", "qa"),
        report("ship", "failed", "Dispatch 1 of 3: a scripted login failure", "bad"),
        report("boast", "skipped", "ship did not succeed."),
    ]
    [message] = tester.life.messages
    assert 'build: "built"' in message.text
    assert not message.is_command


async def test_a_worker_that_hangs_recovers(autojump_clock, world):
    async with world.open({"dev": Scripted(hang("make"), say("built"))}) as team:
        await team.dispatch("dev", "build")
        [mail] = (await team.read(wait=3600)).mail
    assert (mail.sender, mail.task) == ("supervisor", "task-1")
    assert mail.text == report("task-1", "succeeded", "built")


async def test_a_task_fails_after_three_dispatches_even_across_kills(autojump_clock, world):
    members, retry = {"dev": puppet(broken=True)}, Retry(attempts=1)
    async with world.open(members, retry=retry, kill=True) as team:
        await team.dispatch("dev", "build")
        await trio.sleep(15)
    async with world.open(members, retry=retry) as team:
        await trio.sleep(DAY)
        [text] = await drain(team)
    assert text.startswith(report("task-1", "failed", "Dispatch 3 of 3: the agent ended"))
    assert len(members["dev"].life.launches) == 3


@pytest.mark.parametrize("kill", [True, False])
@pytest.mark.parametrize("seconds", [0, 0.5, 5, 11.5, 12.5, 21.5, 30])
async def test_a_result_arrives_once_whenever_the_server_dies(autojump_clock, world, seconds, kill):
    lead = puppet(world.reader, start_seconds=1)
    members = {"lead": lead, "dev": puppet(builder, start_seconds=1)}
    async with world.open(members, kill=kill) as team:
        await team.acting_as("lead").dispatch("dev", "one", id="a")
        await team.acting_as("lead").dispatch("dev", "two", id="b", after=["a"])
        await trio.sleep(seconds)
    async with world.open(members) as team:
        await trio.sleep(DAY)
        assert [task.dispatches for task in (await team.status()).tasks] == [1, 1]
    assert world.got == [report(id, "succeeded", "built") for id in "ab"]


async def test_a_turn_that_ended_just_before_a_kill_is_not_run_again(autojump_clock, world):
    dev = puppet(builder)
    async with world.open({"dev": dev}) as team:
        with world.sup.events() as events:
            await team.dispatch("dev", "build")
            with world.sup._services.bus.observe(
                lambda event: type(event).__name__ == "Finished" and world.kill()
            ):
                async for event in events:
                    if type(event).__name__ == "Finished":
                        break
    async with world.open({"dev": dev}) as team:
        await trio.sleep(60)
        assert await drain(team) == [report("task-1", "succeeded", "built")]
    assert len(dev.life.messages) == 1


async def test_a_stale_report_is_refused(autojump_clock, world):
    async def worker(ctx):
        if "task-1@1" in ctx.task:
            await world.me(ctx).report("task-1@1", "from a dispatch that then fails")
            raise OSError("oops")
        assert "OSError: oops" in ctx.task
        with pytest.raises(InputError, match="stale"):
            await world.me(ctx).report("task-1@1", "late", failed=True)
        with pytest.raises(InputError, match="only dev can report"):
            await world.team.acting_as("qa").report("task-1@2", "not mine")
        return "built"

    async with world.open({"dev": worker, "qa": builder}, retry=Retry(attempts=1)) as team:
        await team.dispatch("dev", "build")
        await trio.sleep(60)
        with pytest.raises(InputError, match="stale: task-1 is succeeded"):
            await team.acting_as("dev").report("task-1@2", "too late")
        assert await drain(team) == [report("task-1", "succeeded", "built")]


async def test_a_worker_can_say_that_a_task_cannot_be_done(autojump_clock, world):
    async def worker(ctx):
        await world.me(ctx).report("task-1@1", "there is no such file", failed=True)
        return "sorry"

    async with world.open({"dev": worker}) as team:
        await team.dispatch("dev", "build")
        await trio.sleep(60)
        assert await drain(team) == [report("task-1", "failed", "there is no such file")]
        [(_, outcome)] = await (await world.sup.conversation("team/dev")).history()
    assert (outcome.status, outcome.text, outcome.attempts) == ("failed", "sorry", 1)
    assert (outcome.cause.kind, outcome.cause.message) == ("gave_up", "there is no such file")


async def test_a_replaced_coordinator_gives_no_orders_and_its_reports_move(autojump_clock, world):
    members = {"lead": puppet(), "heir": world.reader, "dev": builder}
    async with world.open(members, kill=True) as team:
        old = team.acting_as("lead")
        for id in ("done", "open"):
            await old.dispatch("dev", "build", id=id)
        await trio.sleep(15)
        await team.promote("heir")
        with pytest.raises(InputError, match="cannot cancel"):
            await old.cancel("open")
    async with world.open(members) as team:
        with pytest.raises(InputError, match="the coordinator is heir"):
            await team.acting_as("lead").dispatch("dev", "more")
        await trio.sleep(60)
        assert await team.acting_as("lead").read() is None
    assert world.got == [report(id, "succeeded", "built") for id in ("done", "open")]
    async with world.open(members, team={"coordinator": "dev"}):
        assert (await world.member("dev")).coordinator


async def test_members_that_leave_strand_no_task(autojump_clock, world):
    async with world.open({"lead": world.reader, "dev": builder}) as team:
        await team.acting_as("lead").dispatch("dev", "build")
    async with world.open({"other": builder}) as team:
        await trio.sleep(1)
        assert await drain(team) == [report("task-1", "failed", "dev has left the team.")]


async def test_waiting_is_no_hang_and_a_chain_of_waiters_fits_a_pool_of_one(autojump_clock, world):
    async def delegate(ctx):
        me, number = world.me(ctx), int(ctx.env["SUPERVISOR_ADDRESS"])
        try:
            await me.dispatch(str(number + 1), "pass it on")
        except InputError as error:
            await trio.sleep(3000)
            return str(error)
        with ctx.tool_call("wait", kind="file"):  # whose ceiling is 180 s
            batch = await me.read(wait=3600)
        await me.ack(batch.id)
        return batch.mail[0].text

    members = {str(number): delegate for number in range(1, 5)}
    async with world.open(members, pool=PoolSettings(size=1)) as team:
        await team.dispatch("1", "begin")
        [mail] = (await team.read(wait=3600)).mail
        assert mail.text.count("succeeded") == 3
        assert "nested only 3 deep" in mail.text
        await trio.sleep(1)
        assert [m.state for m in (await team.status()).members].count("idle") == 1


async def test_a_call_that_hangs_after_its_wait_is_still_stopped(autojump_clock, world):
    async def agent(ctx):
        with ctx.tool_call("wait", kind="file"):
            assert await world.me(ctx).read(wait=500) is None
            await trio.sleep_forever()

    async with world.open({"a": agent}, retry=Retry(attempts=1)) as team:
        outcome = await (await team.say("a", "go")).wait()
    assert (outcome.cause.kind, round(outcome.elapsed)) == ("hang", 560)


async def test_bad_orders_are_refused(autojump_clock, world):
    async def upwards(ctx):
        await world.me(ctx).dispatch("lead", "do it yourself")

    async with world.open({"lead": puppet(), "dev": upwards}, retry=Retry(attempts=1)) as team:
        lead, dev = team.acting_as("lead"), team.acting_as("dev")
        with pytest.raises(InputError, match="only while it works on a task"):
            await dev.dispatch("lead", "x")
        await lead.dispatch("dev", "x", id="a")
        for options, why in [
            ({"id": "a"}, "already a task"),
            ({"id": "b", "after": ["b"]}, "no task is named b"),
            ({"id": "a b"}, "cannot be a task's id"),
            ({"gate": ""}, "the gate is empty"),
        ]:
            with pytest.raises(InputError, match=why):
                await lead.dispatch("dev", "x", **options)
        for verb in (lead.wake, lead.sleep, lead.stop, lead.promote):
            with pytest.raises(InputError, match="only a person"):
                await verb("dev")
        with pytest.raises(InputError, match="only a person"):
            await lead.say("dev", "/clear")
        await trio.sleep(60)
        [task] = (await team.status()).tasks
        assert "lead is waiting for this work" in task.result


async def test_cancelling_ends_a_task_wherever_it_is(autojump_clock, world):
    dev = puppet(builder)
    async with world.open({"dev": dev}) as team:
        await team.dispatch("dev", "x", id="running")
        await trio.sleep(1)
        await team.dispatch("dev", "x", id="queued")
        await team.dispatch("dev", "x", id="later", after=["queued"])
        await team.dispatch("dev", "x", id="gated", gate="Sure?")
        await trio.sleep(1)
        for id in ("queued", "gated", "running", "running"):
            await team.cancel(id)
        await trio.sleep(60)
        states = await world.tasks()
        assert states == dict.fromkeys(states, "cancelled") | {"later": "skipped"}
        assert sum(text.startswith("Task") for text in await drain(team)) == 4
        assert (len(dev.life.messages), dev.life.live) == (1, [])


async def test_a_stop_cancels_the_task_in_hand_and_holds_the_rest(autojump_clock, world):
    async with world.open({"dev": builder}) as team:
        for id in "ab":
            await team.dispatch("dev", "x", id=id)
        await trio.sleep(1)
        await team.stop("dev")
        await trio.sleep(DAY)
        assert await world.tasks() == {"a": "cancelled", "b": "queued"}
        await team.wake("dev")
        await trio.sleep(60)
        assert (await world.tasks())["b"] == "succeeded"


async def test_a_gate_holds_a_task_until_a_person_decides(autojump_clock, world):
    members = {"lead": world.reader, "dev": builder, "ops": Member(builder, gated=True)}
    async with world.open(members, kill=True) as team:
        lead = team.acting_as("lead")
        await lead.dispatch("dev", "x", id="asked", gate="Ship it?")
        await lead.dispatch("ops", "x", id="forced")
        await lead.dispatch("dev", "x", id="later", after=["forced"])
        for agent in members:
            with pytest.raises(InputError, match="only a person can decide a gate"):
                await team.acting_as(agent).answer("asked", True)
    async with world.open(members) as team:
        await trio.sleep(DAY)
        assert [gate.id for gate in (await team.status()).gates] == ["asked", "forced"]
        assert (await drain(team))[0] == "asked waits at a gate: Ship it?"
        with pytest.raises(InputError, match="yes or no"):
            await team.answer("asked", "maybe")
        await team.answer("asked", " Yes")
        await team.answer("forced", False)
        with pytest.raises(InputError, match="nothing named forced waits"):
            await team.answer("forced", True)
        await trio.sleep(60)
        states = await world.tasks()
    assert states == {"asked": "succeeded", "forced": "cancelled", "later": "skipped"}
    assert len(world.got) == 3


async def test_a_store_holds_one_team_and_a_lone_error_comes_out_plain(autojump_clock, world):
    with pytest.raises(InputError, match="already being served"):
        async with world.open({"a": builder}), open_team(world.sup, {"b": builder}):
            pass
