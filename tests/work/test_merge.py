"""The merge queue."""

import pytest

from supervisor import InputError
from tests.work.support import statuses
from tests.work.test_repositories import WAIT

slow = pytest.mark.slow
# The agent does the first thing for its job, and the second when its work comes back.
WHEN_FIXING = 'case $PROMPT in *"done e"arlier*) {1};; *) {0};; esac'


def test_what_conflicts_or_fails_is_left_out_and_the_checkout_is_untouched(lab):
    lab.batch(
        late=("echo 1 >late", {"after": ["first"]}),
        first="echo first >f",
        conflicts="echo other >f",
        breaks=("echo 1 >breaks", {"check": "touch litter; ! ls late"}),
        failed="echo 1 >failed; false",
    )
    lab.sh("echo mine >f; git add f")
    verdicts = lab.merge()
    assert verdicts == {
        "first": "merged", "late": "merged", "conflicts": "left_out", "breaks": "left_out",
        "failed": "skipped",
    }  # fmt: skip
    assert '"f"' in lab.steps["conflicts"]["reason"] and lab.steps["breaks"]["output"] == "late"
    subjects = lab.sh("git log --first-parent --format=%s morning").splitlines()
    assert subjects == ["Echo 1 >late", "Echo first >f", "base"]
    assert lab.sh("git status -sb") == "## main\nM  f"
    assert not (lab.folder / "repo.worktrees/merge.queue").exists()


@slow
def test_the_whole_is_checked_after_setup_and_dependents_follow_what_is_left_out(lab):
    lab.commit("mkdir sub && touch sub/here")
    lab.configure(setup="ln -s f link")
    lab.batch(
        good=("echo 1 >good", {"cwd": "sub", "check": "cat here good && touch litter"}),
        bad="echo 1 >bad",
        next=("echo 1 >next", {"after": ["bad"]}),
    )
    check = "--check=cat link && ! ls bad"
    assert lab.merge(check) == {"good": "merged", "bad": "left_out", "next": "left_out"}
    assert "comes after bad" in lab.steps["next"]["reason"]
    assert lab.merge("--only=next") == {"bad": "merged", "next": "merged"}
    tip = lab.sh("git rev-parse morning")
    assert set(lab.merge(check).values()) == {"already_merged"}
    assert lab.sh("git rev-parse morning") == tip


@slow
def test_a_fix_gets_the_conflict_or_the_output(lab):
    lab.configure(protect=["guarded"])
    lab.batch(
        a="echo a >f; echo 1 >clash",
        b=WHEN_FIXING.format("echo b >f", "grep -q '<<<' f && echo both >f"),
        c=(WHEN_FIXING.format("touch c", "mv clash moved"), {"check": "! ls -i clash"}),
        resets=(
            WHEN_FIXING.format("touch r", "rm r"),
            {"check": "! ls clash r"},
        ),
        gives_up=WHEN_FIXING.format("echo d >f", "true"),
        cheats=WHEN_FIXING.format("echo e >f", "echo e >f; touch guarded"),
    )
    verdicts = lab.merge("--fix")
    assert verdicts == {
        "a": "merged", "b": "fixed", "c": "fixed", "gives_up": "left_out", "cheats": "left_out",
        "resets": "left_out",
    }  # fmt: skip
    assert lab.sh("git show morning:f morning:moved").split() == ["both", "1"]
    assert "Your first task is to resolve" in lab.prompts and ' clash"' in lab.prompts
    assert "conflict markers" in lab.steps["gives_up"]["reason"]
    assert "threw its work away" in lab.steps["resets"]["reason"]
    assert "guarded" in lab.steps["cheats"]["reason"]


@slow
@pytest.mark.parametrize("step", ["fix", "last check"])
def test_a_merge_that_is_killed_goes_on(lab, step):
    fixing = "echo 1 >>$T/fixes; echo 1 >>count; echo both >f"
    check = f"case $PWD in *merge.queue*) {WAIT};; esac"
    if step == "fix":
        fixing = f"{fixing}; {WAIT}"
        check = "true"
    lab.batch(a="echo a >f", b=(WHEN_FIXING.format("echo b >f", fixing), {"check": check}))
    process = lab.start(lab.merge_words("--fix"))
    lab.wait_for("waiting")
    with pytest.raises(InputError, match="running already"):
        lab.merge()
    process.kill()
    process.wait()
    lab.sh("touch $T/go")
    assert lab.merge("--fix") == {"a": "already_merged", "b": "fixed"}
    # A fix that was cut off keeps its files, and one that had succeeded is not run again.
    runs = ["1"] * (2 if step == "fix" else 1)
    assert lab.sh("git show morning:count").split() == lab.sh("cat $T/fixes").split() == runs


@slow
def test_one_copy_of_a_job_is_merged(lab):
    lab.batch("--agent=other", a="basename $PWD >a", b=("cp a b", {"after": ["a"]}))
    assert lab.merge() == {
        "a@sh": "merged", "a@other": "passed_over", "b@sh": "merged", "b@other": "passed_over",
    }  # fmt: skip


