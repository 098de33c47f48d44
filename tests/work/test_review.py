"""The morning: accept, reject, revise, open, pull requests, and the night after."""

import json
import signal
import subprocess
import sys

import pytest

from supervisor import InputError
from supervisor._runtime.review.description import inert
from tests.work import github
from tests.work.support import statuses
from tests.work.test_repositories import WAIT

slow = pytest.mark.slow


@pytest.fixture
def hub(lab):
    """A remote, and a `gh` that answers for it."""
    hub = github.GitHub(lab.folder)
    gh = lab.folder / "bin/gh"
    gh.write_text(f'#!/bin/sh\nexec {sys.executable} -I {github.__file__} {lab.folder} "$@"\n')
    gh.chmod(0o755)
    lab.sh(f"git clone -q --bare . {hub.bare}; git remote add origin {github.URL}")
    lab.sh(f"git config --global url.{hub.bare}.insteadOf {github.URL}; git fetch -q")
    return hub


def acting_on_feedback(lab):
    config = lab.folder / "config.toml"
    config.write_text(config.read_text().replace("head -n 1", "tail -n 1"))


def revise(lab, job, feedback):
    return lab.cli("revise", job, feedback, f"--config={lab.folder}/config.toml")


def pr(lab, *words):
    lab.code = lab.cli(
        "pr", *(words or ["--batch=n"]), "--json", f"--config={lab.folder}/config.toml"
    )
    lab.steps = {step["id"]: step for step in map(json.loads, lab.out.splitlines())}
    return {id: step["verdict"] for id, step in lab.steps.items()}


def fates(lab):
    lab.cli("report", "n", "--json")
    return {row["id"]: row.get("fate") for row in map(json.loads, lab.out.splitlines())}


def runs(lab):
    return sorted((lab.folder / "runs").read_text().split())


def test_a_revision_is_checked_again_and_outdates_what_was_built_on_it(lab):
    acting_on_feedback(lab)
    first = ("echo draft >a", {"check": "! grep bad a"})
    lab.batch(first=first, next=("cp a b", {"after": ["first"]}), other="echo 1 >c")
    assert lab.merge("--only=first") == {"first": "merged"}

    assert revise(lab, "fi", "$ echo bad >>a") == 1
    assert revise(lab, "fi", "Not that.\n$ echo final >a") == 0
    assert lab.prompts.endswith("\n\n$ echo bad >>a\n\nNot that.\n$ echo final >a\n")
    assert fates(lab) == {"first": None, "next": "outdated", "other": None}
    assert lab.merge() == {"first": "merged", "next": "left_out", "other": "merged"}

    assert set(statuses(lab.batch()).values()) == {"succeeded"}
    assert lab.merge()["next"] == "merged"
    assert lab.sh("git show morning:a morning:b").split() == ["final", "final"]


@slow
def test_a_revision_that_is_killed_goes_on_with_its_feedback(lab):
    acting_on_feedback(lab)
    lab.batch(a="echo draft >a")
    words = ["revise", "a", f"$ {WAIT}; echo better >>a", f"--config={lab.folder}/config.toml"]
    process = lab.start(words)
    lab.wait_for("waiting")
    with pytest.raises(InputError, match="is being revised"):
        lab.batch()
    process.send_signal(signal.SIGKILL)
    process.wait()
    (lab.folder / "go").touch()
    assert lab.show(lab.batch()["a"], "a") == "draft\nbetter"


def test_a_rejection_lasts_until_it_is_taken_back(lab):
    lab.batch(a="echo a | tee a >>$T/runs", b="echo b | tee b >>$T/runs")
    lab.cli("reject", "b")
    assert lab.merge() == {"a": "merged", "b": "skipped"}
    assert fates(lab) == {"a": "merged", "b": "rejected"}
    for more in ("--rerun-failed", "--name=tomorrow"):
        assert lab.cli(*lab.batch_words("--worktrees", more)) == 0
    assert runs(lab) == ["a", "a", "b"]

    lab.cli("accept", "b")
    assert lab.merge()["b"] == "merged"


