import re

import pytest
import trio

from supervisor import InputError, PoolSettings
from tests.conversations.support import puppet
from tests.team.support import drain


async def careful(ctx):
    with ctx.tool_call("shell", kind="shell", command="rm -r build") as call:
        return "allowed" if await call.permit() else "denied"


def answers(world, answer):
    async def agent(ctx):
        me = world.me(ctx)
        if "gives you the task" in ctx.task:
            await me.dispatch("dev", "clean up", id="clean")
            batch = await me.read(wait=3600)
        else:
            batch = await me.read()
        await me.ack(batch.id)
        for mail in batch.mail:
            if (asked := re.search(r"team answer (\S+)", mail.text)) and answer is not None:
                await trio.sleep(400)  # far past the deadline of the call that waits
                await me.answer(asked[1], answer)
        return "done"

    return agent


def person(answer, asked):
    async def ask(request):
        asked.append(request)
        return answer

    return ask


async def state_of_clean(world):
    await trio.sleep(5000)
    return (await world.tasks())["clean"]


@pytest.mark.parametrize(
    ("it_has", "it_says", "person_says", "allowed", "person_is_asked"),
    [
        ("allow", "yes", False, True, False),
        ("allow", "no", True, False, False),
        ("allow", None, True, True, True),
        ("allow", None, False, False, True),
        ("allow", None, None, False, False),
        ("deny", "yes", True, False, False),
        (None, "yes", True, False, False),
        ("ask", "yes", True, True, True),
        ("ask", "yes", False, False, True),
        ("ask", "no", True, False, False),
        ("forward", "yes", True, True, True),
        ("forward", "yes", None, False, False),
    ],
)
async def test_a_giver_grants_no_more_than_it_has(
    autojump_clock, world, it_has, it_says, person_says, allowed, person_is_asked
):
    asked = []
    ask = None if person_says is None else person(person_says, asked)
    members = {
        "lead": puppet(answers(world, it_says), permissions=it_has),
        "dev": puppet(careful, permissions="forward"),
    }
    async with world.open(members, ask=ask, pool=PoolSettings(size=1)) as team:
        await team.acting_as("lead").dispatch("dev", "clean up", id="clean")
        assert await state_of_clean(world) == ("succeeded" if allowed else "failed")
    assert bool(asked) == person_is_asked


@pytest.mark.parametrize(("top", "state"), [("allow", "succeeded"), ("deny", "failed")])
async def test_a_request_climbs_the_chain_of_givers(autojump_clock, world, top, state):
    members = {
        "lead": puppet(answers(world, "yes"), permissions=top),
        "middle": puppet(answers(world, "yes"), permissions="forward"),
        "dev": puppet(careful, permissions="forward"),
    }
    async with world.open(members) as team:
        await team.acting_as("lead").dispatch("middle", "get it cleaned")
        assert await state_of_clean(world) == state


async def test_only_the_agent_that_was_asked_can_answer(autojump_clock, world):
    members = {
        "lead": puppet(permissions="allow"),
        "other": puppet(permissions="allow"),
        "dev": puppet(careful, permissions="forward"),
    }
    async with world.open(members) as team:
        await team.acting_as("lead").dispatch("dev", "clean up", id="clean")
        await trio.sleep(5)
        [request] = (await team.acting_as("lead").status()).requests
        assert request.text == "may it use shell: rm -r build"
        for other in ("dev", "other"):
            with pytest.raises(InputError, match="waits for an answer"):
                await team.acting_as(other).answer(request.id, True)
        await team.promote("other")
        with pytest.raises(InputError, match="waits for an answer"):
            await team.acting_as("lead").answer(request.id, True)
        assert await state_of_clean(world) == "failed"


@pytest.mark.parametrize(("busy_for", "told_at"), [(0, 0), (5000, 450)])
async def test_a_request_that_its_member_ignores_reaches_the_person(
    autojump_clock, world, busy_for, told_at
):
    async def heedless(ctx):
        for _ in range(busy_for // 100):
            ctx.say("busy")
            await trio.sleep(100)
        return "not now"

    members = {
        "lead": puppet(heedless, permissions="ask"),
        "dev": puppet(careful, permissions="forward"),
    }
    async with world.open(members) as team:
        began = trio.current_time()
        await team.acting_as("lead").dispatch("dev", "clean up", id="clean")
        told = []
        while not told:
            batch = await team.read(wait=3600)
            await team.ack(batch.id)
            told = [mail.text for mail in batch.mail if "lead has not answered dev" in mail.text]
        assert trio.current_time() - began == pytest.approx(told_at, abs=1)
        [request] = (await team.status()).requests
        assert f"supervisor team answer {request.id} yes" in told[0]
        await team.answer(request.id, True)
        assert await state_of_clean(world) == "succeeded"
        assert (await team.acting_as("lead").status()).requests == ()


async def test_the_person_may_answer_before_the_member_does(autojump_clock, world):
    members = {
        "lead": puppet(answers(world, "yes"), permissions="allow"),
        "dev": puppet(careful, permissions="forward"),
    }
    async with world.open(members) as team:
        await team.acting_as("lead").dispatch("dev", "clean up", id="clean")
        await trio.sleep(5)
        [request] = (await team.status()).requests
        await team.answer(request.id, False)
        assert await state_of_clean(world) == "failed"


async def test_a_question_goes_to_the_giver(autojump_clock, world):
    async def curious(ctx):
        await world.me(ctx).mail("person", await ctx.ask("Which colour?"))

    members = {"lead": answers(world, "blue"), "dev": puppet(curious, permissions="forward")}
    async with world.open(members) as team:
        await team.acting_as("lead").dispatch("dev", "paint")
        await trio.sleep(1000)
        assert await drain(team) == ["blue"]
