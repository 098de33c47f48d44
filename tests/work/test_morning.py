"""What a merge costs, what it refuses, and what `clean` leaves."""

import os
import shutil
import subprocess
import sys

import pytest

from supervisor import InputError
from supervisor._work.message import subject_of
from tests.store.test_real_disks import shell  # noqa: F401
from tests.work.support import files, statuses

slow = pytest.mark.slow


def count(lab, name):
    return len((lab.folder / name).read_text())


@slow
@pytest.mark.parametrize(
    ("bad", "most_trials"), [((), 1), ((0,), 7), ((19,), 7), ((3, 4, 20), 22), (range(32), 44)]
)
def test_results_are_checked_in_groups(lab, bad, most_trials):
    lab.configure(setup="echo >>$T/setups")
    lab.batch(**{f"j{n}": f"touch {'bad' if n in bad else 'good'}-{n}" for n in range(32)})
    lab.sh(": >$T/setups")
    verdicts = lab.merge("--check=echo >>$T/checks; ! ls bad-*")
    assert [id for id, verdict in verdicts.items() if verdict != "merged"] == [f"j{n}" for n in bad]
    # Each trial has one setup, and its check is run again if it fails.
    assert count(lab, "setups") <= most_trials
    assert count(lab, "checks") <= 2 * most_trials - (len(bad) < 32)
    assert lab.sh("git rev-list --count main..morning") == str(32 - len(bad))


@slow
def test_a_result_may_undo_what_an_earlier_check_wants_only_if_it_was_built_on_that(lab):
    lab.batch(
        a=("touch old", {"check": "test -e old -a ! -e stray"}),
        stray="touch stray",
        renames=("mv old new", {"after": ["a"]}),
    )
    assert lab.merge() == {"a": "merged", "stray": "left_out", "renames": "merged"}
    assert "check of a" in lab.steps["stray"]["reason"]


@slow
def test_what_conflicted_only_with_a_result_that_is_left_out_is_merged(lab):
    lab.batch(bad="echo bad >f; touch bad", good="echo good >f")
    assert lab.merge("--check=test ! -e bad") == {"bad": "left_out", "good": "merged"}


@slow
def test_after_a_squash_nothing_is_merged_twice_and_the_next_job_has_no_false_conflict(lab):
    lab.batch(a="echo a >f")
    lab.merge()
    lab.sh("git merge -q --squash morning && git commit -q --no-edit && git branch -qD morning")
    lab.commit("echo later >f")
    outcomes = lab.batch(a="echo a >f", b=("grep later f && touch b", {"after": ["a"]}))
    assert files(outcomes["b"]) == ["b"]
    assert lab.merge() == {"a": "already_merged", "b": "merged"}
    assert lab.sh("git diff --name-only main morning") == "b"


@slow
def test_a_job_after_a_kept_one_lacks_what_the_user_has_since_taken_out(lab):
    lab.commit("echo KEY >keys && echo code >g")
    lab.batch(a="touch a")
    lab.sh("git rm -q keys && git commit -q --amend --no-edit")
    outcomes = lab.batch(a="touch a", b=("cat a && test ! -e keys && touch b", {"after": ["a"]}))
    assert statuses(outcomes)["b"] == "succeeded"
    lab.merge()
    assert lab.sh("git ls-tree --name-only morning").split() == ["a", "b", "f", "g"]


@slow
def test_a_base_is_where_the_jobs_and_a_new_branch_start(lab):
    lab.sh("git branch stable")
    lab.commit("touch experiment")
    assert statuses(lab.batch("--base=stable", a="test ! -e experiment && touch a")) == {
        "a": "succeeded"
    }
    lab.merge()
    assert lab.sh("git ls-tree --name-only morning").split() == ["a", "f"]
    assert lab.sh("git for-each-ref refs/supervisor/starts") == ""
    with pytest.raises(InputError, match="the base nowhere is no commit"):
        lab.batch("--base=nowhere", b="true")


@slow
def test_a_merge_says_how_its_branch_stands_and_takes_nothing_outdated(lab):
    lab.batch(a="touch a", b="touch b")
    lab.merge("--only=a")
    lab.commit("touch later")
    lab.batch("--only=a", a="touch a", b="touch another")
    assert lab.merge() == {"a": "already_merged", "b": "left_out"}
    assert "its prompt has changed" in lab.steps["b"]["reason"]
    assert "1 commit that HEAD lacks, with 1 result, and is 1 commit behind" in lab.err


def test_a_merge_fails_if_no_job_has_succeeded(lab):
    lab.batch(a="false")
    assert lab.cli(*lab.merge_words()) == 1 and "No job has succeeded" in lab.err