def test_a_failed_job_cannot_be_accepted(lab):
    lab.batch(a="false")
    with pytest.raises(InputError, match="is not held"):
        lab.cli("accept", "a")


def test_a_task_that_was_squashed_into_the_base_is_done_under_any_name(lab):
    jobs = {"a": "echo a | tee a >>$T/runs", "b": ("cat a >b; echo b >>$T/runs", {"after": ["a"]})}
    lab.batch("--only=a", **jobs)
    lab.merge("--only=a")
    lab.sh("git merge -q --squash morning; git commit -q --no-edit; git branch -qD morning")
    assert set(statuses(lab.batch("--name=next")).values()) == {"succeeded"}
    assert runs(lab) == ["a", "b"]
    assert lab.merge("--batch=next") == {"a": "already_merged", "b": "merged"}

    lab.batch("--name=changed", a="echo again >>$T/runs")
    assert "again" in runs(lab)


def test_a_night_is_paged_under_its_tasks_with_renames_as_renames(lab):
    lab.batch(moves="git mv f g; echo '+++ I moved it'", fails="false")
    lab.sh("echo 1 >mine", lab.worktree("moves"))
    lab.cli("diff", "--batch=n")
    moves, fails = lab.out.split("=== ")[1:]
    assert "  | $ git mv f g" in moves and "  | +++ I moved it" in moves
    assert "rename from f\nrename to g" in moves and 'not committed: "mine"' in moves
    assert fails.startswith("fails: failed")


def test_open_gives_a_shell_in_the_worktree_of_an_agent_with_no_program(lab, monkeypatch):
    lab.batch(a="true")
    monkeypatch.setenv("SHELL", "/bin/sh")
    argv = [sys.executable, "-m", "supervisor", "open", "a", f"--store={lab.folder}/s.db"]
    done = subprocess.run(argv, input="pwd", capture_output=True, text=True)
    assert done.stdout.strip() == str(lab.worktree("a"))


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("Fixes #12, closes: o/r#3", "Fixes issue #12, closes issue: o/r#3"),
        (
            "resolve https://github.com/o/r/issues/4",
            "resolve issue https://github.com/o/r/issues/4",
        ),
        ("cc @team _@bob_ [skip ci]", "cc @\u200bteam _@\u200bbob_ [\u200bskip ci]"),
        ("Supervisor-Task: x", "Supervisor-\u200bTask: x"),
        ("Fix the a@b.c test of #12", "Fix the a@b.c test of #12"),
    ],
)
def test_quoted_text_mentions_and_closes_nothing(text, safe):
    assert inert(text) == safe


