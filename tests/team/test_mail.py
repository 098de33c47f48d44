import pytest
import trio

from supervisor import InputError, StoreError
from supervisor._store import mail
from supervisor._team import team as verbs
from tests.conversations.support import puppet
from tests.team.support import DAY, drain


def pointers(agent):
    return [m for m in agent.life.messages if "you have" in m.task and not m.checkpoint]


async def test_a_batch_stays_the_same_until_it_is_acknowledged(autojump_clock, world):
    members = {"a": puppet()}
    async with world.open(members, kill=True) as team:
        for text in ("one", "two"):
            await team.acting_as("a").mail("person", text)
        batch = await team.read()
        assert [(m.sender, m.text) for m in batch.mail] == [("a", "one"), ("a", "two")]
        third = await team.acting_as("a").mail("person", "three")
    async with world.open(members) as team:
        assert await team.read() == batch
        with pytest.raises(InputError, match=f"the one to acknowledge is {batch.id}"):
            await team.ack(third)
        await team.ack(batch.id)
        await team.read()
        await team.ack(batch.id)  # a repeat, which must not take the next batch with it
        assert await drain(team) == ["three"]


async def test_a_repeated_request_gets_the_recorded_answer(autojump_clock, world):
    members = {"a": puppet(world.reader), "b": puppet(world.reader)}
    async with world.open(members, kill=True) as team:
        id = await team.mail("a", "once", request="r")
        task = await team.dispatch("b", "work", request="s")
        await trio.sleep(10)
    async with world.open(members) as team:
        assert await team.mail("a", "once", request="r") == id
        assert await team.dispatch("b", "work", request="s") == task
        with pytest.raises(InputError, match="used for something else"):
            await team.mail("a", "other", request="r")
        assert await team.acting_as("b").mail("a", "another caller", request="r") != id
        await trio.sleep(10)
        assert (world.got, len(await world.tasks())) == (["once", "another caller"], 1)


async def test_a_busy_agent_gets_one_pointer_when_it_goes_idle(autojump_clock, world):
    agent = puppet()
    async with world.open({"a": agent}) as team:
        await team.say("a", "100 s of work")
        for text in "xyz":
            await team.mail("a", text)
        await trio.sleep(99)
        assert not pointers(agent)
        await trio.sleep(DAY)
        [pointer] = pointers(agent)
        assert "3 messages" in pointer.text
        assert await drain(team) == ["a has mail, but it has not read it."]


async def test_mail_that_does_not_fit_a_batch_gets_another_pointer(autojump_clock, world):
    texts = [str(n) for n in range(120)] + ["x" * 30_000, "y" * 20_000, "z" * 20_000]
    agent = puppet(world.reader, start_seconds=1)
    async with world.open({"a": agent}) as team:
        for text in texts:
            await team.mail("a", text)
        await trio.sleep(60)
        assert await drain(team) == []
    assert (world.got, len(pointers(agent))) == (texts, 6)


async def test_no_pointer_follows_an_unacknowledged_batch_unless_a_person_insists(
    autojump_clock, world
):
    async def forgetful(ctx):
        await world.me(ctx).read()

    agent = puppet(forgetful)
    async with world.open({"a": agent}, kill=True) as team:
        await team.mail("a", "one")
        await trio.sleep(5)
        await team.mail("a", "two")
        await (await team.say("a", "/clear")).wait()
    async with world.open({"a": agent}) as team:
        await trio.sleep(DAY)
        assert len(pointers(agent)) == 1
        assert await drain(team) == ["a has mail, but it has not acknowledged batch 1."]
        agent.life.function = world.reader
        await team.wake("a")
        await trio.sleep(60)
        assert (world.got, (await world.member("a")).trouble) == (["one", "two"], None)


@pytest.mark.parametrize("kill", [True, False])
@pytest.mark.parametrize("seconds", [0, 2, 5.5], ids=["stored", "not accepted", "accepted"])
async def test_a_pointer_that_is_cut_off_still_gets_the_mail_read(
    autojump_clock, world, seconds, kill
):
    members = {"a": puppet(world.reader, start_seconds=5)}
    async with world.open(members, kill=kill) as team:
        await team.mail("a", "hello")
        await trio.sleep(seconds)
    assert world.got == []
    async with world.open(members):
        await trio.sleep(DAY)
        assert len(await (await world.sup.conversation("team/a")).history()) == 1
    assert world.got == ["hello"]


