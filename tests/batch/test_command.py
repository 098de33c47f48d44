"""`supervisor batch` as a process, with real children."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.batch.support import SUPERVISOR, until

WAITS = "touch started; until test -e go; do sleep 0.05; done; echo done"


def test_outcomes_are_json_lines_and_a_repeat_prints_those_it_kept(project):
    project.write(a="echo a >> log", b="echo b >> log; exit 3", c=("true", {"after": ["b"]}))
    for _ in range(2):
        code, statuses, err = project.finish(project.start())
        assert (code, statuses) == (1, {"a": "succeeded", "b": "failed", "c": "skipped"})
        assert "failed b: the agent exited with code 3" in err
    assert sorted((project.folder / "log").read_text().split()) == ["a", "b"]
    project.finish(project.start("--rerun-failed"))
    assert sorted((project.folder / "log").read_text().split()) == ["a", "b", "b"]


def test_text_that_the_locale_cannot_hold_stops_nothing(project, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    project.write(zoë="echo ë")
    flags = ["jobs.jsonl", "--agent", "sh", "--config", "config.toml", "--store", "s.db"]
    out = subprocess.check_output([*SUPERVISOR, "batch", *flags], cwd=project.folder, text=True)
    assert "succeeded   zo?" in out


def test_a_stop_names_its_command_and_the_summary_its_job(project):
    example = json.dumps(
        [sys.executable, str(Path(__file__).parents[2] / "examples/native_agent.py")]
    )
    project.configure(f'[agents.n]\nkind = "native"\ncommand = {example}\n[tools.sh]\nceiling = 1')
    project.write(a=("tail -f /dev/null\nnot a command\n$ echo done", {"agent": "n"}))
    code, _, err = project.finish(project.start())
    assert code == 0 and "a: sh: tail -f /dev/null after 1." in err
    assert "`supervisor show JOB` explains: a\n" in err


def test_a_bad_file_starts_nothing(project):
    project.write(a="touch ran", b=("true", {"after": ["nobody"]}))
    code, statuses, err = project.finish(project.start())
    assert (code, statuses) == (2, {})
    assert err == "supervisor: jobs.jsonl: line 2: job b is after an unknown job, nobody\n"
    assert sorted(file.name for file in project.folder.iterdir()) == ["config.toml", "jobs.jsonl"]


def test_a_failed_check_goes_back_to_the_agent_and_spends_an_attempt(project, look):
    check = "test $(wc -l < log) = 2 || { echo one line is too few; exit 1; }"
    project.write(
        mended=("echo x >> log", {"check": check, "attempts": 2}),
        never=("true", {"check": "sleep 600", "limits": {"check": 0.2}}),
    )
    assert project.finish(project.start())[1] == {"mended": "succeeded", "never": "failed"}
    assert "attempt 2 of 2: the check exited with 1: one line is too few" in look("show", "mended")
    assert "the check did not finish in 0.2 s" in look("show", "never")
    assert project.processes() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_in_order_and_the_same_command_goes_on(project, number):
    project.write(a="echo a >> log", b=WAITS, c="true")
    process = project.start("--jobs=1")
    project.wait_for("started")
    process.send_signal(number)
    stopped = {"a": "succeeded", "b": "interrupted", "c": "pending"}
    assert project.finish(process)[:2] == (128 + number, stopped)
    assert project.processes() == []
    (project.folder / "go").touch()
    assert project.finish(project.start())[:2] == (0, dict.fromkeys("abc", "succeeded"))
    assert (project.folder / "log").read_text() == "a\n"


def test_a_second_signal_stops_it_at_once_and_leaves_no_process(project):
    project.write(a=f"trap 'touch told' TERM; {WAITS}")
    process = project.start()
    project.wait_for("started")
    process.send_signal(signal.SIGINT)
    project.wait_for("told")
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 128 + signal.SIGTERM
    until(lambda: not project.processes())


def test_another_terminal_sees_it_cancels_jobs_and_cannot_run_a_copy(project, look):
    project.write(running=WAITS, queued="touch ran", last="true")
    process = project.start("--jobs=1")
    project.wait_for("started")
    until(lambda: json.loads(look("status", "--json"))["jobs"]["running"] == "working")
    assert f"running in process {process.pid}" in look("status")

    code, _, err = project.finish(project.start())
    assert code == 2 and "is running already" in err

    assert look("cancel", "queued") == "cancelled queued\n"
    assert look("cancel", "running") == "cancelled running\n"
    ended = {"running": "cancelled", "queued": "cancelled", "last": "succeeded"}
    assert project.finish(process)[:2] == (1, ended)
    assert not (project.folder / "ran").exists() and project.processes() == []


def test_notify_gets_the_summary_and_its_failure_changes_nothing(project):
    project.configure('notify = "cat > summary; echo no mail server >&2; exit 7"')
    project.write(a="true")
    code, _, err = project.finish(project.start())
    assert code == 0 and "the notify command exited with 7: no mail server" in err
    assert "1 job: 1 succeeded" in (project.folder / "summary").read_text()


@pytest.mark.slow
def test_fifty_kills_lose_no_outcome_rerun_no_finished_job_and_leave_no_process(project, look):
    chance, log = random.Random(50), project.folder / "log"
    ids = [f"j{number}" for number in range(600)]
    project.write(
        **{id: f"echo {id} >> log; setsid sleep 600 & sleep 0.2; echo {id}" for id in ids}
    )
    log.touch()
    finished = {}  # how often each had started, when we first knew that it was over
    for _ in range(50):
        size, process = log.stat().st_size, project.start()
        if chance.random() < 0.8:  # the rest fall in its start-up
            until(lambda: log.stat().st_size > size)  # noqa: B023
        time.sleep(chance.uniform(0, 0.6))
        process.kill()
        printed = process.communicate()[0].split("\n")[:-1]
        assert process.returncode == -signal.SIGKILL
        until(lambda: not project.processes())
        if size:
            jobs = json.loads(look("status", "--json"))["jobs"]
            stored = {id for id, status in jobs.items() if status == "succeeded"}
            assert stored >= {*finished, *(json.loads(line)["id"] for line in printed)}
            starts = log.read_text().split()
            finished = {id: starts.count(id) for id in stored} | finished
    assert len(finished) > 50

    assert project.finish(project.start("--jobs=16"))[:2] == (0, dict.fromkeys(ids, "succeeded"))
    starts = log.read_text().split()
    assert {id: starts.count(id) for id in finished} == finished
    assert [json.loads(line)["text"] for line in look("report", "--json").splitlines()] == ids
    assert project.processes() == []
