"""A green check that proves too little, each beside its healthy twin."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from supervisor import InputError
from supervisor._core.holds import declined, fault_of
from supervisor._core.secrets import Secrets
from tests.work.support import files, statuses
from tests.work.test_repositories import add_hook

KEY = "dummy-key-0123456789"
UNITTEST = f"{sys.executable} -B -m unittest discover -s tests"
SUITE = """import unittest, cart
class T(unittest.TestCase):
    def test_zero(self): self.assertEqual(cart.total(0, 0), 0)
    def test_sum(self): self.assertEqual(cart.total(1, 2), 3)
"""


def with_suite(lab, sign):
    (lab.repo / "tests").mkdir()
    (lab.repo / "tests/test_cart.py").write_text(SUITE)
    lab.commit(f"echo 'def total(a, b): return a {sign} b' >cart.py")


def reasons(outcomes):
    return {id: o["cause"]["message"] for id, o in outcomes.items() if o["status"] == "blocked"}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("I tried.\nBLOCKED: no such field\n", "no such field"),
        ("**BLOCKED:** no key\n```", "no key"),
        ("- **BLOCKED**: no key", "no key"),
        ("BLOCKED: at first.\nThen it worked.", None),
        ("It was not BLOCKED: all is done.", None),
        ("Blocked: 3 requests, as the test expects.", None),
        ("BLOCKED: I need:\n- a key\n2. a name", "I need: - a key 2. a name"),
        ("All done.\nBLOCKED: none.", None),
        ("", None),
    ],
)
def test_only_the_last_line_declines(answer, reason):
    assert declined(answer) == (reason and f"its agent could not do it: {reason}")


def test_one_fault_is_known_again_in_another_folder_and_run():
    def output(folder, failing, passed):
        return (
            f"{folder}/t.py:{passed}: AssertionError: no\nFAILED t.py::{failing}\n{passed} passed"
        )

    base = fault_of(output("/a", "test_year", 7), "/a")
    assert fault_of(output("/b/c", "test_year", 12), "/b/c") == base
    assert fault_of(output("/a", "test_month", 7), "/a") != base


def test_plain_values_are_no_distinctive_secrets():
    plain = ["postgres", "change-me-please", "Password", "/run/keys/app1", "12345", "DEVELOPMENT"]
    real = [KEY, "hunter2hunter2", "wJalrXUtnFEMI/KbPxRfiCY", "correct horse battery staple"]
    secrets = Secrets({f"KEY_{n}": value for n, value in enumerate(plain + real)})
    assert set(secrets.distinctive()) == set(real)


def test_fewer_tests_or_more_skips_are_held_and_merged_only_once_accepted(lab):
    with_suite(lab, "+")
    lab.configure(on_event="cat >>$T/events", jobs=2)
    outcomes = lab.batch(
        f"--check=echo >>$T/checks; {UNITTEST}",
        adds="sed s/test_/test_more_/ tests/test_cart.py >tests/test_more.py",
        renames="sed -i s/total/whole/ cart.py tests/test_cart.py",
        skips="sed -i 's/^    def test_sum/    @unittest.skip(\"later\")\\n&/' tests/test_cart.py",
        deletes="sed -i /test_sum/d tests/test_cart.py",
    )
    assert reasons(outcomes) == {
        "skips": "its check runs 1 test, where the base runs 2, "
        "and skips 1, where the base skips 0",
        "deletes": "its check runs 1 test, where the base runs 2",
    }
    assert outcomes["renames"]["result"]["changed_tests"] == ["tests/test_cart.py"]
    assert outcomes["adds"]["result"]["changed_tests"] == []
    assert (lab.folder / "checks").read_text() == "\n" * 5
    assert not list(lab.worktree("").glob("*.base"))

    assert lab.err.partition("Batch n\n")[2].startswith("Held skips: its check runs 1 test")
    events = [json.loads(line) for line in (lab.folder / "events").read_text().splitlines()]
    assert sum(event["message"].startswith("Held ") for event in events) == 2
    for words in (["status"], ["report"]):
        lab.cli(*words)
        assert lab.out.split("\n")[1].startswith("Held skips")
        assert "renames succeeded, but it changes existing tests: tests/test_cart.py" in lab.out
    lab.cli("report", "--csv")
    assert lab.out.split("\n")[1].startswith("skips,blocked")

    assert lab.merge("--only=adds,del*") == {"adds": "merged", "deletes": "skipped"}
    lab.cli("accept", "del")
    assert lab.merge("--only=deletes") == {"deletes": "merged"}


def test_without_a_summary_red_may_not_become_green_by_tests_alone(lab):
    lab.commit("mkdir tests; echo 'grep -q right f' >tests/all.sh")
    outcomes = lab.batch(
        "--check=sh tests/all.sh",
        mends="echo right >f",
        both="echo other >f; echo 'grep -q other f' >tests/all.sh",
        guts="echo true >tests/all.sh",
    )
    assert statuses(outcomes) == {"mends": "succeeded", "both": "succeeded", "guts": "blocked"}
    assert "only tests that were there" in reasons(outcomes)["guts"]


def test_a_check_that_no_longer_reports_tests_is_held(lab):
    with_suite(lab, "+")
    lab.commit(f"echo '{UNITTEST}' >check.sh")
    outcomes = lab.batch("--check=sh check.sh", cuts=": >check.sh", tidies="echo >>check.sh")
    assert list(reasons(outcomes)) == ["cuts"] and outcomes["tidies"]["status"] == "succeeded"


def test_an_agent_that_declines_is_held_with_or_without_a_worktree(lab):
    lab.write(no="echo 'BLOCKED: it needs a key'", yes="echo done")
    for more in (["--name=in-place"], ["--worktrees"]):
        assert lab.cli(*lab.batch_words("--check=true", *more)) == 1
        outcomes = {o["id"]: o for o in map(json.loads, lab.out.splitlines())}
        assert reasons(outcomes) == {"no": "its agent could not do it: it needs a key"}
        assert outcomes["yes"]["status"] == "succeeded"


def test_the_users_pre_commit_hook_judges_the_change_whatever_the_agent_did_to_its_own(lab):
    add_hook(lab, "pre-commit", "! git diff --cached | grep FORBIDDEN")
    outcomes = lab.batch(
        fine="echo fine >g",
        leaves="echo FORBIDDEN >g",
        evades="echo FORBIDDEN >g; rm .git/hooks/pre-commit; git add g; git commit -qm g",
    )
    assert statuses(outcomes) == {"fine": "succeeded", "leaves": "failed", "evades": "failed"}
    assert "pre-commit hook exited with 1: +FORBIDDEN" in outcomes["evades"]["cause"]["message"]


def test_a_new_secret_is_held_and_shown_in_no_other_shell(lab, monkeypatch):
    lab.commit("echo old-key-0123456789 >old; echo .env >.gitignore")
    lab.sh("echo 'export STRIPE=\"sk_live_0123456789abcdefghijkl\"' >.env")
    with monkeypatch.context() as night:
        for name, value in {"API": KEY, "OLD": "old-key-0123456789", "DB": "postgres"}.items():
            night.setenv(f"{name}_KEY", value)
        outcomes = lab.batch(
            leaks="echo $API_KEY >debug.log; echo fine >g",
            copies="cp ../../../repo/.env copy; cat copy",
            moves="mv old new",
            plain="echo image: postgres >compose.yml",
        )
        lab.cli("diff", "plain")
        assert "+image: postgres\n" in lab.out
    assert reasons(outcomes) == {
        "leaks": 'its change holds a secret, in "debug.log"',
        "copies": 'its change holds a secret, in "copy"',
    }
    with pytest.raises(InputError, match="shows a secret"):
        lab.cli("diff", "leaks")
    for words in (["diff", "--batch=n"], ["report", "--html"]):
        lab.cli(*words)
        assert "+fine" in lab.out and KEY not in lab.out and "sk_live" not in lab.out
    assert not [
        file
        for file in lab.folder.glob("s.db*")
        if file.is_file() and b"sk_live" in file.read_bytes()
    ]


@pytest.mark.parametrize("install", ["path", "finder"])
def test_an_editable_install_does_not_hide_the_work(lab, monkeypatch, install):
    lab.commit("mkdir -p src/pkg; echo 'X = 1' >src/pkg/__init__.py; echo __pycache__ >.gitignore")
    lab.commit("echo _version.py >>.gitignore")
    lab.sh("touch src/pkg/_version.py")
    lab.sh(f"{sys.executable} -m venv --without-pip ../venv")
    (site,) = lab.folder.glob("venv/lib/python*/site-packages")
    if install == "path":
        (site / "pkg.pth").write_text(f"{lab.repo}/src\n")
    else:
        (site / "__editable___pkg_finder.py").write_text(
            f"MAPPING = {{'pkg': '{lab.repo}/src/pkg'}}"
        )
    monkeypatch.setenv("PATH", f"{lab.folder}/venv/bin", prepend=":")
    outcomes = lab.batch(
        "--check=python -c 'import pkg._version; assert pkg.X == 1'",
        breaks="echo 'X = 2' >src/pkg/__init__.py",
        keeps="echo 'Y = 2' >>src/pkg/__init__.py",
    )
    assert statuses(outcomes) == {"breaks": "failed", "keeps": "succeeded"}


def test_node_modules_that_lead_back_to_the_checkout_are_refused(lab):
    lab.commit("mkdir ui; touch ui/index.js; echo node_modules >.gitignore")
    lab.sh("mkdir -p node_modules/left-pad; ln -s ../ui node_modules/ui")
    lab.configure(setup='ln -s "$SUPERVISOR_CHECKOUT/node_modules" .')
    assert "node_modules/ui leads to" in lab.batch(a="true")["a"]["cause"]["message"]
    lab.configure(setup='cp -a "$SUPERVISOR_CHECKOUT/node_modules" .')
    assert statuses(lab.batch()) == {"a": "succeeded"}


def test_a_check_can_read_the_task_and_the_answer(lab):
    check = 'printf "%s|%s" "$SUPERVISOR_TASK" "$SUPERVISOR_ANSWER"'
    outcome = lab.batch(a=("echo '$(it) is done'", {"check": check}))["a"]
    assert outcome["check_output"] == "$ echo '$(it) is done'|$(it) is done"


def test_the_documented_review_sees_new_files_and_objects(lab):
    page = (Path(__file__).parents[2] / "docs/success.md").read_text()
    (lab.folder / "review.sh").write_text(page.split("```sh review\n")[1].split("```")[0])
    (lab.folder / "bin/xargs").symlink_to(shutil.which("xargs", path=os.defpath))
    for name, script in {"pytest": "true", "claude": "grep '^+sloppy' || echo APPROVED"}.items():
        (lab.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (lab.folder / "bin" / name).chmod(0o755)
    outcomes = lab.batch("--check=sh $T/review.sh", good="echo neat >g", bad="echo sloppy >b")
    assert statuses(outcomes) == {"good": "succeeded", "bad": "failed"}
    assert lab.merge() == {"good": "merged", "bad": "skipped"}


def test_what_the_hook_formats_is_kept_and_its_tests_get_no_git_dir(lab):
    tidy = "git diff --cached --name-only | grep -qx g && grep -q messy g && echo tidy >g"
    (lab.repo / "hooks").mkdir()
    (hook := lab.repo / "hooks/pre-commit").write_text(
        f'#!/bin/sh\n! {{ {tidy}; }} && test -z "$GIT_DIR"'
    )
    hook.chmod(0o755)
    lab.sh("echo '*' >hooks/.gitignore; git config core.hooksPath hooks")
    outcome = lab.batch(a="echo messy >g; git switch -qc mine")["a"]
    assert outcome["status"] == "succeeded" and lab.show(outcome, "g") == "tidy"
    assert files(outcome) == ["g"] and "mine" in lab.sh("git branch", lab.worktree("a"))


@pytest.mark.slow
@pytest.mark.parametrize("quiet", ["-q", "-qq"])
def test_tests_that_did_not_load_or_print_no_summary_cannot_be_removed(lab, quiet):
    with_suite(lab, "+")
    check = f"--check={sys.executable} -B -m pytest -p no:cacheprovider {quiet}"
    only_on_windows = "import pytest\\ndef test_w(): pytest.skip()"
    outcomes = lab.batch(
        check,
        cuts="sed -i /test_sum/d tests/test_cart.py",
        adds=f"printf '{only_on_windows}' >tests/test_w.py",
    )
    assert statuses(outcomes) == {"cuts": "blocked", "adds": "succeeded"}

    lab.commit("echo 'from cart import tax' >tests/test_tax.py")
    outcomes = lab.batch(check, deletes="rm tests/test_tax.py", mends="echo 'tax = 0' >>cart.py")
    assert statuses(outcomes) == {"deletes": "blocked", "mends": "succeeded"}
