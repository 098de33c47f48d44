import sqlite3
from contextlib import closing

import pytest
import trio

from supervisor import BusyError, InputError, Retry, open_supervisor
from supervisor.agents import ClaudeCode
from tests.conversations.support import as_a_kill_leaves_it, echo, puppet


async def test_turns_share_a_process_and_run_in_order(autojump_clock):
    agent = puppet()
    async with open_supervisor() as sup:
        chat = await sup.conversation("chat", agent=agent)
        assert chat.status.state == "asleep"
        runs = [chat.send(text) for text in ("30 a", "1 b", "c")]
        await trio.sleep(1)
        assert (chat.status.state, chat.status.queued) == ("working", 2)
        assert [(await run.wait()).text for run in runs] == ["did 30 a", "did 1 b", "did c"]
        assert chat.status.state == "idle"
        assert [(said, o.text) for said, o in await chat.history(2)] == [
            ("1 b", "did 1 b"),
            ("c", "did c"),
        ]
    assert [message.text for message in agent.life.messages] == ["30 a", "1 b", "c"]
    assert len(agent.life.launches) == 1
    assert not agent.life.live


async def test_the_callers_patience_is_not_the_turns_limit(autojump_clock):
    async with open_supervisor() as sup:
        run = (await sup.conversation("chat", agent=echo)).send("600 s of work")
        with trio.move_on_after(5):
            await run.wait()
        assert (run.outcome, run.text_so_far) == (None, "on it")
        assert (await run.wait()).status == "succeeded"


async def test_a_busy_conversation_refuses_if_the_caller_prefers(autojump_clock):
    async with open_supervisor() as sup:
        chat = await sup.conversation("chat", agent=echo)
        run = chat.send("5 a", queue=False)
        with pytest.raises(BusyError):
            chat.send("b", queue=False)
        await run.wait()
        assert (await chat.send("c", queue=False).wait()).text == "did c"


async def test_cancelling_a_queued_message_leaves_the_others_alone(autojump_clock):
    agent = puppet()
    async with open_supervisor() as sup:
        chat = await sup.conversation("chat", agent=agent)
        runs = [chat.send(text) for text in ("9 a", "b", "c")]
        await trio.sleep(1)
        runs[1].cancel()
        statuses = [(await run.wait()).status for run in runs]
    assert statuses == ["succeeded", "cancelled", "succeeded"]
    assert len(agent.life.launches) == 1


async def test_waiters_are_woken_when_the_agent_is_killed(autojump_clock):
    agent = puppet()
    async with open_supervisor(retry=Retry(attempts=1)) as sup:
        chat = await sup.conversation("chat", agent=agent)
        first, second = chat.send("999 a"), chat.send("b")
        await trio.sleep(1)
        agent.life.kill()
        assert (await first.wait()).cause.kind == "crash"
        assert (await second.wait()).text == "did b"
    assert [launch.resume for launch in agent.life.launches] == [None, "history-1"]


async def test_waiters_are_woken_when_the_supervisor_is_cancelled(autojump_clock):
    with trio.move_on_after(1):
        async with open_supervisor() as sup:
            chat = await sup.conversation("chat", agent=echo)
            runs = [chat.send("999 a"), chat.send("b")]
    assert [(await run.wait()).status for run in runs] == ["interrupted"] * 2


async def test_the_next_message_resumes_after_a_chain_of_clears_and_a_kill(
    autojump_clock, tmp_path
):
    agent = puppet()
    async with open_supervisor(store=tmp_path / "a.db") as sup:
        chat = await sup.conversation("chat", agent=agent, cwd=tmp_path, model="small")
        for text in ("a", "/clear", "/compact", "/clear"):
            assert (await chat.send(text).wait()).status == "succeeded"
        chat.send("9 cut off")
        await trio.sleep(1)
        store = as_a_kill_leaves_it(tmp_path / "a.db", tmp_path / "b.db")
    async with open_supervisor(store=store) as sup:
        [status] = await sup.conversations()
        assert (status.name, status.state) == ("chat", "asleep")
        chat = await sup.conversation("chat", agent=agent)
        assert (await chat.history())[-1] == ("9 cut off", None)
        await chat.send("b").wait()
    launch = agent.life.launches[-1]
    assert (launch.resume, launch.cwd, launch.model) == ("history-3", str(tmp_path), "small")


