"""What macOS hides from psutil, simulated here."""

import os

import psutil
import pytest
import trio

from supervisor._core.diagnosis.diagnoser import Diagnoser
from supervisor._os import child as child_module
from supervisor._os import kin, tree
from tests.processes.support import is_alive, running, shell, until

HEAVY = "sh -c 'i=0; while [ $i -lt 40000 ]; do i=$((i+1)); done'"


@pytest.mark.slow
@pytest.mark.parametrize(("step", "is_busy"), [(HEAVY, True), ("sleep 0.2", False)])
async def test_a_build_is_busy_although_its_children_leave_no_time(step, is_busy, monkeypatch):
    def cpu_times(process, real=psutil.Process.cpu_times):
        return real(process)._replace(children_user=0.0, children_system=0.0)

    # psutil's own cache hangs from the method.
    cpu_times.cache_activate = cpu_times.cache_deactivate = lambda process: None
    monkeypatch.setattr(psutil.Process, "cpu_times", cpu_times)
    diagnoser = Diagnoser(ceiling=3600)
    findings = []
    async with running(child := shell(f"while :; do {step}; done")):
        # The looks pass for a minute apart, so that no one child makes up a share of a core.
        for look in range(1, 100 if is_busy else 6):
            await trio.sleep(0.23)
            taken = tree.snapshot_of(await child.processes())
            findings.append(diagnoser.diagnose(taken, 60 * look).finding)
            if "working" in findings[1:]:
                break
    assert ("working" in findings[1:]) == is_busy


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "setsid sh -c '{}; sleep 1.5'",  # It is orphaned at once, in a session that we have seen.
        "sh -c 'setsid {}; sleep 1.5'",  # It has a session of its own, and we have seen it.
    ],
)
async def test_a_detached_shell_is_ended_although_it_shows_no_mark(script, tmp_path, monkeypatch):
    monkeypatch.setattr(child_module, "USE_SUBREAPER", False)
    monkeypatch.setattr(psutil.Process, "environ", lambda process: {})
    monkeypatch.setattr(kin, "POLL_SECONDS", 0.1)
    (tmp_path / "daemon").write_text("echo $$ >next; mv next pid; while :; do sleep 1; done")
    start = "(sh daemon &)" if script.startswith("setsid") else "sh daemon & :"
    bystander = await trio.lowlevel.open_process(["sleep", "60"], start_new_session=True)
    daemon = None
    try:
        async with running(shell(f"{script.format(start)}; touch over; sleep 60", tmp_path)):
            await until((tmp_path / "over").exists)
            daemon = psutil.Process(int((tmp_path / "pid").read_text()))
            assert daemon.ppid() != os.getpid()
        assert not is_alive(daemon) and bystander.poll() is None
    finally:
        if daemon and is_alive(daemon):
            daemon.kill()
        bystander.kill()
        await bystander.wait()