@slow
def test_each_repository_gets_the_branch(lab):
    lab.make_repository("second")
    outcomes = lab.batch(a="touch a", b=("touch b", {"cwd": "../second", "after": ["a"]}))
    assert set(statuses(outcomes).values()) == {"succeeded"}
    assert lab.merge() == {"a": "merged", "b": "merged"}
    assert lab.sh("git -C ../second ls-tree --name-only morning").split() == ["b", "f"]


@slow
def test_a_branch_that_cannot_be_moved_safely_is_refused(lab):
    lab.batch(
        a=(
            "touch a",
            {"check": "cd $T/repo; git branch -f morning $(git commit-tree -m x @^{tree})"},
        )
    )
    for into, message in (
        ("main", "is checked out in"),
        ("a..b", "does not allow"),
        ("supervisor", "cannot make the branch"),
    ):
        with pytest.raises(InputError, match=message):
            lab.merge(f"--into={into}")
    lab.sh("git branch -f morning main")
    with pytest.raises(InputError, match="cannot move morning"):
        lab.merge()
    assert lab.sh("git log --format=%s morning") == "x"


@slow
def test_what_a_check_does_to_a_protected_file_is_undone(lab):
    lab.configure(protect=["f"])
    lab.batch(a=("echo 'echo gutted >f' >run", {"check": "sh run"}))
    assert lab.merge() == {"a": "merged"} and lab.sh("git show morning:f") == "base"
    lab.configure(protect=["run"])
    assert lab.merge("--into=other") == {"a": "left_out"}
    assert "protected" in lab.steps["a"]["reason"]


@pytest.mark.slow
def test_an_id_that_is_spelt_like_a_secret_stays_whole_and_the_secret_does_not(lab, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    failing = ("true", {"check": "echo login:$DB_PASSWORD; false"})
    lab.batch(**{"up-postgres": "echo 1 >a", "down-postgres": failing})
    assert "failed down-postgres: the check exited with 1: login:[secret]" in lab.err
    assert "in refs/supervisor/results/n/up-postgres/" in lab.err
    assert "login:postgres" not in lab.err and "up-[secret] " not in lab.err
    lab.merge()
    assert "up-[secret]" not in lab.err
    assert "Supervisor-Task: up-postgres " in lab.sh("git log -1 --format=%b morning")


@pytest.mark.slow
def test_a_result_that_was_built_on_an_earlier_run_is_left_out(lab):
    later = {"b": ("touch b", {"after": "a"}), "c": ("touch c", {"after": "b"})}
    lab.batch(a="touch old", **later)
    lab.batch("--only=a", a="touch new", **later)
    assert lab.merge() == {"a": "merged", "b": "left_out", "c": "left_out"}
    assert "an earlier run of a" in lab.steps["b"]["reason"]
    assert lab.sh("git ls-tree --name-only morning").split() == ["f", "new"]


@pytest.mark.slow
def test_a_jobs_own_secret_stays_out_of_the_report_and_a_merge_asks_for_it(lab, monkeypatch):
    fields = {"env": {"DEPLOY_KEY": "a-long-secret"}, "scrub_env": True}
    lab.batch(
        a=("echo $DEPLOY_KEY >a", {**fields, "check": 'test "$(cat a)" = "$DEPLOY_KEY"'}),
        b=("printf 'harm%s' less >b", fields),
    )
    lab.cli("report", "--html")
    assert "a-long-secret" not in lab.out and "+harmless" in lab.out
    assert lab.merge()["a"] == "left_out" and "set DEPLOY_KEY" in lab.err
    monkeypatch.setenv("DEPLOY_KEY", "a-long-secret")
    assert lab.merge()["a"] == "merged"


@pytest.mark.slow
def test_a_success_that_has_left_the_file_is_mentioned(lab):
    lab.batch(a="touch a")
    lab.batch(b="touch b")
    assert lab.merge() == {"b": "merged"}
    assert 'did not have them: "a"' in lab.err


def test_a_second_merge_holds_the_branch_to_the_checks_of_the_first(lab):
    lab.batch(one=("echo 1 >one", {"check": "test ! -e two"}), two="echo 2 >two")
    assert lab.merge() == {"one": "merged", "two": "left_out"}
    assert lab.merge() == {"one": "already_merged", "two": "left_out"}

    # Once the branch itself has outgrown that check, it says nothing of a new result.
    lab.sh(
        "git switch -q morning; echo 2 >two; git add two; git commit -qm two; git switch -q main"
    )
    lab.batch(one=("echo 1 >one", {"check": "test ! -e two"}), three="echo 3 >three")
    assert lab.merge() == {"one": "already_merged", "three": "merged"}


def test_a_task_that_ran_again_is_not_merged_on_top_of_its_earlier_run(lab):
    lab.batch(a="echo 1 >wrong")
    lab.merge()
    lab.batch(a="echo 1 >right")
    assert lab.merge() == {"a": "left_out"} and lab.merge("--into=fresh") == {"a": "merged"}


def test_an_empty_folder_from_setup_outlasts_each_check(lab):
    lab.configure(setup="mkdir -p reports")
    lab.batch(**{id: (f"echo 1 >{id}", {"check": f"touch reports/{id}.xml"}) for id in "ab"})
    assert lab.merge() == {"a": "merged", "b": "merged"}