async def test_a_clear_repeats_a_pointer_that_was_not_acted_on(autojump_clock, world):
    agent = puppet()
    async with world.open({"a": agent}) as team:
        await team.mail("a", "hello")
        await trio.sleep(5)
        agent.life.function = world.reader
        await team.say("a", "/clear")
        await trio.sleep(5)
    assert world.got == ["hello"]


async def test_an_agent_that_dies_on_every_start_is_left_dead(autojump_clock, world):
    agent = puppet(world.reader, broken=True)
    async with world.open({"a": agent}, kill=True) as team:
        await team.mail("a", "one")
        await trio.sleep(DAY)
    async with world.open({"a": agent}) as team:
        await trio.sleep(DAY)
        assert len(agent.life.launches) == 3
        [notice] = await drain(team)
        assert "did not succeed" in notice
        agent.life.broken = False
        await team.mail("a", "two")
        await trio.sleep(5)
    assert world.got == ["one", "two"]


async def test_a_stopped_agent_stays_stopped_until_a_person_wakes_it(autojump_clock, world):
    agent = puppet(world.reader)
    async with world.open({"a": agent}, kill=True) as team:
        await team.mail("a", "one")
        await trio.sleep(0.5)
        await team.stop("a")
        assert not agent.life.live
        await team.mail("a", "two")
    async with world.open({"a": agent}) as team:
        await trio.sleep(DAY)
        assert (len(agent.life.launches), (await world.member("a")).state) == (1, "stopped")
        await team.wake("a")
        await trio.sleep(DAY)
    assert (world.got, len(pointers(agent))) == (["one", "two"], 2)


async def test_agents_that_answer_one_another_run_out_until_a_person_speaks(autojump_clock, world):
    async def chatty(ctx):
        me, other = world.me(ctx), "b" if ctx.env["SUPERVISOR_ADDRESS"] == "a" else "a"
        await world.reader(ctx)
        try:
            await me.mail(other, "thanks")
        except InputError as error:
            await me.mail("person", str(error))

    async with world.open({"a": chatty, "b": chatty}, team={"messages": 7}) as team:
        for round in (1, 2):
            await team.mail("a", "hello")
            await trio.sleep(DAY)
            assert world.got.count("thanks") == 7 * round
            [refusal] = await drain(team)
            assert "limit of 7" in refusal


async def test_bad_mail_is_refused(autojump_clock, world, monkeypatch):
    monkeypatch.setattr(verbs, "MOST_UNREAD", 1)
    async with world.open({"a": puppet()}) as team:
        await team.mail("person", "half a pair: \ud800")
        for to, text, why in [
            ("b", "hello", "no member is named 'b'; there are a"),
            ("supervisor", "hello", "no member"),
            ("a", " \n", "empty"),
            ("a", "x" * 100_001, "over the limit"),
            ("person", "one too many", "unread messages"),
        ]:
            with pytest.raises(InputError, match=why):
                await team.mail(to, text)
        assert await drain(team) == ["half a pair: ?"]


async def test_recorded_answers_are_bounded(autojump_clock, world, monkeypatch):
    monkeypatch.setattr(mail, "KEPT_ANSWERS", 2)
    async with world.open({"a": puppet()}) as team:
        ids = [await team.mail("person", "x", request=r) for r in "abcbca"]
    assert ids == [1, 2, 3, 2, 3, 4]


async def test_a_full_disk_refuses_new_mail_and_loses_none(autojump_clock, world, monkeypatch):
    async def full(*_):
        raise StoreError("the disk is full")

    async def worker(ctx):
        await trio.sleep(5)
        return "built"

    async with world.open({"lead": world.reader, "a": worker}) as team:
        await team.acting_as("lead").dispatch("a", "build")
        await trio.sleep(1)
        with monkeypatch.context() as patch:
            patch.setattr(world.sup._services.store, "_run", full)
            with pytest.raises(StoreError):
                await team.mail("lead", "hello")
            await trio.sleep(30)
        await trio.sleep(30)
    assert world.got == ["Task task-1, given to a: succeeded.\n\nbuilt"]
