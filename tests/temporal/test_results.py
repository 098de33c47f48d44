"""Worktrees, results, merging and fallback, on workers that share the submitter's repository."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.temporal.rig import AGENT, suspended, until
from tests.work import one_job


def git(rig, *arguments):
    identity = "-c", "user.name=t", "-c", "user.email=t@example.invalid"
    return subprocess.check_output(["git", *identity, *arguments], cwd=rig.folder / "work").decode()


@pytest.fixture(autouse=True)
def repository(rig):
    git(rig, "init", "-q")
    git(rig, "commit", "-qm", "base", "--allow-empty")


def broken_agent(name):
    command = json.dumps([sys.executable, "-IS", str(AGENT)])
    return (
        f"[agents.broken]\nkind = 'native'\ncommand = {command}\nfallback = ['words']\n"
        f"env = {{ WORKER = '{name}', BROKEN = '1' }}\n"
    )


def test_results_reach_later_jobs_and_are_merged(rig):
    rig.worker("a", config=broken_agent("a"))
    rig.worker("b", config=broken_agent("b"))
    jobs = {
        "first": {"prompt": "write-one", "check": "test -e $RIG/set-up"},
        "second": {"prompt": "write-two", "after": ["first"], "check": "test -e one"},
        "falls-back": {"prompt": "write-three", "agent": "broken", "attempts": 1},
        "cheats": {"prompt": "write-guarded", "attempts": 1},
    }
    config = f'[batch]\nsetup = "touch {rig.folder}/set-up"\nprotect = ["guarded"]'
    outcomes = rig.submit(jobs, "--worktrees", "--name=night", config=config).outcomes(1)
    assert [outcomes[id]["status"] for id in jobs] == ["succeeded"] * 3 + ["failed"]
    assert "protected files were changed" in outcomes["cheats"]["cause"]["message"]
    assert outcomes["falls-back"]["agent"] == "words"
    assert "+++ b/two" in rig.look("diff", "second")

    rig.start("merge", "--batch=night", "--into=morning").wait()
    assert git(rig, "ls-tree", "--name-only", "morning").split() == ["one", "three", "two"]
    assert git(rig, "status", "--porcelain", "--ignored") == ""


def test_a_trial_does_not_fall_back(rig):
    rig.worker("a", config=broken_agent("a"))
    batch = rig.submit({"job": {"prompt": "write-one", "attempts": 1}}, "--agent=broken")
    outcomes = batch.outcomes(1)
    assert [outcomes[f"job@{name}"]["status"] for name in ("words", "broken")] == [
        "succeeded",
        "failed",
    ]
    assert "MEAN TIME" in batch.stderr


def test_a_suspended_workers_worktree_is_taken_over(rig):
    first = rig.worker("a")
    batch = rig.submit({"job": "write-one wait write-two"}, "--worktrees")
    until(lambda: rig.log("call") and rig.heartbeat("job")["calls"])
    rig.worker("b")
    with suspended(first):
        until(lambda: not rig.processes("a"))
        rig.release("wait")
        ref = batch.outcomes(0)["job"]["result"]["ref"]
    until(lambda: "interrupted" in first.stderr)
    assert git(rig, "show", f"{ref}:one", f"{ref}:two").split() == ["a", "b"]


def test_a_job_that_had_fallen_back_is_carried_on_by_the_same_agent(rig):
    first = rig.worker("a", config=broken_agent("a"))
    batch = rig.submit({"job": {"prompt": "one wait", "agent": "broken", "attempts": 1}})
    until(lambda: ("a", "wait") in rig.log("call"))
    first.process.terminate()
    first.wait()
    rig.release("wait")
    rig.worker("b", config=broken_agent("b"))
    assert batch.outcomes(0)["job"]["agent"] == "words"
    assert ["BROKEN" in env for _, env in rig.log("env")] == [True, False, False]


def test_a_worker_with_another_repository_refuses_a_job_that_needs_a_result(rig):
    rig.worker("a")
    jobs = {"first": "write-one"}
    rig.submit(jobs, "--worktrees").outcomes(0)
    shutil.rmtree(rig.folder / "work" / ".git" / "refs" / "supervisor")
    shutil.rmtree(rig.folder / "work.worktrees")
    shutil.rmtree(rig.folder / "work" / ".git" / "refs" / "heads" / "supervisor")
    git(rig, "reflog", "expire", "--expire=now", "--all")
    git(rig, "gc", "-q", "--prune=now")
    jobs["second"] = {"prompt": "write-two", "after": ["first"]}
    outcome = rig.submit(jobs, "--worktrees").outcomes(1)["second"]
    assert "does not share this repository" in outcome["cause"]["message"]


def test_a_long_setup_keeps_its_job_and_can_be_cancelled(rig):
    rig.worker("a")
    config = f'[batch]\nsetup = "echo x >> {rig.folder}/set-up; sleep 600"'
    batch = rig.submit({"job": "never"}, "--worktrees", config=config)
    until((rig.folder / "set-up").exists)

    def beat():
        return rig.exists("job").raw_description.pending_activities[0].last_heartbeat_time.seconds

    first = beat()
    until(lambda: beat() > first + 2)
    assert rig.start("cancel", "job").wait() == 0
    assert batch.outcomes(1)["job"]["status"] == "cancelled"
    assert not [process for process in rig.processes() if process.name() == "sleep"]


@pytest.mark.parametrize("phase", one_job.PHASES)
def test_a_worker_that_is_killed_in_any_phase_changes_neither_outcome_nor_result(rig, phase):
    folder = rig.folder
    git(rig, "config", "user.name", "t")
    git(rig, "config", "user.email", "t@example.invalid")
    one_job.prepare(
        folder, lambda line: subprocess.check_call(line, shell=True, cwd=folder / "work")
    )
    (folder / "phase").write_text(phase)
    setup, protect, check = one_job.settings(folder)
    agent = f"[agents.a]\nkind = 'native'\ncommand = {json.dumps(one_job.agent_command(folder))}"
    rules = f"[batch]\nsetup = {json.dumps(setup)}\nprotect = {json.dumps(protect)}"
    job = {"prompt": one_job.PROMPT, "agent": "a", "check": check, "attempts": 4}
    batch = rig.submit({"j": job}, "--worktrees", config=rules)
    if phase == "queued":  # No worker has it, so only its submitter can be killed.
        until(lambda: "no worker serves" in batch.stderr)
        batch.process.kill()
        batch.wait()
        batch = rig.submit({"j": job}, "--worktrees", config=rules)
    else:
        worker = rig.worker("a", config=agent)
        until((folder / "held").exists)
        if phase in ("saving", "checking"):  # The next worker knows only what a heartbeat held.
            until(lambda: json.loads(rig.look("show", "j", "--json"))["phase"] == phase)
        worker.process.kill()
    (folder / "phase").unlink()
    rig.worker("b", config=agent)
    one_job.check_outcome(folder, batch.outcomes(0)["j"])
