"""When a finished job stays finished, and when its success no longer counts."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import attrs
import pytest
import trio

from supervisor import InputError, Job
from supervisor._batch.staleness import Surroundings
from supervisor._store import history
from supervisor.agents import Remote
from supervisor.testing import Scripted, fail, say, spend
from tests.batch.support import Worker, batch, numbered, statuses


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def make_repository(folder, message):
    folder.mkdir()
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", message)


def chain(worker, first="a"):
    return [
        Job("c", id="c", agent=worker, after="b"),
        Job("b", id="b", agent=worker, after="a"),
        Job(first, id="a", agent=worker),
        Job("apart", id="apart", agent=worker),
    ]


async def test_a_success_under_another_check_does_not_count(store, caplog):
    caplog.set_level("INFO")
    job = Job("x", id="a", agent=(worker := Worker(seconds=0)), check="true", attempts=1)
    assert (await batch([job], store=store)).succeeded
    for _ in range(2):
        assert statuses(await batch([attrs.evolve(job, check="false")], store=store)) == ["failed"]
    assert worker.runs == {"x": 2}
    assert caplog.text.count("a: its check has changed, so it runs again") == 1


async def test_a_job_runs_again_in_a_new_directory_but_not_through_a_link_to_the_old(
    store, tmp_path, autojump_clock
):
    job = Job("x", id="a", agent=(worker := Worker()))
    (tmp_path / "old").mkdir()
    (tmp_path / "new").mkdir()
    (tmp_path / "link").symlink_to("old")
    for folder, runs in [("old", 1), ("link", 1), ("new", 2), ("new", 2)]:
        await batch([attrs.evolve(job, cwd=tmp_path / folder)], store=store)
        assert worker.runs == {"x": runs}


async def test_a_run_from_another_directory_is_refused(
    store, tmp_path, monkeypatch, autojump_clock
):
    jobs = numbered(1, worker := Worker())
    monkeypatch.chdir(tmp_path)
    await batch(jobs, store=store)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    with pytest.raises(InputError, match=f"run the batch from {tmp_path}, or give"):
        await batch(jobs, store=store)
    monkeypatch.chdir(tmp_path)
    assert (await batch(jobs, store=store)).succeeded and worker.runs == {"task 0": 1}


@pytest.mark.parametrize(
    ("check", "options"),
    [("test -e tool", {"rerun_failed": True}), ("./tool", {})],
    ids=["it failed", "its check could not start"],
)
async def test_a_batch_that_failed_in_the_wrong_directory_can_run_in_the_right_one(
    check, options, store, tmp_path, monkeypatch
):
    jobs = numbered(1, Worker(seconds=0), check=check, attempts=1)
    (tmp_path / "right").mkdir()
    (tmp_path / "right/tool").symlink_to(shutil.which("true"))
    monkeypatch.chdir(tmp_path)
    assert statuses(await batch(jobs, store=store)) == ["failed"]
    monkeypatch.chdir(tmp_path / "right")
    assert (await batch(jobs, store=store, **options)).succeeded


async def test_in_another_directory_a_failure_is_kept_and_a_new_prompt_runs(
    store, tmp_path, monkeypatch, autojump_clock
):
    failing = Job("x", id="a", agent=Scripted(fail("rejected", "no")))
    worker = Worker()
    monkeypatch.chdir(tmp_path)
    await batch([failing, Job("old", id="b", agent=worker)], store=store)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    jobs = [attrs.evolve(failing, agent=worker), Job("new", id="b", agent=worker)]
    assert statuses(await batch(jobs, store=store)) == ["failed", "succeeded"]
    assert worker.runs == {"old": 1, "new": 1}


def test_the_directory_of_a_remote_agents_job_matters_only_to_a_check(tmp_path, monkeypatch):
    job = Job("x", id="a", agent=Remote(url="ws://127.0.0.1:1"))
    monkeypatch.chdir(tmp_path)
    old = Surroundings([job], {}).basis(job, {})
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    now = Surroundings([job], {})
    assert not now.slip(job, old) and not now.what_changed(job, old, is_over=True)
    assert now.slip(attrs.evolve(job, check="true"), old)


async def test_new_commits_change_nothing_and_another_repository_does(
    store, tmp_path, autojump_clock
):
    make_repository(repository := tmp_path / "r", "first")
    jobs = numbered(1, worker := Worker(), cwd=repository)
    await batch(jobs, store=store)
    git(repository, "commit", "--allow-empty", "--amend", "-m", "later")
    await batch(jobs, store=store)
    assert worker.runs == {"task 0": 1}
    shutil.rmtree(repository)
    make_repository(repository, "another")
    for _ in range(2):
        await batch(jobs, store=store)
    assert worker.runs == {"task 0": 2}


@pytest.mark.slow
async def test_turning_worktrees_on_runs_a_job_again_and_forgetting_them_is_refused(
    store, tmp_path
):
    make_repository(tmp_path / "r", "first")
    jobs = numbered(1, worker := Worker(seconds=0), cwd=tmp_path / "r")
    for worktrees in (False, True, True):
        assert (await batch(jobs, store=store, settings={"worktrees": worktrees})).succeeded
    with pytest.raises(InputError, match="j0 ran in a worktree"):
        await batch(jobs, store=store)
    assert worker.runs == {"task 0": 2}


async def test_all_that_comes_after_a_job_runs_again_with_it(store, autojump_clock):
    await batch(chain(worker := Worker()), store=store)
    for _ in range(2):
        assert (await batch(chain(worker, "new"), store=store)).succeeded
    assert worker.runs == {"a": 1, "new": 1, "b": 2, "c": 2, "apart": 1}


async def test_that_holds_if_the_first_job_ran_again_without_them(store, autojump_clock):
    await batch(chain(worker := Worker()), store=store)
    await batch(chain(worker, "new")[2:], store=store)
    await batch(chain(worker, "new"), store=store)
    assert worker.runs == {"a": 1, "new": 1, "b": 2, "c": 2, "apart": 1}


async def test_a_cancelled_job_stays_so_while_the_one_before_it_goes_on(
    store, look, autojump_clock
):
    jobs = chain(Worker())
    with trio.move_on_after(5):
        await batch(jobs, store=store)
    look("cancel", "b")
    assert statuses(await batch(jobs, store=store))[:3] == ["skipped", "cancelled", "succeeded"]


async def test_a_job_whose_basis_is_damaged_stays_finished(store, autojump_clock):
    jobs = chain(worker := Worker())
    await batch(jobs, store=store)
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE jobs SET basis = '{'")
    assert (await batch(jobs, store=store)).succeeded
    assert set(worker.runs.values()) == {1}


@pytest.mark.parametrize(("is_shallow", "runs"), [(True, 1), (False, 2)])
async def test_a_fresh_shallow_clone_is_no_other_repository(
    is_shallow, runs, store, tmp_path, autojump_clock
):
    make_repository(origin := tmp_path / "origin", "first")
    jobs = numbered(1, worker := Worker(), cwd=tmp_path / "r")
    for _ in range(2):
        shutil.rmtree(tmp_path / "r", ignore_errors=True)
        git(tmp_path, "clone", *["--depth=1"] * is_shallow, f"file://{origin}", "r")
        await batch(jobs, store=store)
        git(origin, "commit", "--allow-empty", "-m", "next", *["--amend"] * (not is_shallow))
    assert worker.runs == {"task 0": runs}


def test_a_file_is_one_batch_by_any_path(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    assert history.name_for_file(f"{tmp_path}/link/jobs.csv") == f"{tmp_path}/real/jobs.csv"


async def test_the_totals_keep_what_earlier_runs_spent(store, autojump_clock):
    agent = Scripted(spend(input=100, cost=1.5), say("done"))
    for prompt in ("one", "two", "three", "three"):
        result = await batch([Job(prompt, id="a", agent=agent)], store=store)
    assert "300 tokens, $4.50, with 2 earlier runs counted" in result.summary
