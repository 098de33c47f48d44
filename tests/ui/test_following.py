"""Clients follow the store with cursors, and miss nothing."""

import json
import math
import re
import sqlite3
from contextlib import closing

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor import Job, Profile, Retry, Verdict, open_supervisor
from supervisor._server import board, job_pages, report
from supervisor._store import pruning
from supervisor._store.engine.store import open_store
from supervisor._store.log import JobLog, JobPlace
from supervisor.live import open_live_view
from supervisor.testing import Scripted, call, fail, hang, say, spend
from tests.ui.rig import connect, key_of, live, start, until


async def test_a_client_that_reconnects_misses_nothing_and_gets_nothing_twice(tmp_path):
    steps = [trio.Event() for _ in range(2)]

    async def work(ctx):
        ctx.say("one ")
        with ctx.tool_call("slow") as slow:
            await steps[0].wait()
            slow.result = "it ended while you were away"
        for number in range(job_pages.PAGE_ROWS + 50):
            with ctx.tool_call("quick", number):
                ctx.think(f"{number} ")
        ctx.say("x" * (job_pages.PAGE_SIZE + 1))
        steps[1].set()

    async with live(store=tmp_path / "store.db") as (supervisor, server):
        run, key = start(supervisor, work)
        await supervisor._services.store.flush()
        async with connect(server) as before:
            await before.ask("follow")
            assert await before.ask("watch", job=key) is None
            await until(lambda: before.text and before.gathered("calls") and before.jobs)
        steps[0].set()
        await run.wait()
        await start(supervisor, work, id="later")[0].wait()
        async with connect(server) as after:
            await after.ask("follow", since=before.of("jobs")[-1]["cursor"])
            await after.ask("watch", job=key, since=before.of("job")[-1]["cursor"])
            await until(lambda: after.of("job") and not after.of("job")[-1]["more"] and after.jobs)

    thoughts = "".join(f"{number} " for number in range(job_pages.PAGE_ROWS + 50))
    whole = before.text + after.text
    assert whole.replace("\n", "") == "one " + thoughts + "x" * (job_pages.PAGE_SIZE + 1)
    assert [call["status"] for call in before.gathered("calls")] == ["running"]
    calls = after.gathered("calls")
    assert [call["seq"] for call in calls] == list(range(1, job_pages.PAGE_ROWS + 52))
    assert calls[0]["result"] == "it ended while you were away"
    assert {id: job["status"] for id, job in after.jobs.items()} == dict.fromkeys(
        ("job", "later"), "succeeded"
    )


async def test_clients_see_the_end_before_the_server_goes(tmp_path, nursery):
    clients = []

    async def stay(server, task_status):
        async with connect(server) as client:
            await client.ask("follow")
            clients.append(client)
            task_status.started()
            await trio.sleep_forever()

    async with (
        open_supervisor(store=tmp_path / "store.db") as supervisor,
        open_live_view(supervisor) as server,
    ):
        await nursery.start(stay, server)
        await supervisor.run(
            Job("A task", id="job", agent=Scripted(say("Done."), spend(input=7, cost=0.25)))
        )
    assert await until(lambda: clients[0].closed) == 1001
    job = clients[0].jobs["job"]
    assert (job["status"], job["tokens"], job["cost"]) == ("succeeded", 7, 0.25)


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 11), min_size=1), max_size=12))
def test_pages_of_jobs_converge_whatever_changes_between_them(changes):
    """One statement can give several rows one revision, on both sides of a page's end."""

    async def main():
        async with open_store(None) as store:
            for number in range(12):
                JobLog(store, JobPlace(str(number))).open(str(number), "A task", "function")
            seen, cursor, more, jobs = {}, 0, True, board.Board()
            while more or changes:
                jobs.take(await store.read(jobs.read), 0)
                texts, found = jobs.changes(cursor)
                seen |= {job["key"]: job["at"] for job in map(json.loads, texts)}
                cursor, more = found["cursor"], found["more"] or bool(changes)
                if changes:
                    keys = ",".join(f"'{key}'" for key in changes.pop())
                    rev = 100 - len(changes)
                    store.write(f"UPDATE jobs SET at = at + 1, rev = ? WHERE key IN ({keys})", rev)
            rows = await store.read(lambda db: db.execute("SELECT key, at FROM jobs").fetchall())
            assert seen == dict(rows)

    rows, board.PAGE_ROWS = board.PAGE_ROWS, 3
    try:
        trio.run(main)
    finally:
        board.PAGE_ROWS = rows


