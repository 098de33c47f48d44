"""The same files give the same outcomes, whatever becomes of the submitter."""

import json
import signal

import pytest

from tests.temporal.rig import until


def calls(rig):
    return [word for _, word in rig.log("call")]


def test_outcomes_are_those_of_one_machine(rig):
    jobs = {
        "first": {"prompt": "one", "check": "test -d ."},
        "second é/2": {"prompt": "two", "after": ["first"], "check": ["true"]},
        "unchecked": {"prompt": "three", "check": "echo no; false", "attempts": 2},
        "skipped": {"prompt": "never", "after": ["unchecked"]},
        "crashes": "crash",
    }
    rig.worker("a")
    rig.worker("b")
    there = rig.submit(jobs).outcomes(1)
    assert calls(rig).index("one") < calls(rig).index("two")
    assert calls(rig).count("crash") == 3  # Temporal added no attempt of its own
    config = rig.agent_config("here")
    here = rig.submit(jobs, "--name=here", address="here", config=config).outcomes(1)

    def essence(outcomes):
        fields = "status", "text", "attempts", "calls", "cause"
        return {id: [outcome[field] for field in fields] for id, outcome in outcomes.items()}

    assert essence(there) == essence(here)
    statuses = [there[id]["status"] for id in jobs]
    assert statuses == ["succeeded", "succeeded", "failed", "skipped", "failed"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_submitting_again_attaches(rig, number):
    jobs = {"quick": "one", "slow": "wait", "last": {"prompt": "two", "after": ["slow"]}}
    batch = rig.submit(jobs)
    until(lambda: "no worker serves" in batch.stderr)
    rig.worker("a")
    until(lambda: {"one", "wait"} <= set(calls(rig)))
    batch.process.send_signal(number)
    assert batch.wait() in (-9, 130) and rig.processes("a")

    again = rig.submit(jobs)
    rig.release("wait")
    assert len(again.outcomes(0)) == 3
    assert len(rig.submit(jobs, f"--store={rig.folder}/empty.db").outcomes(0)) == 3
    assert sorted(calls(rig)) == ["one", "two", "wait"]


def test_a_failure_stands_until_it_is_rerun(rig):
    rig.worker("a")
    jobs = {"job": {"prompt": "one", "check": "test -e $RIG/mended", "attempts": 1}}
    rig.submit(jobs).outcomes(1)
    rig.release("mended")
    rig.submit(jobs, f"--store={rig.folder}/empty.db").outcomes(1)
    assert calls(rig) == ["one"]
    rig.submit(jobs, "--rerun-failed").outcomes(0)
    assert calls(rig) == ["one", "one"]


def test_a_changed_prompt_replaces_the_run(rig):
    rig.worker("a")
    batch = rig.submit({"job": "wait"})
    until(lambda: calls(rig))
    batch.process.kill()
    batch.wait()
    rig.submit({"job": "one"}).outcomes(0)
    assert not rig.processes("a")
    rig.submit({"job": "two"}).outcomes(0)
    assert calls(rig) == ["wait", "one", "two"]


def test_a_logged_out_job_goes_on_from_its_checkpoint(rig):
    rig.worker("a")
    jobs = {"job": {"prompt": "one login two", "attempts": 1}}
    assert rig.submit(jobs).outcomes(1)["job"]["cause"]["kind"] == "login"
    rig.release("login")
    assert rig.submit(jobs).outcomes(0)["job"]["attempts"] == 1
    assert calls(rig) == ["one", "login", "two"]


def test_an_agent_that_the_worker_lacks_is_named(rig):
    rig.worker("a")
    outcome = rig.submit({"job": {"prompt": "one", "agent": "other"}}).outcomes(1)["job"]
    assert outcome["cause"]["message"].startswith("on its worker: no agent is named other")


@pytest.mark.parametrize("how", ["supervisor", "cancel", "terminate"])
def test_cancelling_reaches_the_agents_processes(rig, how):
    rig.worker("a")
    batch = rig.submit({"job": "one wait", "next": {"prompt": "two", "after": ["job"]}})
    until(lambda: len(rig.processes("a")) > 1 and "wait" in calls(rig))
    if how == "supervisor":
        assert rig.start("cancel", "job").wait() == 0
    else:
        rig.workflow("job", lambda handle: getattr(handle, how)())
    outcomes = batch.outcomes(1)
    assert [outcomes[id]["status"] for id in ("job", "next")] == ["cancelled", "skipped"]
    if how == "terminate":  # which waits for nobody
        until(lambda: not rig.processes("a"))
    else:
        assert not rig.processes("a") and outcomes["job"]["calls"] == 2


def test_a_job_that_is_cancelled_in_the_queue_never_starts(rig):
    rig.worker("a", "--jobs=1")
    batch = rig.submit({"busy": "wait"})
    until(lambda: calls(rig))
    batch.process.kill()
    batch.wait()
    batch = rig.submit({"busy": "wait", "queued": "never"})
    until(lambda: rig.exists("queued"))
    assert rig.start("cancel", "queued").wait() == 0
    until(lambda: "cancelled" in batch.stderr)
    rig.release("wait")
    assert batch.outcomes(1)["queued"]["status"] == "cancelled"
    assert calls(rig) == ["wait"]


def test_a_job_is_cancelled_at_once_when_there_is_no_worker(rig):
    batch = rig.submit({"job": "never"})
    until(lambda: rig.exists("job"))
    assert rig.start("cancel", "job").wait() == 0
    assert batch.outcomes(1)["job"]["status"] == "cancelled"


def test_cancelling_needs_no_submitter(rig):
    rig.worker("a")
    jobs = {"job": "wait", "later": {"prompt": "never", "after": ["job"]}}
    batch = rig.submit(jobs)
    until(lambda: calls(rig))
    batch.process.terminate()
    batch.wait()
    assert rig.start("cancel", "later").wait() == 0
    assert rig.start("cancel", "job").wait() == 0
    assert not rig.processes("a")
    assert {outcome["status"] for outcome in rig.submit(jobs).outcomes(1).values()} == {"cancelled"}
    assert calls(rig) == ["wait"]


def test_cancelling_does_not_undo_a_success_that_nobody_has_heard_of(rig):
    rig.worker("a")
    rig.submit_and_leave({"job": "wait"})
    rig.release("wait")
    rig.workflow("job", lambda handle: handle.result())
    refused = rig.start("cancel", "job")
    assert refused.wait() == 2 and "over (succeeded)" in refused.stderr
    rig.submit({"job": "wait"}).outcomes(0)
    assert calls(rig) == ["wait"]


def test_a_job_that_the_new_submitter_does_not_follow_is_still_cancelled(rig):
    rig.worker("a")
    jobs = {"first": "wait", "second": "wait-2"}
    rig.submit_and_leave(jobs)
    batch = rig.submit(jobs, "--jobs=1")
    until(lambda: "on the worker" in rig.look("status") and "1 queued" in rig.look("status"))
    assert rig.start("cancel", "second").wait() == 0
    until(lambda: rig.exists("second").close_time)
    rig.release("wait")
    assert batch.outcomes(1)["second"]["status"] == "cancelled"


def test_old_outcomes_of_a_pruned_batch_are_called_old(rig):
    rig.worker("a")
    first = rig.submit({"job": "one"})
    first.outcomes(0)
    assert "earlier run" not in first.stderr
    assert "Deleted 1 job" in rig.look("prune", str(rig.folder / "jobs.jsonl"))
    again = rig.submit({"job": "one"})
    again.outcomes(0)
    assert "job: it is not run now: its outcome is kept from an earlier run" in again.stderr
    assert calls(rig) == ["one"]


def test_a_job_that_the_server_has_forgotten_does_not_run_again_unasked(rig):
    rig.worker("a")
    jobs = {"job": "wait"}
    rig.submit_and_leave(jobs)
    rig.release("wait")
    rig.workflow("job", lambda handle: handle.result())
    rig.forget("job")
    outcome = rig.submit(jobs).outcomes(1)["job"]
    assert "past its retention" in outcome["cause"]["message"]
    rig.submit(jobs).outcomes(1)
    assert calls(rig) == ["wait"]
    rig.submit(jobs, "--rerun-failed").outcomes(0)
    assert calls(rig) == ["wait", "wait"]


@pytest.mark.parametrize("store", ["the same", "another"])
def test_a_stale_success_runs_again(rig, store):
    rig.worker("a")
    jobs = {"first": {"prompt": "one"}, "second": {"prompt": "two", "after": ["first"]}}
    rig.submit(jobs).outcomes(0)
    jobs["first"]["check"] = "true"
    rig.submit(jobs, *([f"--store={rig.folder}/new.db"] if store == "another" else [])).outcomes(0)
    assert calls(rig) == ["one", "two", "one", "two"]


def test_a_success_in_another_directory_is_not_taken_for_one_here(rig):
    rig.worker("a")
    rig.submit({"job": "one"}).outcomes(0)
    jobs = {"job": {"prompt": "one", "cwd": str(rig.folder)}}
    outcome = rig.submit(jobs, f"--store={rig.folder}/new.db").outcomes(1)["job"]
    assert "another --name" in outcome["cause"]["message"]
    rig.submit(jobs).outcomes(0)  # The first store knows that the job has moved.
    assert calls(rig) == ["one", "one"]


def test_a_secret_that_is_spelt_like_an_id_breaks_nothing(rig):
    env = {"POSTGRES_PASSWORD": "postgres"}
    rig.worker("a", env=env)
    for _ in range(2):
        outcomes = rig.submit({"upgrade-postgres": "postgres"}, env=env).outcomes(0)
        assert list(outcomes) == ["upgrade-postgres"]
    assert calls(rig) == ["postgres"]


def test_status_follows_a_job_on_its_worker(rig):
    worker = rig.worker("a")
    rig.submit({"job": "pay wait"})
    until(lambda: "2 calls, 10 tokens, $1.00" in rig.look("status"))
    assert f"on the worker {worker.process.pid}@" in rig.look("status")
    assert f"host: {worker.process.pid}@" in rig.look("show", "job")


def test_a_cap_interrupts_running_jobs_and_a_higher_one_carries_them_on(rig):
    """Neither job passes the cap by itself, and the third is still in the server's queue."""
    rig.worker("a", "--jobs=2")
    jobs = {"x": "pay-x wait", "y": "pay-y wait", "z": "pay-z wait"}
    halted = rig.submit(jobs, config="[batch]\ncost = 1.5")
    outcomes = halted.outcomes(1).values()
    assert {(o["status"], o["cause"]["kind"]) for o in outcomes} == {("interrupted", "cap")}
    assert "cap on cost: 2 of 1.5" in halted.stderr and not rig.processes("a")

    rig.release("wait")
    outcomes = rig.submit(jobs, config="[batch]\ncost = 3.5").outcomes(0).values()
    assert [(outcome["attempts"], outcome["cost"]) for outcome in outcomes] == [(1, 1.0)] * 3
    assert sorted(word for word in calls(rig) if word != "wait") == ["pay-x", "pay-y", "pay-z"]
    assert json.loads(rig.look("status", "--json"))["spent"]["cost"] == 3


def test_a_cap_holds_while_the_submitter_is_away(rig):
    rig.worker("a")
    jobs = {"job": "wait pay-1 pay-2 wait-more"}
    rig.submit_and_leave(jobs, config="[batch]\ncost = 1.5")
    rig.release("wait")
    result = rig.workflow("job", lambda handle: handle.result())
    assert result["outcome"]["cause"]["kind"] == "cap" and not rig.processes("a")
    assert rig.submit(jobs, config="[batch]\ncost = 1.5").outcomes(1)["job"]["cost"] == 2
    assert len(rig.log("note")) == 1
    rig.release("wait-more")
    assert rig.submit(jobs).outcomes(0)["job"]["cost"] == 2


def test_the_batchs_total_leaves_its_jobs_to_be_carried_on(rig):
    rig.worker("a")
    jobs = {"job": "one wait"}
    outcome = rig.submit(jobs, config="[batch]\ntotal = 5").outcomes(1)["job"]
    assert (outcome["status"], outcome["cause"]["kind"]) == ("interrupted", "total")
    assert not rig.processes("a")
    rig.release("wait")
    rig.submit(jobs).outcomes(0)
    assert calls(rig).count("one") == 1


def test_a_running_job_keeps_its_work_and_gets_a_new_check(rig):
    rig.worker("a")
    rig.submit_and_leave({"job": {"prompt": "wait", "attempts": 1}})
    batch = rig.submit({"job": {"prompt": "wait", "attempts": 1, "check": "false"}})
    until(lambda: len(rig.log("note")) == 2)
    rig.release("wait")
    assert batch.outcomes(1)["job"]["cause"]["kind"] == "check"
    assert "Your work was cut off" in rig.log("note")[1][1]


def test_a_halted_job_goes_on_although_the_server_has_forgotten_it(rig):
    rig.worker("a")
    jobs = {"job": {"prompt": "pay wait", "attempts": 1}}
    rig.submit(jobs, config="[batch]\ncost = 0.5").outcomes(1)
    rig.forget("job")
    rig.release("wait")
    assert rig.submit(jobs).outcomes(0)["job"]["cost"] == 2
    assert "2 of your earlier calls are missing" in rig.log("note")[1][1]
