"""One job, by every way in that can have a worktree, killed in each phase and carried on.

tests/temporal does the same for a worker.
"""

import os
import signal
import subprocess
import sys

import pytest

from supervisor._cli.report import outcome_data
from supervisor._store import history, job_rows
from tests.batch.support import until
from tests.work import one_job

pytestmark = pytest.mark.slow


def latest_row(lab):
    with history.open_history(str(lab.folder / "s.db")) as db:
        return next(job_rows.select_jobs(db), None)


@pytest.mark.parametrize("phase", one_job.PHASES)
@pytest.mark.parametrize("way", one_job.WAYS)
def test_a_kill_in_any_phase_changes_neither_outcome_nor_result(lab, way, phase):
    def start(way):
        argv = [sys.executable, one_job.__file__, way, str(lab.folder)]
        lab.started.append(subprocess.Popen(argv, stdin=subprocess.DEVNULL))
        return lab.started[-1]

    one_job.prepare(lab.folder, lab.sh)
    if way == "fix":
        assert start("seed").wait(60) == 0
    (lab.folder / "phase").write_text(phase)
    first = start(way)
    lab.wait_for("held")
    row = until(lambda: (row := latest_row(lab)) and row.state and row.phase == phase and row)
    owner = row.owner[0]  # This is the program or, for MCP, the server that it has started.
    os.kill(owner, signal.SIGKILL)
    first.kill()
    first.wait()
    killed = until(lambda: (row := latest_row(lab)).state is None and row)
    is_pending = way == "batch" and phase in ("queued", "preparing")
    assert (killed.phase, killed.standing) == (phase, "pending" if is_pending else "interrupted")

    (lab.folder / "phase").unlink()
    assert start(way).wait(60) == 0
    done = latest_row(lab)
    assert done.key == killed.key and done.outcome.attempts == 2
    one_job.check_outcome(lab.folder, outcome_data(done))
    assert lab.sh(f"git show {done.outcome.result.branch}:made") == "made"