async def test_pruning_shows_in_the_total():
    async with live() as (supervisor, server), connect(server) as client:
        await supervisor.run(Job("A task", agent=Scripted(say("Done."))))
        await client.ask("follow")
        await until(lambda: client.jobs)
        await supervisor._services.store.transact(lambda db: pruning.delete(db, math.inf))
        await until(lambda: client.of("jobs")[-1]["total"] == 0)


async def test_text_from_an_abandoned_resume_is_marked(autojump_clock):
    agent = Scripted(
        say("Kept."), fail("error"), say("Lost."), fail("conversation_gone"), say("New.")
    )
    async with open_supervisor(retry=Retry(backoff=0)) as supervisor:
        run = supervisor.start(Job("A task", agent=agent))
        await run.wait()
        store = supervisor._services.store
        start = job_pages.Cursor()
        found, *_ = await store.read(lambda db: job_pages.job(db, key_of(run), start, first=True))
    (lost,) = [text for text in found["texts"] if text["discarded"]]
    assert lost["text"].strip() == "Lost."
    assert found["discarded"] == [lost["attempt"]]


def recording(html):
    (data,) = re.findall(r'<script type="application/json" id="recording">(.*?)</script>', html)
    return json.loads(data, parse_constant=int)  # which refuses what a browser would


async def test_a_report_holds_odd_values_as_data(autojump_clock):
    async def tiebreaker(overdue):
        return Verdict("extend", "half a pair: \ud800", math.inf)

    nasty = "</script><!--<script>alert(1)</script>{style}\u2028\ud800"
    agent = Scripted(say(nasty), hang(nasty), fail("rejected", nasty))
    async with open_supervisor(tiebreaker=tiebreaker, tools={"shell": Profile(ceiling=200)}) as sup:
        await sup.run(Job(nasty, id=nasty, agent=agent))
        html = await sup._services.store.read(report.report_html)
    assert html.isascii()
    assert html.count("<script") == 2
    assert "connect-src 'none'" in html
    (job,) = [message for message in recording(html) if message["type"] == "job"]
    assert job["calls"][0]["input"] == nasty
    assert job["decisions"][0]["verdict"]["reason"] == "half a pair: \ud800"


async def test_a_full_report_keeps_what_went_wrong(autojump_clock, monkeypatch):
    monkeypatch.setattr(report, "REPORT_TEXT", 5_000)
    monkeypatch.setattr(report, "REPORT_SIZE", 16_000)
    async with open_supervisor() as supervisor:
        for id in ("bad", "a", "b", "c", "elsewhere"):
            steps = [say("-" * 9_000), call(), say("The end."), *[fail("rejected")] * (id == "bad")]
            place = JobPlace(batch=None if id == "elsewhere" else "night")
            await supervisor._runner.start(
                Job("A task", id=id, agent=Scripted(*steps)), place=place
            ).wait()
        html = await supervisor._services.store.read(
            lambda db: report.report_html(db, batch="night")
        )
    _, jobs, tools, *pages = recording(html)
    assert [job["id"] for job in jobs["jobs"]] == ["bad", "a", "b", "c"]
    assert len(tools["calls"]) == 4
    assert pages[0]["job"]["id"] == "bad"
    assert len(pages) < 4
    text = "".join(text["text"] for text in pages[0]["texts"])
    assert (len(text), text[-8:], pages[0]["trimmed"]) == (5_000, "The end.", True)


async def test_a_job_whose_supervisor_died_is_known_as_such(tmp_path):
    async with live(store=tmp_path / "store.db") as (supervisor, server):
        store = supervisor._services.store
        for key in ("alive", "dead"):
            JobLog(store, JobPlace(key)).open(key, "A task", "function")
        await store.flush()
        with closing(sqlite3.connect(store.path)) as db, db:
            db.execute("UPDATE jobs SET owner_started = 1 WHERE key = 'dead'")
        async with connect(server) as client:
            await client.ask("follow")
            await until(lambda: client.jobs)
    assert client.status["gone"] == [client.jobs["dead"]["owner"]]
    assert client.status["owner"] == client.jobs["alive"]["owner"]


@pytest.mark.parametrize(
    "damage", ["jobs SET outcome", "jobs SET head", "calls SET record", "decisions SET record"]
)
async def test_a_damaged_row_does_not_cost_the_report_the_rest(damage, autojump_clock):
    async with open_supervisor() as supervisor:
        await supervisor.run(Job("A task", agent=Scripted(hang(), say("The last words."))))
        store = supervisor._services.store
        await store.transact(lambda db: db.execute(f"UPDATE {damage} = '{{'"))
        assert "The last words." in await store.read(report.report_html)