async def test_the_launch_command_is_stored_and_secrets_are_not(autojump_clock, tmp_path):
    agent = ClaudeCode(command=["claude", "--x"], permissions="ask", env={"A": "1"})
    env = {"B": "2", "API_KEY": "hunter2hunter2"}
    async with open_supervisor(store=tmp_path / "s.db") as sup:
        await sup.conversation("chat", agent=agent, env=env, limits={"total": 50})
        await sup.conversation("function", agent=echo)
    async with open_supervisor(store=tmp_path / "s.db") as sup:
        with pytest.raises(InputError, match="give API_KEY of chat again"):
            await sup.conversation("chat")
        job = (await sup.conversation("chat", env=env))._slot.template
        assert (job.agent, job.env, job.limits) == (agent, env, {"total": 50})
        with pytest.raises(InputError, match="pass it again"):
            await sup.conversation("function")
    with closing(sqlite3.connect(tmp_path / "s.db")) as db:
        assert "hunter2" not in "".join(db.iterdump())


async def test_a_lost_history_is_recapped_but_not_from_before_a_clear(autojump_clock):
    agent = puppet()
    async with open_supervisor() as sup:
        chat = await sup.conversation("chat", agent=agent)
        for text in ("forgotten", "/clear", "remembered"):
            await chat.send(text).wait()
        await chat.sleep()
        agent.life.forgets = True
        assert (await chat.send("next").wait()).status == "succeeded"
    note = agent.life.messages[-1].text
    assert "remembered" in note
    assert "forgotten" not in note


async def test_keys_name_conversations_without_colliding(autojump_clock):
    async with open_supervisor() as sup:
        keys = [("a", "b/c"), ("a/b", "c"), ("a", "b", "c"), ("b/c", "a")]
        found = [await sup.conversation(key, agent=echo) for key in keys]
        assert len({chat.name for chat in found}) == len(await sup.conversations()) == 4
        assert await sup.conversation(["a", "b/c"]) is found[0]


@pytest.mark.parametrize("key", ["", " ", (), "\ud800", ("a", "\ud800")])
async def test_a_bad_name_is_refused(autojump_clock, key):
    async with open_supervisor() as sup:
        with pytest.raises(InputError, match="cannot be named"):
            await sup.conversation(key, agent=echo)


async def test_two_tasks_that_open_one_name_share_it(autojump_clock):
    found = []

    async def find():
        found.append(await sup.conversation("chat", agent=echo))

    async with open_supervisor() as sup, trio.open_nursery() as nursery:
        nursery.start_soon(find)
        nursery.start_soon(find)
    assert found[0] is found[1]


async def test_a_conversation_has_one_owner(autojump_clock, tmp_path):
    async with open_supervisor(store=tmp_path / "s.db") as second:
        with trio.CancelScope() as scope:
            async with open_supervisor(store=tmp_path / "s.db") as first:
                await first.conversation("chat", agent=echo)
                with pytest.raises(InputError, match="open in another supervisor"):
                    await second.conversation("chat", agent=echo)
                scope.cancel()
        await second.conversation("chat", agent=echo)


async def test_work_that_an_idle_agent_begins_gets_a_turn_of_its_own(autojump_clock):
    agent = puppet()
    async with open_supervisor() as sup:
        chat = await sup.conversation("chat", agent=agent)
        await chat.send("a").wait()
        report = agent.life.live[0].report
        report.turn_started()
        queued = chat.send("b")
        await trio.sleep(5)
        assert (chat.status.state, queued.state) == ("working", "queued")
        report.turn_ended("the build is done")
        await queued.wait()
        texts = [outcome.text for _, outcome in await chat.history()]
    assert texts == ["did a", "the build is done", "did b"]
