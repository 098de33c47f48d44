"""Every line reaches its reader, and a stream or a directory that fails gets one plain message."""

import json
import os
import re
import subprocess
import tempfile

import pytest
import trio

from supervisor import Job, open_supervisor
from supervisor._cli import _backlog
from supervisor._cli._backlog import Backlog, Line
from supervisor._cli._display import open_display
from supervisor._watchdog.nursery import open_services
from supervisor.testing import Scripted, say, think
from tests.batch.support import Project, until

RUN = "supervisor run --agent sh --config config.toml --store s.db"
BATCH = "supervisor batch jobs.jsonl --agent sh --config config.toml --store s.db"
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write(job="echo fine")
    return project


def shell(project, line):
    return subprocess.run(line, shell=True, cwd=project.folder, capture_output=True, text=True)


@pytest.mark.parametrize("blocking", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_reader_that_comes_late_gets_every_line_and_holds_up_nothing(project, blocking):
    ours, theirs = os.pipe()
    os.set_blocking(theirs, blocking)
    argv = [*RUN.split(), "$ seq 1 60000", "--check", "touch checked"]
    with subprocess.Popen(argv, cwd=project.folder, stdout=theirs) as process:
        os.close(theirs)
        until((project.folder / "checked").exists)
        with open(ours) as pipe:
            *said, last = [line.split() for line in pipe]
    assert [words[2] for words in said] == [str(n) for n in range(1, 60001)]
    assert (last[1], process.returncode) == ("succeeded", 0)


@pytest.mark.slow
def test_a_signal_ends_a_run_whose_reader_never_reads(project):
    argv = [*RUN.split(), "$ seq 1 60000", "--check", "touch checked"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=project.folder, **pipes) as process:
        until((project.folder / "checked").exists)
        process.terminate()
        assert (process.wait(30), process.stderr.read()) == (143, b"")


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(_backlog, "IN_MEMORY", 1000)
    monkeypatch.setattr(_backlog, "READER_GRACE", 0)


async def fill_and_empty(lines):
    backlog = Backlog()
    taken = []
    async with open_services(backlog.keep_spilling):
        for line in lines:
            backlog.put(line)
            await trio.testing.wait_all_tasks_blocked()
            async with backlog._moving:  # Any move to the file is over.
                pass
        while not backlog.is_empty:
            taken.append(await backlog.take())
    return taken


async def test_a_backlog_past_its_memory_goes_through_a_file_in_order(little_memory):
    lines = [Line("", "says", f"{n} \ud800") for n in range(30)]
    taken = await fill_and_empty(lines)
    assert len(taken) > 1
    assert [line for chunk in taken for line in chunk] == lines


async def test_with_no_room_outcomes_are_kept_and_the_loss_is_counted(little_memory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    outcome = Line("", "succeeded", "job", is_vital=True)
    [taken] = await fill_and_empty([*[Line("", "says", "word")] * 100, outcome])
    *kept, last, note = taken
    assert last == outcome
    assert note.text.startswith(f"{100 - len(kept)} lines were left out")


@needs_full_device
@pytest.mark.parametrize(
    "command",
    [
        f"{RUN} --json '$ true'",
        pytest.param(f"{RUN} '$ true'", marks=pytest.mark.slow),
        pytest.param(f"{BATCH} --json", marks=pytest.mark.slow),
        pytest.param(
            f"{BATCH} >log; supervisor report --json --store s.db", marks=pytest.mark.slow
        ),
        pytest.param("supervisor --help", marks=pytest.mark.slow),
    ],
)
def test_a_full_disk_under_stdout_is_an_error(project, command):
    done = shell(project, f"{command} >/dev/full")
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.endswith("supervisor: cannot write to stdout: No space left on device\n")


@needs_full_device
@pytest.mark.slow
def test_a_full_disk_under_the_log_costs_no_outcome(project):
    done = shell(project, f"{BATCH} --json 2>/dev/full")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "succeeded")


@pytest.mark.parametrize("closed", [">&-", pytest.param("<&- >&- 2>&-", marks=pytest.mark.slow)])
def test_a_closed_stream_costs_no_job(project, closed):
    done = shell(project, f"{RUN} '$ echo one; touch finished' {closed}")
    assert (done.returncode, done.stderr) == (0, "")
    assert (project.folder / "finished").exists()


@pytest.mark.parametrize(
    "command",
    [
        "run '$ true' --agent sh --config $HERE/config.toml",
        pytest.param(
            "batch $HERE/jobs.jsonl --agent sh --config $HERE/config.toml", marks=pytest.mark.slow
        ),
        pytest.param("status --store s.db", marks=pytest.mark.slow),
    ],
)
def test_a_deleted_directory_is_named(project, command):
    done = shell(project, f"HERE=$PWD; mkdir gone; cd gone; rm -r ../gone; supervisor {command}")
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "the current directory has been deleted" in done.stderr


@pytest.mark.slow
def test_a_directory_that_a_job_deletes_costs_no_outcome(project):
    project.write(first='rm -r "$PWD"', second=("true", {"after": ["first"]}))
    line = BATCH.replace(" jobs", " $HERE/jobs").replace(" config.", " $HERE/config.")
    done = shell(project, f"HERE=$PWD; mkdir gone; cd gone; {line} --store $HERE/s.db --json")
    statuses = [json.loads(line)["status"] for line in done.stdout.splitlines()]
    assert (done.returncode, statuses) == (2, ["succeeded", "pending"])
    assert done.stderr.endswith("has been deleted; change to one that exists\n")


def test_a_batchs_log_has_the_date_and_the_time_of_day(project):
    date, outcome, *_ = shell(project, BATCH).stdout.splitlines()
    assert re.fullmatch(r"\d\d:\d\d:\d\d date +\d{4}-\d\d-\d\d .*", date)
    assert re.fullmatch(r"\d\d:\d\d:\d\d succeeded +job \(.*took 0:\d\d\)", outcome)


async def test_a_remark_that_follows_a_silence_gets_a_line_of_its_own(capfd, autojump_clock):
    agent = Scripted(say("one"), say(" line"), think(20), say("another\n"))
    async with open_supervisor() as supervisor, open_display(supervisor):
        await supervisor.run(Job("x", agent=agent))
    said = [line.split(None, 2)[2] for line in capfd.readouterr().out.splitlines()]
    assert said == ["one line", "another"]
