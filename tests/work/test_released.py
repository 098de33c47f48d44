"""The worktrees and results that each release made still resume, diff and merge.

Each release is taken from this repository's history, and really run.
"""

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