@slow
def test_pull_requests_are_stacked_updated_and_never_doubled(lab, hub):
    acting_on_feedback(lab)
    lab.batch(
        a=("echo 1 >a; echo '``` Fixes #9 @all'", {"check": "echo all passed"}),
        b=("cp a b", {"after": ["a"]}),
        held="echo 1 >c; echo BLOCKED: no key",
    )
    assert pr(lab) == {"a": "opened", "b": "opened", "held": "skipped"} and lab.code == 0
    one, two = hub.pulls
    assert (one["base"]["ref"], two["base"]["ref"]) == ("main", one["head"]["ref"])
    assert "````text\n``` Fixes issue #9 @\u200ball\n````" in one["body"]
    assert "all passed" in one["body"]
    assert lab.sh(f"git rev-list --count main..{two['head']['ref']}", hub.bare) == "2"
    assert pr(lab) == {"a": "up_to_date", "b": "up_to_date", "held": "skipped"}
    assert fates(lab) == {"held": "held", "a": "in a pull request", "b": "in a pull request"}

    revise(lab, "b", "$ echo 2 >b; echo It is two now")
    assert pr(lab, "b") == {"a": "up_to_date", "b": "updated"}
    branch = two["head"]["ref"]
    assert lab.sh(f"git show {branch}:b", hub.bare) == "2" and "two now" in hub.pulls[1]["body"]

    theirs = lab.sh(f"git commit-tree -p {branch} -m theirs {branch}^{{tree}}", hub.bare)
    lab.sh(f"git update-ref refs/heads/{branch} {theirs}", hub.bare)
    assert pr(lab, "b")["b"] == "up_to_date"
    revise(lab, "b", "$ echo 3 >b")
    assert pr(lab, "b")["b"] == "left_out" and lab.code == 1
    assert lab.sh(f"git rev-parse {branch}", hub.bare) == theirs and len(hub.pulls) == 2
    lab.sh(f"git fetch -q; git merge -q -s ours origin/{branch}", lab.worktree("b"))
    hub.change(2, body=f"Mine.\n{hub.pulls[1]['body']}")
    assert [pr(lab, "b")["b"] for _ in range(2)] == ["updated", "up_to_date"]
    assert lab.sh(f"git show {branch}:b; git rev-parse {branch}^", hub.bare).split() == [
        "3",
        theirs,
    ]
    assert hub.pulls[1]["body"].startswith("Mine.\n")


@slow
def test_a_revision_reaches_the_requests_above_it_and_follows_one_that_is_merged(lab, hub):
    acting_on_feedback(lab)
    lab.batch(a="echo 1 >a", b=("cp a b", {"after": ["a"]}))
    pr(lab)
    revise(lab, "a", "$ echo 2 >a")
    assert lab.batch()["b"]["attempts"] == 1 and pr(lab) == {"a": "updated", "b": "updated"}
    one, two = (pull["head"]["ref"] for pull in hub.pulls)
    assert lab.sh(f"git show {two}:b", hub.bare) == "2"

    lab.sh(f"git update-ref refs/heads/main {one}", hub.bare)
    hub.change(1, state="closed", merged_at="2030-01-01T00:00:00Z")
    assert pr(lab, "a") == {"a": "already_merged"}
    revise(lab, "a", "$ echo 3 >a")
    assert pr(lab, "a") == {"a": "opened"}
    assert lab.sh(f"git show {one}:a; git rev-list --count main..{one}", hub.bare) == "3\n1"


def test_a_branch_that_was_left_with_no_request_gets_one_the_next_night(lab, hub):
    lab.batch(a="echo a | tee a >>$T/runs")
    pr(lab)
    hub.file.unlink()
    lab.batch("--name=next")
    assert pr(lab, "--batch=next") == {"a": "opened"} and runs(lab) == ["a"]


def test_commits_that_the_user_has_not_pushed_are_not_pushed_for_them(lab, hub):
    lab.commit("echo private >p")
    lab.batch(a="echo 1 >a")
    assert pr(lab) == {"a": "left_out"} and "origin/main lacks" in lab.steps["a"]["reason"]
    lab.sh("git push -q origin main")
    assert pr(lab) == {"a": "opened"}


@slow
def test_a_fresh_clone_repeats_no_task_whose_request_is_open_or_was_closed(lab, hub, monkeypatch):
    jobs = {id: f"echo {id} | tee {id} >>$T/runs" for id in ("open", "closed")}
    lab.batch(**jobs)
    pr(lab)
    hub.change(2, state="closed")
    assert pr(lab) == {"open": "up_to_date", "closed": "closed"}

    lab.sh(f"git clone -q {github.URL} ../clone")
    monkeypatch.chdir(lab.folder / "clone")
    lab.batch("--name=next", **jobs, later=("cp open later", {"after": ["open"]}))
    assert runs(lab) == ["closed", "open"]
    assert pr(lab, "--batch=next", "--only=later") == {"open": "up_to_date", "later": "opened"}
    assert hub.pulls[-1]["base"]["ref"] == hub.pulls[0]["head"]["ref"]
