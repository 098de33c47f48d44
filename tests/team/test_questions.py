"""One member asks another, and an answer is fetched later."""

import pytest
import trio

from supervisor import InputError, PoolSettings
from supervisor.team import Member
from tests.conversations.support import puppet


def asked(ctx):
    return ctx.task.split("\n\n")[1]


async def expert(ctx):
    """Takes as many seconds as the question's first word says, if that is a number."""
    ctx.say("thinking")
    first = asked(ctx).split()[0]
    with ctx.tool_call("think", timeout=3000):
        await trio.sleep(int(first) if first.isdigit() else 0)
    return f"about {asked(ctx)}"


async def test_each_pair_has_a_conversation_of_its_own_that_outlives_a_restart(
    autojump_clock, world
):
    dev = puppet(expert)
    members = {"a": puppet(), "b": puppet(), "dev": dev}
    async with world.open(members) as team:
        for asker in ("a", "b", "a"):
            reply = await team.acting_as(asker).ask("dev", "/clear")
            assert (reply.status, reply.done, reply.text) == ("succeeded", True, "about /clear")
        assert (await world.member("dev")).state == "asleep"
    assert dev.life.histories == 2
    async with world.open(members) as team:
        await team.acting_as("b").ask("dev", "more")
    assert [launch.resume for launch in dev.life.launches] == [None, None, "history-2"]


async def test_a_wait_that_runs_out_leaves_the_answer_for_its_asker_and_the_person(
    autojump_clock, world
):
    members = {"a": puppet(), "b": puppet(), "dev": puppet(expert)}
    async with world.open(members) as team:
        a = team.acting_as("a")
        early = await a.ask("dev", "20 things", wait=1)
        assert (early.status, early.done, early.text) == ("working", False, "thinking")
        assert (await a.result(early.id)).text == "about 20 things"
    async with world.open(members) as team:
        for caller in (team, team.acting_as("a")):
            [listed] = (await caller.status()).questions
            assert (listed.asker, listed.member, listed.status) == ("a", "dev", "succeeded")
            assert (await caller.result(listed.id, wait=0)).text == "about 20 things"
        assert (await team.acting_as("b").status()).questions == ()
        with pytest.raises(InputError, match="has started no turn"):
            await team.acting_as("b").result(early.id)


async def test_the_answer_to_say_is_fetched_later(autojump_clock, world):
    async with world.open({"dev": puppet()}) as team:
        run = await team.say("dev", "20 s")
        assert not (await team.result(run.id, wait=1)).done
        await trio.sleep(100)
        assert (await team.result(run.id, wait=0)).text == "did 20 s"
        with pytest.raises(InputError, match="comes as mail"):
            await team.result(await team.dispatch("dev", "work"))


async def test_a_question_that_a_kill_cut_off_is_answered_after_the_restart(autojump_clock, world):
    members = {"a": puppet(), "dev": puppet(expert)}
    async with world.open(members, kill=True) as team:
        early = await team.acting_as("a").ask("dev", "20 things", wait=5)
    async with world.open(members) as team:
        with pytest.raises(InputError, match="circle"):
            await team.acting_as("dev").ask("a", "why?")
        assert (await team.acting_as("a").result(early.id)).text == "about 20 things"


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("b c", "nobody else"),
        ("a", "a cannot ask itself"),
        ("b a", "b cannot ask a, since that would make a circle: a waits for b."),
        ("b c a", "circle: a waits for b, which waits for c."),
        ("b c b", "circle: b waits for c."),
    ],
)
async def test_a_circle_is_refused_and_a_chain_is_not(autojump_clock, world, path, answer):
    async def relay(ctx):
        first, *rest = asked(ctx).split()
        if first == "end":
            return "nobody else"
        try:
            return (await world.me(ctx).ask(first, " ".join(rest))).text
        except InputError as error:
            return str(error)

    members = {address: puppet(relay) for address in "abc"}
    async with world.open(members, pool=PoolSettings(size=1)) as team:
        assert answer in (await team.ask("a", f"{path} end")).text
        assert (await team.acting_as("b").ask("a", "end")).text == "nobody else"


async def test_of_two_that_ask_each_other_at_once_one_is_refused(autojump_clock, world):
    results = []

    async def ask(asker, to):
        try:
            results.append((await team.acting_as(asker).ask(to, "5 s")).status)
        except InputError:
            results.append("refused")

    members = {"a": puppet(expert), "b": puppet(expert)}
    async with world.open(members) as team, trio.open_nursery() as nursery:
        nursery.start_soon(ask, "a", "b")
        nursery.start_soon(ask, "b", "a")
    assert results == ["refused", "succeeded"]


@pytest.mark.parametrize("waits_on_us", [True, False])
async def test_a_wait_for_an_answer_is_no_hang(autojump_clock, world, waits_on_us):
    async def asker(ctx):
        with ctx.tool_call("mcp__supervisor_team__ask_member", kind="mcp"):
            if waits_on_us:
                await world.me(ctx).ask("dev", "1500 s")
            else:
                await trio.sleep(1500)
        return "done"

    async def slow(ctx):
        for _ in range(15):
            ctx.say("more")
            await trio.sleep(100)
        return "at last"

    async with world.open({"a": puppet(asker), "dev": puppet(slow)}) as team:
        outcome = await (await team.say("a", "go")).wait()
        assert (outcome.status == "succeeded") == waits_on_us
        assert (outcome.stops == ()) == waits_on_us


@pytest.mark.parametrize(("wait", "status"), [(5, "succeeded"), (0, "failed")])
async def test_short_waits_for_an_answer_are_no_loop(autojump_clock, world, wait, status):
    async def asker(ctx):
        reply = await world.me(ctx).ask("dev", "250 s", wait=0)
        while not reply.done:
            with ctx.tool_call("mcp__supervisor_team__get_answer", {"id": reply.id}, kind="mcp"):
                reply = await world.me(ctx).result(reply.id, wait=wait)
            await trio.sleep(1)
        return "done"

    async with world.open({"a": puppet(asker), "dev": puppet(expert)}) as team:
        assert (await (await team.say("a", "go")).wait()).status == status


async def test_a_question_gets_round_no_gate_stop_or_limit(autojump_clock, world):
    members = {"a": puppet(), "dev": puppet(expert), "ops": Member(puppet(expert), gated=True)}
    async with world.open(members, team={"messages": 2}) as team:
        a = team.acting_as("a")
        with pytest.raises(InputError, match="needs a person's leave"):
            await a.ask("ops", "deploy")
        early = await a.ask("dev", "20 s", wait=1)
        await team.stop("dev")
        assert (await a.result(early.id)).status == "cancelled"
        with pytest.raises(InputError, match="stopped"):
            await a.ask("dev", "again")
        await team.wake("dev")
        await a.ask("dev", "one")
        await a.ask("dev", "two")
        with pytest.raises(InputError, match="limit of 2"):
            await a.ask("dev", "three")
        assert (await team.ask("ops", "deploy")).done


async def test_a_question_that_a_shutdown_interrupts_is_not_done(autojump_clock, world):
    members = {"dev": puppet(expert)}
    async with world.open(members) as team:
        id = (await team.ask("dev", "100 things", wait=1)).id
        await world.sup.shutdown(grace=1)
        reply = await team.result(id)
        assert (reply.status, reply.done) == ("interrupted", False)
    async with world.open(members) as team:
        assert (await team.result(id)).text == "about 100 things"
