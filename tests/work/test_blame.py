"""A red check that is not the agent's fault, each beside its healthy twin."""

import signal
import sys

import pytest

from tests.work.support import files, statuses
from tests.work.test_repositories import WAIT

slow = pytest.mark.slow
RED = "echo 'echo FAILED test_year; exit 1' >suite.sh"
ALONE = "mkdir $T/busy && sleep 0.2 && rm -r $T/busy"


def lines(lab, name):
    return (lab.folder / name).read_text().splitlines()


@slow
@pytest.mark.parametrize("at_once", [1, 2, 4])
def test_a_broken_base_halts_the_batch_whose_work_then_moves_to_the_mended_one(lab, at_once):
    lab.commit(RED)
    jobs = {id: (f"echo 1 >{id}; echo {id} >>$T/runs", {"attempts": 3}) for id in "abcdeghi"}
    first = lab.batch("--check=sh suite.sh", f"--jobs={at_once}", **jobs)
    runs = lines(lab, "runs")
    assert len(runs) <= 8 and "fails its check in just the same way: FAILED test_year" in lab.err

    lab.commit("echo true >suite.sh")
    second = lab.batch("--check=sh suite.sh")
    waiting = [id for id, outcome in first.items() if outcome["cause"]["kind"] == "base"]
    assert waiting and not set(waiting) & set(lines(lab, "runs")[len(runs) :])
    for id in waiting:
        assert second[id]["status"] == "succeeded" and files(second[id]) == [id]


def test_a_job_whose_task_is_the_red_check_keeps_its_attempts(lab):
    lab.commit(RED)
    third_time = "echo >>tries; test $(wc -l <tries) != 3 || echo true >suite.sh"
    outcome = lab.batch("--check=sh suite.sh", a=(third_time, {"attempts": 3}))["a"]
    assert (outcome["status"], outcome["attempts"]) == ("succeeded", 3)
    assert "fails in just this way without your work" in lab.prompts


def test_a_flake_costs_no_attempt_and_no_merge_and_is_named(lab):
    every_other = "if test -e $T/failed; then rm $T/failed; else touch $T/failed; false; fi"
    outcome = lab.batch(a=("echo 1 >a", {"check": every_other}))["a"]
    assert outcome["result"]["remarks"] == ["its check passed only at the second run"]
    assert lab.merge() == {"a": "merged"} and "passed only at the second run" in lab.err


def test_a_check_that_mends_its_own_complaint_does_not_pass_the_second_time(lab):
    outcomes = lab.batch(a=("echo 1 >a", {"check": "grep -q tidy a || ! echo tidy >a"}))
    assert statuses(outcomes) == {"a": "failed"}


def test_checks_take_turns_unless_several_may_run(lab):
    outcomes = lab.batch(f"--check={ALONE}", a="echo 1 >a", b="echo 1 >b", c="echo 1 >c")
    assert [outcome["result"]["remarks"] for outcome in outcomes.values()] == [[], [], []]
    assert set(statuses(outcomes).values()) == {"succeeded"}

    lab.configure(checks=2)
    meet = "touch $T/$SUPERVISOR_JOB; until test -e $T/d -a -e $T/e; do sleep 0.05; done"
    assert set(statuses(lab.batch(f"--check={meet}", d="true", e="true")).values()) == {"succeeded"}


def test_each_job_has_its_own_ports_and_its_teardown_runs_however_it_ends(lab):
    note = 'echo "$SUPERVISOR_BASE $SUPERVISOR_PORT" >>$T/$SUPERVISOR_JOB'
    lab.configure(setup=f"{note}; test $SUPERVISOR_JOB != c", teardown=f"{note}; touch litter")
    meet = f"{note}; until test -e $T/a -a -e $T/b; do sleep 0.05; done"
    outcomes = lab.batch(a=(meet, {"check": note}), b=f"{meet}; false", c="true")
    assert statuses(outcomes) == {"a": "succeeded", "b": "failed", "c": "failed"}
    said = {id: lines(lab, id) for id in "abc"}
    assert [(len(each), len(set(each))) for each in said.values()] == [(4, 1), (3, 1), (2, 1)]
    (base, one), (_, other) = said["a"][0].split(), said["b"][0].split()
    assert base == lab.sh("git rev-parse HEAD") and abs(int(one) - int(other)) >= 10
    assert not (lab.worktree("a") / "litter").exists()


@slow
def test_a_stop_tears_down_and_the_next_run_sets_up_again(lab):
    lab.configure(setup="echo up >>$T/log; echo 1 >made", teardown="echo down >>$T/log")
    lab.write(a=f"echo 1 >>work; {WAIT}")
    process = lab.start(lab.batch_words("--worktrees"))
    lab.wait_for("waiting")
    process.send_signal(signal.SIGTERM)
    process.wait()
    (lab.folder / "go").touch()
    outcome = lab.batch()["a"]
    assert lines(lab, "log") == ["up", "down", "up", "down"]
    assert files(outcome) == ["work"] and lab.show(outcome, "work") == "1\n1"


def test_jobs_in_one_checkout_run_one_at_a_time_unless_a_number_is_given(lab):
    lab.make_repository("other")
    meet = "touch $T/$SUPERVISOR_JOB; until test -e $T/a -a -e $T/{}; do sleep 0.05; done"
    elsewhere = {"cwd": str(lab.folder / "other")}
    lab.write(a=f"{meet.format('d')}; {ALONE}", b=ALONE, c=ALONE, d=(meet.format("a"), elsewhere))
    assert lab.cli(*lab.batch_words()) == 0 and "one at a time" in lab.err

    lab.sh("rm $T/a")
    lab.write(a=meet.format("b"), b=meet.format("a"))
    assert lab.cli(*lab.batch_words("--name=together", "--jobs=2")) == 0


DAEMON = """
import os, socket, sys, time
server = socket.create_server(("127.0.0.1", 0))
open("../../../port", "w").write(str(server.getsockname()[1]))
open("../../../daemon", "w").write(str(os.getpid()))
client, _ = server.accept()
open("../../../connected", "w").close()
while not os.path.exists("../../../first-ended"):
    time.sleep(0.05)
print("building", flush=True)
client.sendall(b"built")
time.sleep(60)
"""
CLIENT = "import socket, sys; print(socket.create_connection(('127.0.0.1', sys.argv[1])).recv(5))"


@slow
def test_a_daemon_outlives_its_job_only_while_another_is_connected(lab):
    (lab.folder / "daemon.py").write_text(DAEMON)
    (lab.folder / "client.py").write_text(CLIENT)
    lab.configure(teardown="touch $T/$SUPERVISOR_JOB-ended")
    wait = "until {}; do sleep 0.05; done".format
    outcomes = lab.batch(
        first=f"setsid {sys.executable} $T/daemon.py & sleep 60 & echo $! >$T/stray; "
        + wait("test -e $T/connected"),
        second=f"{wait('test -s $T/daemon')}; {sys.executable} $T/client.py $(cat $T/port); "
        f"! kill -0 $(cat $T/stray) && {wait('! kill -0 $(cat $T/daemon)')}",
    )
    assert statuses(outcomes) == {"first": "succeeded", "second": "succeeded"}
    assert outcomes["second"]["text"] == "b'built'"
