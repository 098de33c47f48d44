"""What a job's result holds, and what later jobs and `diff` make of it."""

import pytest

from supervisor import InputError
from supervisor._core.result import Result
from supervisor._core.secrets import Secrets
from supervisor._work.diff import diff_of
from supervisor._work.protect import protected
from tests.work.support import files, statuses

slow = pytest.mark.slow
# This resolves the conflict in f, but only if the agent was told of it first.
RESOLVE = 'case $PROMPT in "Your first task"*\\"f\\"*) echo both >f;; esac'


def test_a_result_is_one_commit_of_all_the_work_and_its_branch_holds_that_in_both_places(lab):
    lab.commit("echo '*.log' >.gitignore && echo old >gone")
    work = (
        "echo 1 >done; git add done; git commit -qm done; echo 2 >staged; git add staged; "
        "echo 3 >>f; rm gone; printf '\\0' >binary; echo 4 >x.log"
    )
    outcome = lab.batch(a=work)["a"]
    result = outcome["result"]
    counts = {file["path"]: (file["added"], file["removed"]) for file in result["files"]}
    assert counts == {
        "binary": (None, None), "done": (1, 0), "f": (1, 0), "gone": (0, 1), "staged": (1, 0),
    }  # fmt: skip
    assert (result["changed"], result["added"], result["removed"]) == (5, 3, 1)
    assert lab.sh(f"git rev-parse {result['ref']}^@") == lab.sh("git rev-parse HEAD")
    for place in (lab.repo, lab.worktree("a")):
        assert lab.sh("git rev-parse supervisor/n/a", place) == result["commit"]
    assert lab.sh("git status -sb", lab.worktree("a")) == "## supervisor/n/a"
    assert lab.sh("git status -s") == ""

    lab.cli("diff", "a")
    (lab.folder / "patch").write_text(lab.out)
    lab.sh("git apply --index $T/patch")
    assert lab.sh("git write-tree") == lab.sh(f"git rev-parse {result['ref']}^{{tree}}")


@slow
def test_a_result_survives_what_an_agent_does_to_git(lab):
    nested = "git init -q in; echo 1 >in/x; git init -q in/deep; echo 2 >in/deep/y"
    outcomes = lab.batch(
        idle="true",
        failing="echo 1 >x; false",
        nested=nested,
        added="git init -q in; echo 1 >in/x; (cd in; git add x; git commit -qm x); git add -A",
        unlinked="rm .git; echo 1 >x",
        orphan="git checkout -q --orphan new; echo 1 >x",
        locked="echo 1 >x; cd $(git rev-parse --git-dir); echo junk >index; touch index.lock",
        assumed="git update-index --assume-unchanged f; echo 1 >f",
        skipped="git update-index --skip-worktree f; rm f",
        named="echo 1 >\"$(printf 'a\\377\\n*')\"",
    )
    assert {id: files(outcome) for id, outcome in outcomes.items()} == {
        "idle": [],
        "nested": ["in/deep/y", "in/x"],
        "added": ["in/x"],
        "assumed": ["f"],
        "skipped": ["f"],
        "named": ["a?\n*"],
        **dict.fromkeys(("failing", "unlinked", "orphan", "locked"), ["x"]),  # noqa: RUF024
    }


def test_a_conflict_between_earlier_jobs_is_the_agents_first_task(lab):
    outcomes = lab.batch(
        a="echo a >f",
        b="echo b >f; echo b >g",
        c=(f"cat g && {RESOLVE}", {"after": ["a", "b"]}),
    )
    assert outcomes["c"]["status"] == "succeeded"
    assert files(outcomes["c"]) == ["f"] and lab.show(outcomes["c"], "f") == "both"
    # The last result brings in the one that conflicts, with the resolution.
    assert lab.merge() == {"a": "merged", "b": "merged", "c": "merged"}
    assert "<<<" not in lab.sh("git log -p -m morning")


@slow
def test_a_conflict_that_is_not_resolved_fails_the_job(lab):
    two = {"after": ["a", "b"]}
    outcomes = lab.batch(
        a="echo a >f",
        b="echo b >f",
        c="echo c >f; echo c >g",
        d="rm f",
        three=(f"grep -q c f && grep -q b f && {RESOLVE}", {"after": ["a", "b", "c"]}),
        ignores=("git add f", two),
        aborts=("git reset -q --hard", two),
        unmarked=("true", {"after": ["a", "d"]}),
        settled=("git rm -q f", {"after": ["a", "d"]}),
    )
    causes = {id: each["cause"]["message"] for id, each in outcomes.items() if each["cause"]}
    assert causes.keys() == {"ignores", "aborts", "unmarked"}
    assert "conflict markers" in causes["ignores"] and "conflict markers" in causes["aborts"]
    assert "still in conflict" in causes["unmarked"]


