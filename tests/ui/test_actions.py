"""What a person can do, through the API."""

import pytest
import trio

from supervisor import Job, Profile
from supervisor._server.web import open_view
from supervisor._store.engine.store import open_store
from supervisor.agents import Function
from supervisor.testing import Scripted, hang, say
from supervisor.testing._scripted import ScriptedSession
from tests.ui.rig import connect, key_of, live, start, until


async def deploy(ctx):
    with ctx.tool_call("sh", {"command": "deploy"}, command="deploy") as call:
        return "allowed" if await call.permit() else "denied"


async def wait(ctx):
    await trio.sleep_forever()


def start_hang(supervisor):
    run = supervisor.start(Job("A task", agent=Scripted(hang("fetch"), say("I went on."))))
    return run, key_of(run)


@pytest.mark.parametrize(("verb", "text"), [("approve", "allowed"), ("deny", "denied")])
async def test_a_call_is_approved_or_denied_once(verb, text):
    async with live() as (supervisor, view), connect(view) as client:
        run, key = start(supervisor, deploy)
        request = await client.first("requests")
        assert (request["job"], request["tool"], request["text"]) == (key, "sh", "deploy")
        assert "to approve or deny" in await client.ask("answer", request=request["id"], text="y")
        assert "waits for an answer" in await client.ask("stop", job=key, call=1)
        assert await client.ask(verb, request=request["id"]) is None
        assert (await run.wait()).text == text
        assert "no longer open" in await client.ask("approve", request=request["id"])
        await until(lambda: client.status["requests"] == [])


async def test_a_question_is_answered():
    async def ask(ctx):
        return await ctx.ask("Which colour?")

    async with live() as (supervisor, view), connect(view) as client:
        run, _ = start(supervisor, ask)
        request = await client.first("requests")
        assert (request["tool"], request["text"]) == (None, "Which colour?")
        assert "a question" in await client.ask("approve", request=request["id"])
        assert await client.ask("answer", request=request["id"], text="Grün") is None
        assert (await run.wait()).text == "Grün"


async def test_more_time_stays_within_the_ceiling():
    tools = {"shell": Profile(floor=100, cold_start=100, ceiling=200)}
    async with live(tools=tools) as (supervisor, view), connect(view) as client:
        _, key = start_hang(supervisor)
        await client.ask("watch", job=key)
        assert (await client.first("calls"))["due"] == 100
        assert await client.ask("extend", job=key, call=1, seconds=30) is None
        assert await client.ask("extend", job=key, call=1, seconds=1e9) is None
        assert "ceiling of 200 s" in await client.ask("extend", job=key, call=1, seconds=1)
        await until(lambda: len(client.gathered("decisions")) == 2)
    assert [(d["due"], d["reason"]) for d in client.gathered("decisions")] == [
        (130, "a person gave it more time"),
        (200, "a person gave it more time"),
    ]


async def test_a_stopped_call_lets_its_job_go_on():
    async with live() as (supervisor, view), connect(view) as client:
        run, key = start_hang(supervisor)
        await client.first("calls")
        assert "not running" in await client.ask("stop", job=key, call=2)
        assert await client.ask("stop", job=key, call=1) is None
        outcome = await run.wait()
        assert "not running" in await client.ask("stop", job=key, call=1)
    assert (outcome.status, outcome.text) == ("succeeded", "I went on.")
    assert [stop.reason for stop in outcome.stops] == ["a person asked for that"]


async def test_a_cancelled_job_is_retried_from_its_checkpoint():
    async def twice(ctx):
        if ctx.checkpoint:
            return f"after {ctx.checkpoint.calls[0].result}"
        with ctx.tool_call("step") as call:
            call.result = "the first step"
        with ctx.tool_call("wait"):
            return await trio.sleep_forever()

    async with live() as (supervisor, view), connect(view) as client:
        run, key = start(supervisor, twice, attempts=1)
        await client.first("calls")
        assert await client.ask("retry", job=key)
        assert await client.ask("cancel", job=key) is None
        assert (await run.wait()).status == "cancelled"
        assert await client.first("retryable") == key
        assert await client.ask("retry", job=key) is None
        await client.ask("watch", job=key)
        answers = await until(lambda: [p["answer"] for p in client.of("job") if p.get("answer")])
        assert answers == ["after the first step"]
        assert await client.ask("retry", job=key)
        assert "is over" in await client.ask("cancel", job=key)


async def test_a_message_starts_a_turn_of_a_conversation():
    async def echo(ctx):
        return ctx.prompt.upper()

    async with live() as (supervisor, view), connect(view) as client:
        conversation = await supervisor.conversation("helper", agent=Function(echo))
        assert (await client.first("conversations"))["state"] == "asleep"
        assert "no such conversation" in await client.ask("send", to="nobody", text="hello")
        assert "empty" in await client.ask("send", to="helper", text=" ")
        await client.ask("follow")
        assert await client.ask("send", to="helper", text="hello") is None
        await until(lambda: any(job["status"] for job in client.jobs.values()))
        assert [(said, o.text) for said, o in await conversation.history()] == [("hello", "HELLO")]
        await until(lambda: client.status["conversations"][0]["state"] == "idle")


async def test_a_running_job_is_told_if_its_agent_can_be(monkeypatch):
    told = []

    async def tell(self, text):
        told.append(text)
        return True

    async with live() as (supervisor, view), connect(view) as client:
        _, key = start_hang(supervisor)
        await client.first("calls")
        assert "did not take a message" in await client.ask("tell", job=key, text="Use the cache")
        monkeypatch.setattr(ScriptedSession, "tell", tell)
        assert await client.ask("tell", job=key, text="Use the cache") is None
    assert told == ["Use the cache"]


async def test_a_view_of_the_store_alone_can_cancel_but_not_stop(tmp_path):
    path = tmp_path / "store.db"
    async with (
        live(store=path) as (supervisor, _),
        open_store(path) as store,
        open_view(store, "127.0.0.1", 0) as view,
        connect(view) as client,
    ):
        run, key = start(supervisor, wait)
        await client.ask("follow")
        await until(lambda: client.jobs)
        assert "supervisor that runs the job" in await client.ask("stop", job=key, call=1)
        assert await client.ask("cancel", job=key) is None
        assert (await run.wait()).status == "cancelled"
