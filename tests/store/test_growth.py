"""What one job may take of the store and of memory is bounded."""

import trio

from supervisor import Job, open_supervisor
from supervisor._store import history, job_rows, log, queries
from supervisor._store.engine import backlog, room
from supervisor._store.engine.store import open_store
from supervisor._store.text_log import KEPT_TEXT
from supervisor.testing import Scripted, call, say
from tests.runtime.support import play


async def test_only_the_end_of_a_long_stream_is_stored(path, ask, autojump_clock):
    async def agent(context):
        for _ in range(3 * KEPT_TEXT // 100_000):
            context.say("x" * 100_000)
            await trio.sleep(0.1)
        context.say("The end.")

    await play(agent=agent, store=path)
    [(stored,)] = ask("SELECT sum(length(text)) FROM texts")
    assert 0.9 * KEPT_TEXT < stored < 1.3 * KEPT_TEXT
    [(note,)] = ask("SELECT text FROM texts WHERE kind = 'diagnostic'")
    assert "only the last" in note
    [(key,)] = ask("SELECT key FROM jobs")
    with history.open_history(str(path)) as db:
        assert queries.said(db, key).endswith("xThe end.")


async def test_large_calls_are_stored_in_brief_once_their_room_is_used(
    path, ask, monkeypatch, autojump_clock
):
    monkeypatch.setattr(log, "WHOLE_CALLS", 250_000)
    steps = [call(f"cat {number}", result=f"{'r' * 100_000}{number}") for number in range(4)]
    await play(*steps, say("Done."), store=path)
    [(key,)] = ask("SELECT key FROM jobs")
    with history.open_history(str(path)) as db:
        results = [record.result for record in queries.calls(db, key)]
    assert [len(result) > 100_000 for result in results] == [True, True, False, False]
    assert [result[-1] for result in results] == list("0123")


async def test_the_backlog_is_counted_in_bytes_and_always_takes_an_outcome(
    path, other, ask, monkeypatch, autojump_clock
):
    monkeypatch.setattr(backlog, "MAX_BYTES", 1_000_000)
    insert = "INSERT INTO decisions VALUES (?, ?)"
    async with open_store(path) as store:
        other.execute("BEGIN IMMEDIATE")
        store.write(insert, "first", "")
        await trio.sleep(1)
        taken = [store.write(insert, "text", "x" * 100_000, bulky=True) for _ in range(30)]
        assert store.write(insert, "outcome", "")
        other.rollback()
    assert taken == [True] * 10 + [False] * 20
    assert ask("SELECT count(*) FROM decisions") == [(12,)]


async def test_text_that_waits_for_room_holds_back_no_progress_and_keeps_its_order(
    path, ask, monkeypatch, autojump_clock
):
    free = 0
    monkeypatch.setattr(backlog, "MAX_BYTES", 250_000)
    monkeypatch.setattr(room, "for_text", lambda _: free)

    async def agent(context):
        nonlocal free
        for letter in "abcde":
            context.say(letter * 100_000)
            await trio.sleep(5)
        context.save("progress")
        await trio.sleep(5)
        assert ask("SELECT json_extract(head, '$.state') FROM jobs") == [("progress",)]
        assert ask("SELECT * FROM texts") == []
        free = 150_000
        await trio.sleep(5)
        return "Done."

    assert (await play(agent=agent, store=path)).outcome.status == "succeeded"
    *texts, note = [text for (text,) in ask("SELECT text FROM texts ORDER BY rowid")]
    assert texts == [letter * 100_000 for letter in "abc"]
    assert "was not stored" in note


async def test_a_listing_can_leave_long_answers_in_the_store(path, autojump_clock):
    answer = f"Start {'x' * 100_000} end \ud83d"

    async def agent(context):
        return answer

    async with open_supervisor(store=path) as supervisor:
        await supervisor.run(Job("Work", agent=agent))
        await supervisor.run(Job("Work", agent=Scripted(say("Short."))))
    with history.open_history(str(path)) as db:
        long, short = job_rows.jobs_of(db, None, answers=False)
        assert [row.outcome.text for row in job_rows.jobs_of(db, None)] == [answer, "Short."]
        assert queries.answer(db, long.key) == answer
    assert len(long.outcome.text) < 5_000
    assert job_rows.brief(long.outcome) == long.outcome
    assert short.outcome.text == "Short."
