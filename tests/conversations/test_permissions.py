import pytest
import trio

from supervisor import open_supervisor
from supervisor.testing import Scripted, call, say
from tests.conversations.support import puppet


def person(answer, seconds=1):
    async def ask(request):
        await trio.sleep(seconds)
        if isinstance(answer, Exception):
            raise answer
        return answer

    return ask


@pytest.mark.parametrize(
    ("permissions", "ask", "status"),
    [
        ("allow", None, "succeeded"),
        (None, None, "blocked"),
        (None, person(True), "succeeded"),
        (None, person(False), "blocked"),
        ("deny", person(True), "blocked"),
        ("ask", person(True), "succeeded"),
        ("ask", person(True, 800), "succeeded"),  # far past the call's own deadline
        ("ask", person(True, 901), "blocked"),
        ("ask", person(False), "blocked"),
        ("ask", person("no"), "blocked"),
        ("ask", person(OSError("no terminal")), "blocked"),
        ("ask", None, "blocked"),
        ("forward", person(True), "blocked"),  # outside a team, nobody is known to have given it
    ],
)
async def test_only_a_clear_yes_allows_a_call(autojump_clock, permissions, ask, status):
    agent = Scripted(call("rm -r build", needs_permission=True), say("ok"), permissions=permissions)
    async with open_supervisor(ask=ask) as sup:
        chat = await sup.conversation("chat", agent=agent)
        outcome = await chat.send("clean up").wait()
        assert (outcome.status, outcome.stops, chat.status.state) == (status, (), "idle")


@pytest.mark.parametrize(
    ("ask", "text"),
    [(person("blue", 800), "blue"), (person("blue", 901), "None"), (person(True), "None")],
)
async def test_a_question_takes_the_same_path(autojump_clock, ask, text):
    async def agent(ctx):
        with ctx.tool_call("choose", kind="file"):
            return str(await ctx.ask("Which colour?"))

    async with open_supervisor(ask=ask) as sup:
        outcome = await (await sup.conversation("chat", agent=puppet(agent))).send("paint").wait()
    assert (outcome.text, outcome.stops) == (text, ())
