"""Outcomes, and what a second run keeps of the first."""

import attrs
import pytest
import trio

from supervisor import InputError, Job, open_supervisor
from supervisor._store import history, job_rows
from supervisor.agents import Command
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, say
from tests.batch.support import Worker, batch, numbered, statuses


async def test_four_run_at_once_and_each_outcome_comes_once(autojump_clock):
    worker, heard = Worker(), []
    result = await batch(numbered(10, worker), on_outcome=heard.append)
    assert [outcome.text for outcome in result.outcomes] == [f"did task {n}" for n in range(10)]
    assert sorted(heard, key=lambda outcome: outcome.id) == list(result.outcomes)
    assert result.succeeded and worker.most_busy == 4


async def test_a_failure_skips_only_what_comes_after_it(autojump_clock):
    worker = Worker(failing=["a"])
    graph = {"c": ["b"], "b": ["a"], "a": [], "e": ["d"], "d": []}
    result = await batch([Job(id, id=id, agent=worker, after=on) for id, on in graph.items()])
    assert statuses(result) == ["skipped", "skipped", "failed", "succeeded", "succeeded"]
    assert "comes after b" in result.outcomes[0].cause.message
    assert "5 jobs: 1 failed, 2 skipped, 2 succeeded" in result.summary
    assert not result.succeeded


async def test_a_stopped_batch_keeps_resumes_and_runs_the_rest(store, autojump_clock):
    agent = Scripted(call("first", 10), call("second", 10), say("done"))
    jobs, heard = numbered(3, agent), []
    with trio.move_on_after(35):
        await batch(jobs, store=store, settings={"jobs": 1}, on_outcome=heard.append)
    assert [outcome.status for outcome in heard] == ["succeeded", "interrupted", "pending"]

    agent.messages.clear()
    result = await batch(jobs, store=store, settings={"jobs": 1})
    assert [(o.status, o.attempts, o.calls) for o in result.outcomes] == [("succeeded", 1, 2)] * 3
    resumed, fresh = agent.messages
    assert [record.call.command for record in resumed.checkpoint.calls] == ["first"]
    assert [record.call.command for record in resumed.checkpoint.cut_off] == ["second"]
    assert fresh.text == "task 2"


async def test_jobs_are_matched_by_id_within_a_name(store, autojump_clock):
    jobs = numbered(4, worker := Worker())
    await batch(jobs[:3], store=store)
    await batch(jobs[2:], store=store)
    result = await batch(jobs[::-1], store=store)
    assert [outcome.text for outcome in result.outcomes] == [f"did task {n}" for n in (3, 2, 1, 0)]
    assert set(worker.runs.values()) == {1}
    await batch(jobs, store=store, name="another")
    assert set(worker.runs.values()) == {2}


async def test_a_changed_prompt_runs_again_and_we_say_so(store, caplog, autojump_clock):
    caplog.set_level("INFO")
    first, second = numbered(2, worker := Worker())
    await batch([first, second], store=store)
    for _ in range(2):
        result = await batch([first, attrs.evolve(second, prompt="new")], store=store)
    assert result.outcomes[1].text == "did new"
    assert worker.runs == {"task 0": 1, "task 1": 1, "new": 1}
    assert caplog.text.count("j1: its prompt has changed") == 1


async def test_failures_are_kept_until_they_are_rerun(store, autojump_clock):
    worker = Worker(failing=["a"])
    jobs = [
        Job(id, id=id, agent=worker, attempts=1, after=on) for id, on in [("a", []), ("b", "a")]
    ]
    jobs.append(Job("c", id="c", agent=worker))
    await batch(jobs, store=store)
    worker.failing.clear()
    assert statuses(await batch(jobs, store=store)) == ["failed", "skipped", "succeeded"]
    assert (await batch(jobs, store=store, rerun_failed=True)).succeeded
    assert worker.runs == {"a": 2, "b": 1, "c": 1}


async def test_a_success_does_not_outlive_the_work_that_it_was_built_on(store, autojump_clock):
    worker = Worker(failing=["changed"])
    last = Job("b", id="b", agent=worker, after="a")
    await batch([Job("a", id="a", agent=worker), last], store=store)
    for _ in range(2):
        result = await batch([Job("changed", id="a", agent=worker), last], store=store)
        assert statuses(result) == ["failed", "skipped"]


async def test_a_conversation_is_not_resumed_from_another_directory(
    store, tmp_path, look, autojump_clock
):
    agent = Scripted(call("first", 10), call("second", 10), say("done"))
    jobs = numbered(2, agent)
    with trio.move_on_after(15):
        await batch(jobs, store=store)
    assert (await batch([jobs[0], attrs.evolve(jobs[1], cwd=tmp_path)], store=store)).succeeded
    assert "resumes" in look("show", "j0") and "resumes" not in look("show", "j1")


async def test_a_job_cancelled_between_runs_is_not_resumed(store, look, autojump_clock):
    jobs = numbered(2, worker := Worker())
    with trio.move_on_after(5):
        await batch(jobs, store=store)
    assert look("cancel", "j0") == "cancelled j0\n"
    assert statuses(await batch(jobs, store=store)) == ["cancelled", "succeeded"]
    assert worker.runs["task 0"] == 1


@pytest.mark.parametrize("on_disk", [True, False])
async def test_a_second_copy_is_refused(store, on_disk, autojump_clock):
    jobs = numbered(2, worker := Worker())
    async with open_supervisor(store=store if on_disk else None) as supervisor:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: run_batch(supervisor, jobs, name="b"))
            await trio.sleep(1)
            with pytest.raises(InputError, match="the batch b is running already"):
                await run_batch(supervisor, jobs, name="b")
        assert (await run_batch(supervisor, jobs, name="b")).succeeded
    assert set(worker.runs.values()) == {1}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": None}, r"jobs\[1\]: id must be"),
        ({"id": "j0"}, "duplicate id j0"),
        ({"cwd": "nowhere"}, "job j1: no such directory"),
        ({"agent": Command(command=["no-such-agent"])}, "job j1: .*no-such-agent"),
    ],
)
async def test_nothing_starts_if_one_job_could_not(fields, message, autojump_clock):
    good, bad = numbered(2, worker := Worker())
    with pytest.raises(InputError, match=message):
        await batch([good, attrs.evolve(bad, **fields)])
    assert not worker.starts


async def test_a_job_may_work_in_a_directory_that_an_earlier_one_makes(tmp_path, autojump_clock):
    async def make(ctx):
        (tmp_path / "new").mkdir()
        return "made"

    later = Job("b", id="b", agent=Worker(), cwd=tmp_path / "new", after="a")
    assert (await batch([Job("a", id="a", agent=make), later])).succeeded


async def test_a_callback_that_raises_loses_no_work(store, autojump_clock):
    def broken(outcome):
        raise KeyError

    jobs = numbered(3, worker := Worker())
    with pytest.raises(KeyError):
        await batch(jobs, store=store, settings={"jobs": 1}, on_outcome=broken)
    with history.open_history(store) as db:
        assert [row.standing for row in job_rows.jobs_of(db, "b")] == ["succeeded"] + [
            "pending"
        ] * 2
    assert (await batch(jobs, store=store)).succeeded and set(worker.runs.values()) == {1}
