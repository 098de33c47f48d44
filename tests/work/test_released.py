"""The worktrees and results that each release made still resume, diff and merge.

Each release is taken from this repository's history, and really run.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.work.support import files, statuses
from tests.work.test_repositories import WAIT

pytestmark = pytest.mark.slow


@pytest.fixture(params=["bb47dec", "93e2617"])
def start_release(request, lab):
    source = lab.folder / "release"
    source.mkdir()
    git = ["git", f"--git-dir={Path(__file__).parents[2] / '.git'}", f"--work-tree={source}"]
    env = {**os.environ, "GIT_INDEX_FILE": str(lab.folder / "index")}
    restore = [*git, "restore", f"--source={request.param}", "--", "supervisor"]
    if subprocess.run(restore, cwd=source, env=env, check=False).returncode:
        pytest.skip("this needs the project's history")

    def start(*words):
        argv = [sys.executable, "-m", "supervisor", *words, *lab._store]
        env = {**os.environ, "PYTHONPATH": str(source)}
        lab.started.append(subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL))
        return lab.started[-1]

    return start


def test_a_night_that_a_release_began_is_finished_and_merged(lab, start_release):
    lab.write(
        done="echo >>$T/runs; echo 1 >done; git add done; git commit -qm done",
        cut=(f"echo 1 >>count; git add count; {WAIT}", {"after": ["done"], "check": "cat done"}),
        last=("cat count done >last", {"after": ["cut"]}),
    )
    release = start_release(*lab.batch_words("--worktrees"))
    lab.wait_for("waiting")
    release.terminate()
    release.wait()
    lab.sh("touch $T/go")
    assert (lab.worktree("cut") / ".git").is_file()

    assert lab.cli("diff", "done") == 0 and "+++ b/done" in lab.out
    outcomes = lab.batch()
    assert set(statuses(outcomes).values()) == {"succeeded"} and files(outcomes["last"]) == ["last"]
    assert (lab.folder / "runs").read_text() == "\n"
    assert (lab.worktree("cut") / ".git").is_dir()
    assert set(lab.merge().values()) == {"merged"}
    assert lab.sh("git show morning:last").split() == ["1", "1", "1"]
    lab.cli("clean")
    assert "Removed 3 of 3" in lab.out and len(lab.sh("git worktree list").splitlines()) == 1


RUN = "$ echo >>$T/runs"
TWINS = "".join(f"## {name}\n1. [ ] Test\n   {RUN}\n2. [ ] Fix {name}\n   {RUN}\n" for name in "ab")
TASKS = json.dumps({"tasks": [{"id": 1, "title": RUN, "details": "More", "status": "pending"}]})
TABLE = f"Summary,Issue key,Description,Blocked by\nOne,A-1,{RUN},\nTwo,A-2,{RUN},A-1\n"
BRACES = ["--prompt={prompt}\n${{ matrix.os }}", "--check=echo '{{.Dir}}'"]


@pytest.mark.parametrize("start_release", ["93e2617"], indirect=True)
@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("tasks.md", f"# Plan\n{TWINS}", []),
        ("tasks.json", TASKS, []),
        ("jira.csv", TABLE, ["--id={Issue key}"]),
        ("jobs.csv", f"id,prompt\na,{RUN}\n", BRACES),
    ],
    ids=["steps and twins", "details", "a summary and a link", "braces"],
)
def test_what_a_release_finished_is_kept_although_it_is_read_better(
    lab, start_release, name, text, flags
):
    (file := lab.folder / name).write_text(text)
    words = ["batch", str(file), "--name=n", "--agent=sh", "--worktrees", *lab._config, *flags]
    assert start_release(*words).wait() == 0
    runs = (lab.folder / "runs").read_text()
    for _ in range(2):
        assert lab.cli(*words) == 0 and (lab.folder / "runs").read_text() == runs
    assert "left_out" not in lab.merge().values() and len(lab.steps) == len(runs)
    file.write_text(text.replace(RUN, f"{RUN}; true"))
    assert lab.cli(*words) == 0 and (lab.folder / "runs").read_text() == runs * 2