@slow
def test_a_protected_file_fails_the_check_until_it_is_put_back(lab):
    lab.commit("mkdir tests && echo 'exit 1' >tests/t.sh")
    lab.configure(protect=["tests/*"])
    cheat = "git mv tests/t.sh t.sh; git commit -qm moved"
    line = f"case $PROMPT in *protected*tests/t[.]sh*) git revert HEAD;; *) {cheat};; esac"
    line = line.replace("*protected*", "*prot[e]cted*")
    outcomes = lab.batch(told=(line, {"attempts": 2}), cheats=cheat)
    assert statuses(outcomes) == {"told": "succeeded", "cheats": "failed"}
    assert outcomes["told"]["attempts"] == 2
    assert "tests/t.sh" in outcomes["cheats"]["cause"]["message"]


@pytest.mark.parametrize(
    ("glob", "covered"),
    [
        ("tests/*", ["tests/a.py", "tests/deep/conftest.py"]),
        ("./tests/", ["tests/a.py", "tests/deep/conftest.py"]),
        ("tests/**/*.py", ["tests/a.py", "tests/deep/conftest.py"]),
        ("conftest.py", ["conftest.py", "tests/deep/conftest.py"]),
        ("**/conftest.py", ["conftest.py", "tests/deep/conftest.py"]),
        ("/conftest.py", ["conftest.py"]),
        ("*.lock", ["uv.lock"]),
        ("test", []),
    ],
)
def test_what_a_glob_covers(glob, covered):
    paths = ["conftest.py", "tests/a.py", "tests/deep/conftest.py", "tests.py", "uv.lock"]
    old, new = dict.fromkeys(paths, True), dict.fromkeys(paths, False)
    assert protected(old, [glob], ()) == protected(new, [glob], ()) == covered
    assert protected(old, [f"existing:{glob}"], ()) == covered
    assert protected(new, [f"existing:{glob}"], ()) == []


@slow
def test_a_diff_is_bounded_and_masked(lab, monkeypatch):
    outcome = lab.batch(a="echo hunter2hunter2 >key; seq 9999 >long")["a"]
    monkeypatch.setenv("API_TOKEN", "hunter2hunter2")
    lab.cli("diff", "--batch=n")
    assert "+[secret]" in lab.out and "+9999" in lab.out
    with pytest.raises(InputError, match="shows a secret"):
        lab.cli("diff", "a")

    result = Result(**{**outcome["result"], "files": ()})
    secrets = Secrets({"API_TOKEN": "hunter2hunter2"})
    whole = diff_of(result, secrets)
    cut = diff_of(result, secrets, whole.text.index("[secret]") + 9)
    assert not whole.is_cut and cut.is_cut and cut.text.endswith("+")
    lab.sh("mv .git ../moved")
    with pytest.raises(InputError, match="cannot read refs/supervisor"):
        diff_of(result, secrets)


@slow
def test_whatever_a_check_writes_is_undone(lab):
    lab.configure(protect=["tests/*"])
    litter = "mkdir -p tests; echo $$ >tests/cache; echo $$ >log; echo tidy >f; rm -f own"
    second_try = (
        "test ! -e log && grep base f && if test -e own; then echo mine >notes; fi; touch own"
    )
    outcomes = lab.batch(
        a=(second_try, {"check": f"{litter}; test -s notes", "attempts": 2}),
        b=("true", {"check": "echo $$ >log"}),
    )
    assert set(statuses(outcomes).values()) == {"succeeded"}
    assert files(outcomes["a"]) == ["notes", "own"] and files(outcomes["b"]) == []
    lab.cli("clean")
    assert "Removed 2 of 2" in lab.out


@slow
def test_a_record_that_a_power_cut_has_emptied_loses_no_work(lab):
    lab.batch(a="echo 1 >a; false")
    (lab.repo / ".git/supervisor/n/a.json").write_text("")
    (lab.worktree("a") / "by-hand").write_text("2")
    assert statuses(lab.batch(a="true")) == {"a": "succeeded"}
    assert "by-hand" in lab.sh("git log --all --name-only")
