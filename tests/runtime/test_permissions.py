import pytest
import trio

from supervisor import event
from supervisor.testing import call, hang, say
from tests.runtime.support import never_returns, play

RISKY = call("rm -r build", needs_permission=True)


@pytest.mark.parametrize("permissions", [None, "deny", "ask", "forward"])
async def test_with_no_one_to_allow_it_a_call_is_denied_at_once(permissions, autojump_clock):
    outcome = (await play(RISKY, say("I could not."), permissions=permissions)).outcome
    assert (outcome.status, outcome.text, outcome.elapsed) == ("blocked", "I could not.", 0)
    assert "rm -r build" in outcome.cause.message
    assert not outcome.cause.retryable


async def test_a_later_call_that_succeeds_unblocks_the_job(autojump_clock):
    assert (await play(RISKY, call("make clean"), say("Done."))).outcome.status == "succeeded"


async def test_a_later_call_that_fails_does_not(autojump_clock):
    assert (await play(RISKY, call(fails=True), say("Done."))).outcome.status == "blocked"


async def test_the_calls_clock_stops_while_a_person_decides(autojump_clock):
    async def person(request):
        await trio.sleep(800)
        return request.call.command == "rm -r build"

    played = await play(RISKY, hang(), say("Done."), permissions="ask", ask=person)
    assert (played.when("allow"), played.records[0].duration) == ([800], 1)
    assert played.when("stop") == [936]
    assert played.states[:3] == ["working", "waiting", "working"]
    assert len(played.of(event.Asked)) == 1


async def fails(request):
    raise OSError


async def says_no_in_words(request):
    await trio.lowlevel.checkpoint()
    return "no"


@pytest.mark.parametrize(
    ("person", "at"), [(fails, 0), (says_no_in_words, 0), (never_returns, 900)]
)
async def test_anything_but_yes_is_no(person, at, autojump_clock):
    played = await play(RISKY, say("Done."), permissions="ask", ask=person)
    assert (played.outcome.status, played.when("deny")) == ("blocked", [at])


async def test_a_question_takes_the_same_path(autojump_clock):
    async def agent(ctx):
        return await ctx.ask("Which branch?") or "nobody"

    async def person(request):
        return f"{request.question} main"

    assert (await play(agent=agent, ask=person)).outcome.text == "Which branch? main"
    assert (await play(agent=agent)).outcome.text == "nobody"
