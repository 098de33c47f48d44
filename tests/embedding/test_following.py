"""A subscriber can begin at any point, and logs tell of decisions and failures."""

import logging

import pytest
import trio

from supervisor import Job, event, open_supervisor
from supervisor._runtime import bus
from supervisor.agents import Function
from supervisor.testing import Scripted, call, hang, say

SECRET = "hunter2-hunter2"


async def read(run, since):
    with run.events(since=since) as events:
        return [item async for item in events]


async def test_a_late_subscriber_gets_each_event_once(autojump_clock):
    agent = Scripted(say("One."), hang(), call("make", 5), say("Two."))
    async with open_supervisor(wall_clock=lambda: 1000 + trio.current_time()) as supervisor:
        run = supervisor.start(Job("Go", agent=agent))
        other = supervisor.start(Job("Go", agent=agent))
        await trio.sleep(10)
        late = await read(run, 2)
    whole = await read(run, 0)
    assert [item.seq for item in whole] == list(range(1, len(whole) + 1))
    assert [item.time for item in whole] == pytest.approx([1000 + item.at for item in whole])
    assert run.outcome.stops[0] in whole
    assert late == whole[2:]
    assert await read(run, None) == [whole[-1]] == [event.Finished(run.id, 140, run.outcome)]
    assert await read(run, len(whole)) == []
    assert await read(run, 10**6) == whole
    assert len(await read(other, 0)) == len(whole)


@pytest.mark.parametrize(("limit", "value"), [("BUFFER", 20), ("KEPT_CHARACTERS", 20_000)])
async def test_events_that_are_no_longer_kept_are_counted(
    limit, value, monkeypatch, autojump_clock
):
    monkeypatch.setattr(bus, limit, value)
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=Scripted(*[say("x" * 1000)] * 100)))
    missed, *kept = await read(run, 5)
    assert 15 < len(kept) < 30
    assert missed == event.Missed(kept[0].seq - 6)


async def test_decisions_and_tracebacks_are_logged_without_secrets(caplog, autojump_clock):
    async def agent(ctx):
        await ctx.ask("Which?")
        try:
            with ctx.tool_call("fetch", command=f"curl {SECRET}"):
                await trio.sleep_forever()
        except trio.TooSlowError:
            raise OSError(f"{SECRET}\nERROR forged") from None

    async def broken(_):
        raise KeyError(SECRET)

    caplog.set_level(logging.INFO, "supervisor")
    hooks = dict.fromkeys(("ask", "tiebreaker", "on_checkpoint"), broken)
    async with open_supervisor(**hooks) as supervisor:
        await supervisor.run(Job("Go", id="a", agent=Function(agent), env={"TOKEN": SECRET}))

    assert SECRET not in caplog.text
    assert {record.job for record in caplog.records} == {"a"}
    decisions = [(r.action, r.levelname) for r in caplog.records if r.action]
    assert decisions.count(("stop", "WARNING")) == 3
    assert decisions.count(("retry", "WARNING")) == 2
    assert decisions[-1] == ("give_up", "ERROR")
    failures = {}
    for record in caplog.records:
        first, _, rest = record.getMessage().partition("\n")
        if rest:
            failures[first] = record.levelname, "in broken" in rest, "in agent" in rest
    assert failures == {
        "a: asking a person failed": ("ERROR", True, False),
        "a: the tiebreaker failed": ("ERROR", True, False),
        "a: on_checkpoint failed: KeyError('[secret]')": ("ERROR", True, False),
        "a: the agent raised OSError: [secret] ERROR forged": ("ERROR", False, True),
    }


async def test_a_healthy_job_logs_no_warning(caplog, autojump_clock):
    async with open_supervisor() as supervisor:
        await supervisor.run(Job("Go", agent=Scripted(call("make", 900, looks="working"))))
    assert caplog.records == []


async def test_a_piece_of_text_has_every_field(autojump_clock):
    async with open_supervisor(wall_clock=lambda: 1000.0) as supervisor:
        run = supervisor.start(Job("Go", id="a", agent=Scripted(say("Hello."))))
    [text] = [item async for item in run.events(since=0) if isinstance(item, event.Text)]
    assert vars(text) == vars(event.Text("a", 0.0, "Hello.", seq=3, time=1000.0))


async def test_a_checkpoint_is_not_charged_for_the_time_since_its_job_ended(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=Scripted(call("make", 50))))
        await supervisor.shutdown(grace=10)
    await trio.sleep(3600)
    assert (await run.checkpoint()).elapsed == 10


async def test_nothing_follows_finished(autojump_clock):
    contexts = []

    async def agent(ctx):
        contexts.append(ctx)

    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=agent))
        early = run.events()
        await run.wait()
        late = run.events()
        contexts[0].spend(cost=1)
        for events in (early, late, run.events(since=0)):
            assert isinstance([item async for item in events][-1], event.Finished)
