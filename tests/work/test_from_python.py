"""Python has what the command line has: worktrees, diffs, merges, cleaning and caps."""

import asyncio
import json

import pytest
import trio

from supervisor import Caps, InputError, Job, Worktree, aio, open_supervisor, sync
from supervisor.agents import Command
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, say, spend

SH = Command(command=["sh"])


def jobs():
    worktree = Worktree(setup="touch from-setup", protect=["f"])
    return (
        Job("echo 1 >a", id="a", agent=SH, worktree=worktree, check="test -e from-setup"),
        Job("cp a b", id="b", agent=SH, worktree=True, after="a"),
    )


async def from_an_app(open_supervisor):
    async with open_supervisor() as supervisor:
        for run in [supervisor.start(job) for job in jobs()]:
            await run.wait()
        steps = await supervisor.merge(["b"], into="morning", check="cat a b")
        return await supervisor.diff("b"), steps, await supervisor.clean(merged=True)


def from_plain_code():
    with sync.open_supervisor() as supervisor:
        for job in jobs():
            supervisor.run(job)
        return (
            supervisor.diff("b"),
            supervisor.merge("b", into="morning"),
            supervisor.clean(["a", "b"], merged=True),
        )


@pytest.mark.parametrize(
    "app",
    [
        lambda: trio.run(from_an_app, open_supervisor),
        lambda: asyncio.run(from_an_app(aio.open_supervisor)),
        from_plain_code,
    ],
    ids=["trio", "asyncio", "sync"],
)
def test_an_app_runs_jobs_in_worktrees_and_reads_merges_and_cleans_them(lab, app):
    diff, steps, cleaned = app()
    assert "+++ b/b" in diff and "+++ b/a" not in diff
    assert [(step.id, step.verdict) for step in steps] == [("a", "merged"), ("b", "merged")]
    assert lab.sh("git ls-tree --name-only morning").split() == ["a", "b", "f"]
    assert [each.kept_because for each in cleaned] == [None] * 4
    assert lab.sh("git for-each-ref --format='%(refname:short)'").split() == ["main", "morning"]
    assert not (lab.folder / "repo.worktrees").exists()


@pytest.mark.parametrize("given", [{"worktree": "yes"}, {"trial_of": 1}])
def test_a_wrong_setting_is_refused_at_once(given):
    with pytest.raises(InputError, match=next(iter(given))):
        Job("Go", **given)


async def test_a_job_with_no_result_has_no_diff_and_is_not_merged(lab):
    async with open_supervisor() as supervisor:
        await supervisor.run(Job("true", id="here", agent=SH))
        with pytest.raises(InputError, match="left no result"):
            await supervisor.diff("here")
        (step,) = await supervisor.merge("here", into="morning")
    assert step.verdict == "left_out" and "without a worktree" in step.reason


@pytest.mark.slow
def test_a_setup_that_fails_gives_an_outcome_and_the_job_can_be_resumed(lab):
    lab.configure(setup="echo no network; test -e $T/go")
    words = ["--json", *lab._config]
    assert lab.cli("run", "$ touch a", "--agent=sh", "--worktree", *words) == 1
    outcome = json.loads(lab.out)
    assert (outcome["cause"]["kind"], outcome["check_output"]) == ("launch", "no network")
    lab.sh("touch $T/go")
    assert lab.cli("resume", outcome["id"][:7], *words) == 0
    assert lab.cli("merge", outcome["id"], "--into=morning") == 0
    assert lab.sh("git ls-tree --name-only morning").split() == ["a", "f"]
    with pytest.raises(InputError, match="was not interrupted"):
        lab.cli("resume", outcome["id"])


def costly(id):
    return Job(
        "Go", id=id, agent=Scripted(spend(cost=1.0), call("make", 10), spend(cost=1.0), say("Done"))
    )


@pytest.mark.parametrize(("cap", "done"), [(3.5, 2), (4.0, 2), (6.0, 3)])
async def test_a_supervisors_caps_hold_for_all_its_jobs(cap, done, tmp_path, autojump_clock):
    store = tmp_path / "db"
    async with open_supervisor(store=store, caps=Caps(cost=cap), concurrency=1) as supervisor:
        runs = [supervisor.start(costly(id)) for id in "abc"]
    assert [run.outcome.status for run in runs] == ["succeeded"] * done + ["interrupted"] * (
        3 - done
    )
    if done < 3:
        assert (runs[2].outcome.cause.kind, runs[2].outcome.attempts) == ("cap", 0)
        async with open_supervisor(store=store) as supervisor:
            run = await supervisor.resume("c", agent=costly("c").agent)
        assert run.outcome.status == "succeeded"


async def test_they_halt_a_batch_too(autojump_clock):
    async with open_supervisor(caps=Caps(cost=2.0)) as supervisor:
        await supervisor.run(costly("single"))
        result = await run_batch(supervisor, [costly("a")], name="night")
    assert result.outcomes[0].status == "pending" and "cap on cost" in result.halted


async def test_a_batchs_job_that_goes_on_numbers_its_events_above_the_old(tmp_path, autojump_clock):
    numbers = []
    for seconds in (5, 99):
        async with open_supervisor(store=tmp_path / "db") as supervisor:
            with supervisor._services.bus.observe(lambda event: numbers.append(event.seq)):
                with trio.move_on_after(seconds):
                    await run_batch(supervisor, [costly("a")], name="night")
    assert numbers == sorted(set(numbers)) and numbers[-1] > 10**9


async def test_a_function_checks_a_worktree_and_what_it_writes_is_undone(lab, caplog):
    caplog.set_level("INFO")

    async def check(answer):
        folder = trio.Path((await run.checkpoint()).cwd)
        await (folder / "report").write_text("written by the check")
        return await (folder / "a").exists()

    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("echo 1 >a", id="a", agent=SH, worktree=True, check=check))
        result = (await run.wait()).result
        (step,) = await supervisor.merge("a", into="morning")
    assert (run.outcome.status, [file.path for file in result.files]) == ("succeeded", ["a"])
    assert not await trio.Path(result.path, "report").exists()
    assert step.verdict == "merged" and "not run on the merged files" in caplog.text
