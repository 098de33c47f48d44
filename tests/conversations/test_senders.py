"""Each turn belongs to its own sender, and knows of the turns before it."""

import contextvars
from contextlib import suppress

import trio

from supervisor import Profile, open_supervisor
from supervisor.agents import Function, ToolCall
from supervisor.testing import Scripted, call, crash, next_turn, say
from tests.conversations.support import PuppetSession, puppet

user = contextvars.ContextVar("user", default="nobody")


async def send_as(name, chat):
    async def request():
        user.set(name)
        await chat.send("Hello").wait()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(request)


async def test_the_agent_and_every_hook_see_the_turns_own_sender(autojump_clock):
    seen = []

    async def agent(ctx):
        seen.append(("agent", user.get()))
        user.set("changed by the agent")
        await ctx.ask("Which?")
        with suppress(trio.TooSlowError), ctx.tool_call("fetch"):
            await trio.sleep_forever()

    async def ask(request):
        seen.append(("ask", user.get()))

    async def tiebreaker(overdue):
        seen.append(("tiebreaker", user.get()))

    hooks = {"ask": ask, "tiebreaker": tiebreaker}
    async with open_supervisor(tools={"fetch": Profile(cold_start=60)}, **hooks) as supervisor:
        chat = await supervisor.conversation("room", agent=Function(agent))
        for name in ("first", "second"):
            seen.clear()
            await send_as(name, chat)
            assert set(seen) == {("agent", name), ("ask", name), ("tiebreaker", name)}


async def test_a_request_from_a_kept_process_is_asked_as_the_turns_sender(
    autojump_clock, monkeypatch
):
    """A real adapter asks from the task that reads the process, which outlives each turn."""
    seen = []
    wanted, requests = trio.open_memory_channel(0)
    serve = PuppetSession.run

    async def run(session):
        async def read():
            async for _ in requests:
                seen.append(("reader", user.get()))
                await session.report.permit(ToolCall(f"call-{len(seen)}", "rm"))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(read)
            await serve(session)

    async def agent(ctx):
        await wanted.send(None)
        await trio.sleep(1)

    async def ask(request):
        seen.append(("ask", user.get()))

    monkeypatch.setattr(PuppetSession, "run", run)
    async with open_supervisor(ask=ask) as supervisor:
        chat = await supervisor.conversation("room", agent=puppet(agent, permissions="ask"))
        for name in ("first", "second"):
            await send_as(name, chat)
    assert seen == [("reader", "nobody"), ("ask", "first"), ("reader", "nobody"), ("ask", "second")]


async def test_a_function_is_given_the_earlier_turns_also_after_a_restart(tmp_path, autojump_clock):
    async def agent(ctx):
        return f"{ctx.task} after {[(said, outcome.status) for said, outcome in ctx.history]}"

    async with open_supervisor(store=tmp_path / "db") as supervisor:
        chat = await supervisor.conversation("room", agent=agent)
        runs = [chat.send("a"), chat.send("b")]
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        runs.append((await supervisor.conversation("room", agent=agent)).send("c"))
    assert [run.outcome.text for run in runs] == [
        "a after []",
        "b after [('a', 'succeeded')]",
        "c after [('a', 'succeeded'), ('b', 'succeeded')]",
    ]


async def test_a_script_can_hold_a_dialogue(autojump_clock):
    agent = Scripted(
        say("Which table?"),
        next_turn(),
        crash(),
        call("psql"),
        say("Dropped."),
        next_turn(),
        say("Bye."),
    )
    async with open_supervisor() as supervisor:
        one = await supervisor.conversation("one", agent=agent)
        other = await supervisor.conversation("other", agent=agent)
        runs = [chat.send("Hello") for chat in (one, one, one, one, other)]
    answers = [run.outcome.text for run in runs]
    assert answers == ["Which table?", "Dropped.", "Bye.", "Bye.", "Which table?"]
