"""`supervisor run` as a process of its own, with the example agent, which runs shell lines."""

import json
import os
import pty
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.processes.test_sandbox import bubblewrap  # noqa: F401

AGENT = Path(__file__).parents[2] / "examples" / "native_agent.py"
RUN = ["supervisor", "run", "--config", "config.toml", "--agent", "lines", "--store", "store.db"]
WAIT = "$ echo $$ > pid.tmp; mv pid.tmp pid; trap '' TERM; tail -f config.toml"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = json.dumps([sys.executable, str(AGENT)])
    Path("config.toml").write_text(f'[agents.lines]\nkind = "native"\ncommand = {command}\n')


def run(*arguments, **options):
    return subprocess.run([*RUN, *arguments], capture_output=True, text=True, **options)


def quick_deadline():
    with open("config.toml", "a") as config:
        config.write("[tools.shell]\nfloor = 1\ncold_start = 2\n")


def waiting_shell():
    give_up = time.monotonic() + 60
    while not Path("pid").exists():
        assert time.monotonic() < give_up
        time.sleep(0.02)
    return psutil.Process(int(Path("pid").read_text()))


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def test_with_json_stdout_holds_the_outcome_alone():
    Path("elsewhere").mkdir()
    done = run("-", "--json", "--cwd", "elsewhere", input="\ufeff$ touch here\r\n$ echo done\r\n")
    outcome = json.loads(done.stdout)
    assert (done.returncode, outcome["status"], outcome["text"]) == (0, "succeeded", "done")
    assert (outcome["attempts"], outcome["calls"], outcome["cost"]) == (1, 2, None)
    assert Path("elsewhere/here").exists()


def test_plain_lines_give_the_reason_for_a_stop_and_keep_text_as_text():
    quick_deadline()
    done = run("$ tail -f config.toml\n$ printf '\\033[2Jwiped'")
    [stop] = [line for line in done.stdout.splitlines() if line.split()[1] == "stop"]
    assert "passed its deadline of 2 s" in stop
    assert (done.returncode, "\x1b" in done.stdout) == (0, False)
    assert done.stdout.splitlines()[-2].split()[1:] == ["says", "\ufffd[2Jwiped"]


def test_a_terminal_gets_a_live_line_for_each_open_call():
    ours, theirs = pty.openpty()
    shown, environment = b"", {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([*RUN, WAIT], stdin=theirs, stdout=theirs, env=environment) as process:
        os.close(theirs)
        while b"1 of 135 s" not in shown:
            shown += os.read(ours, 4096)
        process.terminate()
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"interrupted" in shown


def test_a_job_that_fails_exits_with_1():
    done = run("$ echo done", "--check", "false", "--json")
    assert (done.returncode, json.loads(done.stdout)["cause"]["kind"]) == (1, "check")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_checkpoints_ends_the_processes_and_exits(number):
    def as_in_a_terminal():
        signal.signal(number, signal.SIG_DFL)

    command = [*RUN, f"$ echo first\n{WAIT}", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=as_in_a_terminal) as process:
        shell = waiting_shell()
        process.send_signal(number)
        outcome = json.loads(process.communicate(timeout=10)[0])
    assert (process.returncode, outcome["status"]) == (128 + number, "interrupted")
    assert is_gone(shell)
    with closing(sqlite3.connect("store.db")) as db:
        assert db.execute("SELECT status, json_extract(head, '$.phase') FROM jobs").fetchall() == [
            ("interrupted", "attempt")
        ]


def test_a_reader_that_goes_away_does_not_cost_the_job():
    command = [*RUN, "$ echo one\n$ touch finished"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (process.returncode, Path("finished").exists()) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "the prompt is empty"),
        (["$ touch started", "--cwd", "nowhere"], "no such directory"),
        (["$ touch started", "--agent", "nobody"], "no agent is named nobody"),
        (["$ touch started", "--agent", "claude-code"], "claude"),
        (["$ touch started", "--config", "missing.toml"], "cannot read the config"),
        (["$ touch started", "--image", "missing.png"], "no such image"),
        (["$ touch started", "--permissions", "maybe"], "--permissions"),
        (["$ touch started", "--store", "config.toml"], "cannot use the store"),
    ],
)
def test_bad_input_gets_one_line_with_nothing_started_or_overwritten(arguments, message):
    before = Path("config.toml").read_text()
    done = run(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert (os.listdir(), Path("config.toml").read_text()) == (["config.toml"], before)


@pytest.mark.slow
def test_the_demo_names_a_deadlock_hands_back_a_server_and_waits_for_a_lock():
    done = subprocess.run(["supervisor", "demo"], capture_output=True, text=True, timeout=60)
    lines = [line.split(maxsplit=1)[1] for line in done.stdout.splitlines()[3:] if line.strip()]
    wanted = {
        "stop ": "it is deadlocked: pid ",
        "hand back": "listens on port",
        "note": "waits for build.lock, held by pid ",
        "retry": "killed by signal 9",
        "succeeded": "1 stop",
    }
    story = [line for line in lines if line.startswith(tuple(wanted))]
    for line, (label, words) in zip(story, wanted.items(), strict=True):
        assert line.startswith(label) and words in line
    assert "test_site has been at test_site.py:3, in render_pages" in story[0]
    assert (done.returncode, "bundled script" in done.stdout) == (0, True)


@pytest.mark.slow
def test_a_failed_check_ends_with_its_output():
    done = run("$ true", "--check", "echo FAILED test_refund; echo 1 failed; false")
    lines = [line.split(maxsplit=2)[1:] for line in done.stdout.splitlines()]
    assert lines[-3:-1] == [["check", "FAILED test_refund"], ["check", "1 failed"]]


@pytest.mark.slow
def test_a_worktree_leaves_a_result_and_the_checkout_as_it_was():
    commit = "git -c user.name=t -c user.email=t@example.invalid commit -qm base --allow-empty"
    subprocess.run(f"git init -q repo && cd repo && {commit}", shell=True, check=True)
    with open("config.toml", "a") as config:
        config.write('[batch]\nsetup = "echo ready > $HOME/ready"\n')
    done = run("$ cp ~/ready new", "--worktree", "--cwd", "repo")
    size, _, ref, _, file = [
        line.split(maxsplit=2)[2] for line in done.stdout.splitlines() if " result " in line
    ]
    assert (done.returncode, size, file) == (0, "1 file, +1 -0", "new (+1 -0)")
    shown = subprocess.check_output(["git", "-C", "repo", "show", f"{ref.split()[1]}:new"])
    assert (shown, os.listdir("repo")) == (b"ready\n", [".git"])


@pytest.mark.slow
def test_a_worktree_needs_a_repository():
    done = run("$ touch started", "--worktree")
    assert (done.returncode, len(done.stderr.splitlines()), "git" in done.stderr) == (2, 1, True)
    assert not Path("started").exists()


@pytest.mark.slow
def test_the_sandbox_keeps_writes_inside_the_jobs_directory(bubblewrap):  # noqa: F811
    Path("inside").mkdir()
    with open("config.toml", "a") as config:
        config.write('[agents.sh]\nkind = "command"\ncommand = ["sh"]\n')
    done = run("touch ../outside; touch here", "--sandbox", "--cwd", "inside", "--agent", "sh")
    assert (done.returncode, os.listdir("inside"), Path("outside").exists()) == (0, ["here"], False)
