"""Workers that die, stop, or lose their server."""

import json
import shutil
import time

from tests.temporal.proxy import open_proxy
from tests.temporal.rig import TIMEOUT, suspended, until

TASK = "one two wait three"
CARRIED_ON = [("a", "one"), ("a", "two"), ("a", "wait"), ("b", "wait"), ("b", "three")]


def begin(rig, jobs=None, **worker):
    """Worker a is in the job's third call, and the server has heard of the first two."""
    first, batch = rig.worker("a", **worker), rig.submit(jobs or {"job": TASK})
    until(lambda: ("a", "wait") in rig.log("call"))
    until(lambda: len(rig.heartbeat("job")["calls"]) == 2 and rig.heartbeat("job")["cut_off"])
    return first, batch


def test_a_killed_workers_job_is_finished_from_its_checkpoint(rig):
    first, batch = begin(rig)
    rig.worker("b")
    recorded = json.dumps(rig.heartbeat("job"))
    assert "one with [secret]" in recorded and "token-of" not in recorded
    first.process.kill()
    until(lambda: not rig.processes("a"))
    rig.release("wait")

    outcome = batch.outcomes(0)["job"]
    assert (outcome["text"], outcome["attempts"], outcome["calls"]) == ("done", 2, 5)
    assert rig.log("call") == CARRIED_ON
    assert "your files are still there" in rig.log("note")[1][1]
    assert rig.log("env")[1][1]["AGENT_TOKEN"] == "token-of-b"
    until(lambda: not list((rig.folder / "work").iterdir()))


def test_a_stopped_worker_hands_over_at_once_and_spends_nothing(rig):
    """The next worker has another directory at the same path."""
    first, batch = begin(rig, {"job": {"prompt": TASK, "attempts": 1}})
    first.process.terminate()
    assert first.wait() == 143 and not rig.processes("a")
    assert rig.exists("job").raw_description.pending_activities[0].attempt == 2
    shutil.rmtree(rig.folder / "work")
    (rig.folder / "work").mkdir()
    rig.release("wait")
    rig.worker("b")

    assert batch.outcomes(0)["job"]["attempts"] == 1
    assert rig.log("call") == CARRIED_ON
    assert "The working directory that you used before is gone" in rig.log("note")[1][1]


def test_a_worker_that_is_cut_off_stops_before_another_starts(rig):
    with open_proxy(rig.address) as proxy:
        first, batch = begin(rig, address=proxy.address)
        second = rig.worker("b")
        proxy.cut, cut_at = True, time.monotonic()
        until(lambda: not rig.processes("a"))
        assert time.monotonic() - cut_at > TIMEOUT / 4  # not at the first missed heartbeat
        assert [worker for worker, _ in rig.log("note")] == ["a"]
        rig.release("wait")
        assert batch.outcomes(0)["job"]["attempts"] == 2
        assert rig.log("call") == CARRIED_ON

        second.process.terminate()
        second.wait()
        proxy.cut = False
        rig.submit({"later": "four"}).outcomes(0)
        assert rig.log("call")[-1] == ("a", "four")
        assert "its worker lost Temporal" in first.stderr


def test_a_lost_worker_can_spend_the_last_attempt(rig):
    first, batch = begin(rig, {"job": {"prompt": TASK, "attempts": 1}})
    first.process.kill()
    rig.worker("b")
    outcome = batch.outcomes(1)["job"]
    assert (outcome["status"], outcome["attempts"], outcome["calls"]) == ("failed", 1, 3)
    assert len(rig.log("note")) == 1


def test_a_quiet_job_outlives_the_heartbeat_timeout(rig):
    _, batch = begin(rig)
    time.sleep(TIMEOUT + 2)
    rig.release("wait")
    assert batch.outcomes(0)["job"]["attempts"] == 1
    assert len(rig.log("note")) == 1


def test_a_worker_takes_only_as_many_as_it_can_run(rig):
    rig.worker("a", "--jobs=2")
    batch = rig.submit(dict.fromkeys("wxyz", "wait"))
    until(lambda: len(rig.log("call")) == 2 and all(map(rig.exists, "wxyz")))
    rig.worker("b", "--jobs=2")
    until(lambda: len(rig.log("call")) == 4)
    assert [worker for worker, _ in rig.log("call")] == ["a", "a", "b", "b"]
    rig.release("wait")
    assert len(batch.outcomes(0)) == 4


def test_a_suspended_workers_agent_is_ended_before_another_starts(rig):
    first, batch = begin(rig)
    rig.worker("b")
    with suspended(first):
        until(lambda: not rig.processes("a"))
        assert [worker for worker, _ in rig.log("note")] == ["a"]
        until(lambda: ("b", "wait") in rig.log("call"))
    until(lambda: "interrupted" in first.stderr)
    rig.release("wait")
    assert batch.outcomes(0)["job"]["attempts"] == 2
    assert rig.log("call") == CARRIED_ON


def test_a_short_suspension_costs_nothing(rig):
    first, batch = begin(rig)
    with suspended(first):
        time.sleep(2)
    rig.release("wait")
    assert batch.outcomes(0)["job"]["attempts"] == 1
    assert len(rig.log("note")) == 1


def test_a_worker_that_wakes_in_time_reports_no_crash(rig):
    """Its agent has been ended on its last attempt, and the server has not yet given up on it."""
    first, batch = begin(rig, {"job": {"prompt": TASK, "attempts": 1}})
    with suspended(first):
        until(lambda: not rig.processes("a"))
    rig.release("wait")
    assert batch.outcomes(0)["job"]["attempts"] == 1
