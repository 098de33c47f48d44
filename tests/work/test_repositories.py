"""Worktrees in repositories as people really have them, and after a stop at any step."""

import shutil
import signal

import pytest

from tests.work.support import files, statuses

slow = pytest.mark.slow
WAIT = "test -e $T/go || { touch $T/waiting; sleep 60; }"


def add_hook(lab, name, body):
    hook = lab.repo / ".git/hooks" / name
    hook.write_text(f"#!/bin/sh\n{body}\n")
    hook.chmod(0o755)


def add_submodule(lab):
    lab.make_repository("lib")
    lab.commit("git submodule -q add ../lib lib")


@slow
def test_the_users_hooks_settings_and_branches_fail_no_job(lab):
    lab.sh("git branch supervisor; git config merge.ff only; git config commit.gpgSign true")
    lab.sh("git config merge.verifySignatures true; git config user.useConfigOnly true")
    lab.sh("git config pull.twohead ours; git config --global --remove-section user")
    add_hook(lab, "post-checkout", "pwd >where; exit 1")
    for name in ("pre-merge-commit", "prepare-commit-msg", "reference-transaction"):
        add_hook(lab, name, "exit 1")
    last = ('cat a b && test "$(cat where)" = "$PWD"', {"after": ["a", "b"]})
    outcomes = lab.batch(a="echo 1 >a", b="echo 2 >b", c=last)
    assert set(statuses(outcomes).values()) == {"succeeded"}
    assert "the post-checkout hook exited with 1" in lab.err
    assert lab.merge() == {"a": "merged", "b": "merged", "c": "unchanged"}
    assert lab.sh("git ls-tree --name-only morning").split() == ["a", "b", "f"]


def test_what_setup_writes_is_no_part_of_a_result(lab):
    lab.sh("echo local >.env")
    lab.configure(setup='cp "$SUPERVISOR_CHECKOUT/.env" . && ln -s "$PWD/f" link && echo 1 >lock')
    outcomes = lab.batch(a="cat .env link && echo 2 >lock", b=("cat link", {"after": ["a"]}))
    assert set(statuses(outcomes).values()) == {"succeeded"}
    assert files(outcomes["a"]) == ["lock"] and files(outcomes["b"]) == []


@slow
def test_a_setup_that_fails_starts_no_agent_and_runs_again_later(lab):
    lab.configure(setup="mkdir made && echo no network && test -e $T/go")
    outcome = lab.batch(a="touch $T/ran")["a"]
    assert outcome["cause"]["kind"] == "launch" and outcome["check_output"] == "no network"
    assert not (lab.folder / "ran").exists()
    lab.sh("touch $T/go")
    assert statuses(lab.batch()) == {"a": "succeeded"}


@slow
def test_a_setup_that_a_conflict_breaks_runs_once_that_is_resolved(lab):
    lab.configure(setup="! grep '<<<' f && cp f built")
    last = ("echo both >f", {"after": ["a", "b"], "check": "grep both built"})
    outcome = lab.batch(a="echo a >f", b="echo b >f", c=last)["c"]
    assert outcome["status"] == "succeeded" and files(outcome) == ["f"]


@slow
@pytest.mark.parametrize("user_has_it", [True, False])
def test_work_in_a_submodule_reaches_later_jobs_and_outlives_its_worktree(lab, user_has_it):
    add_submodule(lab)
    if user_has_it:
        shutil.rmtree(lab.folder / "lib")  # No network is needed.
    else:
        lab.sh("git submodule -q deinit lib")
    outcomes = lab.batch(
        a=("cat lib/f && echo new >lib/g", {"check": "cat lib/g"}),
        b=("cat lib/g", {"after": ["a"]}),
    )
    assert set(statuses(outcomes).values()) == {"succeeded"}
    assert files(outcomes["a"]) == ["lib"] and files(outcomes["b"]) == []
    lab.cli("clean")
    assert not lab.worktree("a").exists()
    assert lab.merge() == {"a": "merged", "b": "unchanged"}
    assert lab.sh("git status -s") == ""
    if user_has_it:
        assert lab.sh("git switch -q morning && git submodule -q update && cat lib/g") == "new"


@slow
def test_a_config_that_the_agent_wrote_runs_no_command_of_ours(lab):
    """It could otherwise have a command run outside its sandbox."""
    add_submodule(lab)
    configure = (
        "git config filter.x.clean 'touch $T/obeyed; cat'; echo '* filter=x' >.gitattributes; "
        "echo new >>f"
    )
    outcome = lab.batch(a=f"(cd lib; {configure}); git init -q in; (cd in; {configure})")["a"]
    assert files(outcome) == ["in/.gitattributes", "in/f", "lib"]
    assert not (lab.folder / "obeyed").exists()


def test_a_job_that_starts_again_gets_a_clean_tree_and_keeps_its_old_work(lab):
    line = "test ! -e old && echo 1 >old && git add old && git commit -qm old && cat today"
    first = lab.batch(a=line)["a"]
    lab.commit("echo 1 >today")
    lab.sh("echo 1 >by-hand", lab.worktree("a"))
    second = lab.batch("--rerun-failed")["a"]
    assert (first["status"], second["status"]) == ("failed", "succeeded")
    assert second["result"]["base"] == lab.sh("git rev-parse HEAD") and files(second) == ["old"]
    assert lab.sh(f"git rev-parse {first['result']['ref']}") == first["result"]["commit"]
    assert lab.sh("git log --format=%s --glob=refs/supervisor -- by-hand") == "Keep the work of n/a"