@slow
def test_a_persons_commits_in_either_place_are_part_of_the_result(lab):
    lab.batch(a="touch a")
    lab.sh("touch there && git add . && git commit -qm there && echo 1 >a", lab.worktree("a"))
    lab.sh("git switch -q supervisor/n/a && touch here && git add . && git commit -qm here")
    lab.sh("git switch -q main")
    assert lab.merge() == {"a": "merged"} and 'so are not merged: "a"' in lab.err
    assert lab.sh("git ls-tree --name-only morning").split() == ["a", "f", "here", "there"]
    assert lab.merge() == {"a": "already_merged"}


@slow
def test_results_outlive_a_renamed_checkout(lab, monkeypatch):
    lab.batch(a=("echo >>$T/runs; touch a", {"check": "cat a"}))
    monkeypatch.chdir(lab.repo.rename(lab.folder / "renamed"))
    lab.repo = lab.folder / "renamed"
    assert lab.cli("diff", "a") == 0 and "diff --git a/a" in lab.out
    assert statuses(lab.batch()) == {"a": "succeeded"} and count(lab, "runs") == 1
    assert lab.merge() == {"a": "merged"}
    lab.cli("clean")
    assert "Removed 1 of 1" in lab.out


@slow
def test_clean_keeps_what_was_left_out_or_is_the_only_copy_and_stays_in_its_repository(lab):
    lab.commit("echo lib/ >.gitignore && touch main.js")
    lab.make_repository("second")
    lab.batch(
        good="echo good >f; mkdir -p lib/x; touch lib/x/built.o",
        conflicts="echo other >f",
        hidden="mkdir lib; touch lib/api.js",
        elsewhere=("touch e", {"cwd": "../second"}),
    )
    assert "hidden succeeded, but its result lacks what git ignores: lib/" in lab.err
    lab.merge()
    lab.cli("clean", "--merged")
    assert "Removed 1 of 3 worktrees, and the refs of 1 job" in lab.out
    assert "left out" in lab.out and '"lib/"' in lab.out
    assert lab.sh("git branch --list 'supervisor/*'").split() == [
        "supervisor/n/conflicts",
        "supervisor/n/hidden",
    ]
    lab.sh("git reflog expire --expire=now --all && git gc -q --prune=now")
    assert lab.merge()["good"] == "already_merged"
    lab.batch()
    assert "4 of 4 jobs are kept" in lab.err
    lab.cli("clean", "--all", "--force")
    assert "Removed 3 of 3" in lab.out


@slow
def test_clean_works_on_a_full_disk(shell):  # noqa: F811
    shell(
        r"""
        git init -q disk/repo; cd disk/repo
        git -c user.name=t -c user.email=t@example.invalid commit -qm base --allow-empty
        printf 'id,prompt\na,echo work >a\n' >../../jobs.csv
        supervisor batch ../../jobs.csv --agent sh --config ../../config.toml --store ../s.db \
            --worktrees
        cat /dev/zero >../ballast || true
        supervisor clean --store ../s.db
        test ! -e ../repo.worktrees
        """
    )


@slow
def test_a_batch_inside_a_submodule_leaves_the_outer_checkout_clean(lab):
    lab.make_repository("lib")
    lab.commit("git submodule -q add ../lib lib")
    assert statuses(lab.batch(a=("touch a", {"cwd": "lib"}))) == {"a": "succeeded"}
    assert lab.merge() == {"a": "merged"} and lab.sh("git status -s --ignored") == ""


@slow
def test_what_git_cannot_read_is_named_and_costs_no_other_work(lab):
    unshare = shutil.which("unshare", path=os.defpath)
    # Root can read anything, except in a user namespace that does not map it.
    as_user = [unshare, "--user"] if os.getuid() == 0 else []
    if as_user and (not unshare or subprocess.run([*as_user, "true"], check=False).returncode):
        pytest.skip("this needs a user other than root")
    lab.commit("mkdir old && touch old/x")
    lab.write(a="touch a secret; mkdir dark; touch dark/x; echo 1 >f; chmod 0 secret dark f old")
    argv = [
        *as_user,
        sys.executable,
        "-m",
        "supervisor",
        *lab.batch_words("--worktrees"),
        *lab._store,
    ]
    lab.out = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    result = lab._by_id()["a"]["result"]
    assert [file["path"] for file in result["files"]] == ["a"]
    assert {path.split("/")[0] for path in result["unreadable"]} == {"secret", "dark", "f", "old"}


@pytest.mark.parametrize(
    ("prompt", "subject"),
    [
        ("fix the login bug. It began on Monday.", "Fix the login bug"),
        ("## Add **retries** to `client.get`\n\nDetails follow.", "Add retries to `client.get`"),
        ("Fix this issue:\n\nCrash on empty input", "Fix this issue: Crash on empty input"),
        ("Upgrade to v1.2. Then test", "Upgrade to v1.2. Then test"),
        ("word " * 30, "Word" + " word" * 13 + "..."),
        ("x" * 200, "the-id"),
    ],
)
def test_a_subject_is_the_tasks_first_sentence(prompt, subject):
    assert subject_of("the-id", prompt) == subject
