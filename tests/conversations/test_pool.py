import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from supervisor import InputError, PoolSettings, open_supervisor
from supervisor.testing import Scripted, background, say
from tests.conversations.support import echo, puppet


async def states(sup):
    return {status.name: status.state for status in await sup.conversations()}


async def test_the_least_recently_used_idle_one_is_evicted(autojump_clock):
    async with open_supervisor(pool=PoolSettings(size=2)) as sup:
        a, b, c = [await sup.conversation(name, agent=echo) for name in "abc"]
        slow = a.send("20 s, so that it begins first and ends last")
        await b.send("1 s").wait()
        await slow.wait()
        await c.send("hello").wait()
        assert await states(sup) == {"a": "idle", "b": "asleep", "c": "idle"}


async def test_with_none_idle_a_message_queues_and_its_limits_wait(autojump_clock):
    async with open_supervisor(pool=PoolSettings(size=1)) as sup:
        a = await sup.conversation("a", agent=echo)
        b = await sup.conversation("b", agent=echo, limits={"total": 10})
        first = a.send("500 s")
        await trio.sleep(1)
        second = b.send("hello")
        await trio.sleep(400)
        assert await states(sup) == {"a": "working", "b": "queued"}
        assert [(await run.wait()).status for run in (first, second)] == ["succeeded"] * 2


async def test_background_work_is_neither_evicted_nor_timed_out(autojump_clock):
    async with open_supervisor(pool=PoolSettings(size=1, idle=10)) as sup:
        a = await sup.conversation("a", agent=Scripted(background("a build", 300), say("begun")))
        await a.send("build").wait()
        run = (await sup.conversation("b", agent=echo)).send("hello")
        await trio.sleep(290)
        assert await states(sup) == {"a": "monitoring", "b": "queued"}
        await run.wait()
        assert a.status.state == "asleep"


async def test_an_idle_one_times_out_and_a_working_one_does_not(autojump_clock):
    agent = puppet()
    async with open_supervisor(pool=PoolSettings(idle=60)) as sup:
        chat = await sup.conversation("chat", agent=agent)
        await chat.send("hello").wait()
        await chat.send("200 s").wait()
        await trio.sleep(59)
        assert (chat.status.state, len(agent.life.launches)) == ("idle", 1)
        await trio.sleep(2)
        assert (chat.status.state, agent.life.live) == ("asleep", [])


async def test_wake_and_sleep(autojump_clock, tmp_path):
    agent = puppet()
    async with open_supervisor() as sup:
        chat = await sup.conversation("chat", agent=agent)
        await chat.wake()
        assert (chat.status.state, await chat.history()) == ("idle", [])
        run = chat.send("30 s")
        await chat.sleep()
        assert (run.outcome.status, chat.status.state) == ("succeeded", "asleep")
        await chat.wake()
        await trio.sleep(1)
        assert [launch.resume for launch in agent.life.launches] == [None, "history-1"]
        lost = await sup.conversation("lost", agent=agent, cwd=tmp_path / "nowhere")
        with pytest.raises(InputError, match="no such directory"):
            await lost.wake()


async def test_one_that_waits_for_a_person_lends_its_place(autojump_clock):
    async def asks(ctx):
        return await ctx.ask("which?")

    async def person(request):
        await trio.sleep(100)
        return "that"

    async with open_supervisor(pool=PoolSettings(size=1), ask=person) as sup:
        waiting = (await sup.conversation("a", agent=asks)).send("ask")
        await trio.sleep(1)
        await (await sup.conversation("b", agent=echo)).send("hello").wait()
        await trio.sleep(1)
        assert await states(sup) == {"a": "waiting", "b": "asleep"}
        assert (await waiting.wait()).text == "that"


STEPS = st.tuples(
    st.sampled_from(["send", "send", "cancel", "wake", "sleep", "kill", "pause"]),
    st.integers(0, 3),
    st.integers(0, 40),
)


@given(st.lists(STEPS, max_size=25))
def test_the_bound_holds_and_every_message_gets_an_outcome(steps):
    agents = [puppet(start_seconds=1) for _ in range(4)]

    async def count():
        while True:
            assert sum(len(agent.life.live) for agent in agents) <= 2
            await trio.sleep(0.5)

    async def main():
        runs = []
        pool = PoolSettings(size=2, idle=30)
        async with open_supervisor(pool=pool) as sup, trio.open_nursery() as nursery:
            nursery.start_soon(count)
            chats = [await sup.conversation(str(n), agent=a) for n, a in enumerate(agents)]
            for step, who, number in steps:
                if step == "send":
                    runs.append(chats[who].send(f"{number // 4} s"))
                elif step == "cancel" and runs:
                    runs[number % len(runs)].cancel()
                elif step in ("wake", "sleep"):
                    nursery.start_soon(getattr(chats[who], step))
                elif step == "kill":
                    agents[who].life.kill()
                await trio.sleep(number if step == "pause" else 0)
            with trio.fail_after(1000):
                for run in runs:
                    assert (await run.wait()).status in ("succeeded", "cancelled")
            nursery.cancel_scope.cancel()
        assert not any(agent.life.live for agent in agents)

    trio.run(main, clock=MockClock(autojump_threshold=0))