@slow
@pytest.mark.parametrize("step", ["checkout", "merge", "setup", "agent", "result"])
def test_a_batch_that_is_killed_at_any_step_goes_on(lab, step):
    lab.commit("echo '*.bin filter=slow' >.gitattributes && echo 0 >checkout.bin")
    wait = f"case $PWD in */b) {WAIT};; esac"
    lab.sh(f"git config filter.slow.smudge 'if test %f = {step}.bin; then {wait}; fi; cat'")
    lab.sh(f"git config filter.slow.clean 'if test %f = result.bin; then {wait}; fi; cat'")
    if step != "result":
        lab.sh("git config --unset filter.slow.clean")
    lab.configure(setup=f"mkdir once; if test {step} = setup; then {wait}; fi")
    second = f"cat a merge.bin && echo 1 >result.bin; if test {step} = agent; then {wait}; fi"
    lab.write(a="echo 1 >a; echo 1 >merge.bin", b=(second, {"after": ["a"]}))
    process = lab.start(lab.batch_words("--worktrees"))
    lab.wait_for("waiting")
    process.kill()
    process.wait()
    lab.sh("touch $T/go")
    outcomes = lab.batch()
    assert outcomes["b"]["status"] == "succeeded" and files(outcomes["b"]) == ["result.bin"]


@slow
def test_what_a_power_cut_leaves_in_git_is_cleared(lab):
    lab.batch(a="false")
    lab.sh("touch -t 202001010000 .git/refs/heads/supervisor/n/b.lock")
    assert lab.batch(a="false", b="true")["b"]["status"] == "succeeded"


@slow
def test_a_stopped_job_keeps_its_worktree_or_gets_it_back_from_its_result(lab):
    lab.write(a=f"echo 1 >>count; {WAIT}")
    process = lab.start(lab.batch_words("--worktrees"))
    lab.wait_for("waiting")
    lab.cli("clean")
    assert "its job is running" in lab.out
    process.send_signal(signal.SIGTERM)
    process.wait()
    lab.cli("clean")
    assert "its job has not finished" in lab.out
    shutil.rmtree(lab.worktree("a"))
    lab.sh("touch $T/go")
    assert lab.batch()["a"]["result"]["added"] == 2


@slow
def test_a_job_can_be_cancelled_during_its_setup(lab):
    lab.configure(setup=WAIT)
    lab.write(a="true")
    process = lab.start(lab.batch_words("--worktrees"))
    lab.wait_for("waiting")
    lab.cli("cancel", "a")
    assert process.wait(30) == 1
    assert statuses(lab.batch()) == {"a": "cancelled"}


@slow
def test_a_worktree_from_a_release_without_results_is_kept_and_a_strangers_folder_is_left(lab):
    lab.sh(f"git worktree add -q -b supervisor/n/a {lab.worktree('a')}")
    lab.sh("echo 1 >old; mkdir ../b; touch ../b/mine", lab.worktree("a"))
    outcomes = lab.batch(a="test ! -e old", b="true")
    assert outcomes["a"]["status"] == "succeeded" and "in the way" in str(outcomes["b"]["cause"])
    assert lab.sh("git log --format=%s --glob=refs/supervisor -- old") == "Keep the work of n/a"
    assert (lab.worktree("b") / "mine").exists()


def test_clean_removes_only_what_is_in_a_result(lab):
    outcomes = lab.batch(a="echo 1 >a; mkdir -p ro/in; chmod 555 ro", b="echo 1 >b")
    lab.sh("echo by-hand >b", lab.worktree("b"))
    lab.cli("clean", "--dry-run")
    assert lab.worktree("a").exists() and "Would remove 1 of 2" in lab.out
    lab.cli("clean", "--batch=n")
    assert not lab.worktree("a").exists() and "has changed since" in lab.out
    lab.sh("git gc -q --prune=now")
    assert lab.show(outcomes["a"], "a") == "1"


@slow
def test_a_sparse_checkout_loses_no_file(lab):
    lab.commit("mkdir in out && touch in/x out/x")
    lab.sh("git sparse-checkout set in && echo changed >f")
    assert files(lab.batch(a="mkdir -p out; echo 1 >out/new")["a"]) == ["out/new"]
    assert "without the uncommitted changes" in lab.err


def test_work_on_another_branch_or_in_the_stash_keeps_its_worktree(lab):
    commit = "git switch -qc feature; echo 1 >a; git add a; git commit -qm a"
    outcomes = lab.batch(
        aside=f"{commit}; git switch -", stays=commit, stash="echo 2 >f; git stash"
    )
    assert '"feature"' in outcomes["aside"]["result"]["remarks"][0]
    lab.cli("clean")
    assert [id for id in outcomes if lab.worktree(id).exists()] == [
        id for id in outcomes if id != "stays"
    ]


def test_a_linked_worktree_that_the_agent_makes_is_not_its_work(lab):
    outcome = lab.batch(a="git worktree add -q inner; git add -A; echo 1 >a")["a"]
    assert files(outcome) == ["a"]


@slow
def test_what_is_undone_after_a_kill_in_the_check_is_copied_first(lab):
    lab.write(a=("echo 1 >a", {"check": WAIT}))
    process = lab.start(lab.batch_words("--worktrees"))
    lab.wait_for("waiting")
    process.kill()
    process.wait()
    lab.sh("echo by-hand >mine; touch $T/go", lab.worktree("a"))
    assert files(lab.batch()["a"]) == ["a"]
    (copy,) = lab.worktree(".a").glob("undone-*/mine")
    assert copy.read_text() == "by-hand\n" and str(copy.parent) in lab.err
