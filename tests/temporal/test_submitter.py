"""The same files give the same outcomes, whatever becomes of the submitter."""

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
    """Fault 33."""
    jobs = {"quick": "one", "slow": "wait", "last": {"prompt": "two", "after": ["slow"]}}
    batch = rig.submit(jobs)
    until(lambda: "no worker serves" in batch.stderr)
    rig.worker("a")
    until(lambda: {"one", "wait"} <= set(calls(rig)))
    batch.process.send_signal(number)
    assert batch.wait() in (-9, 130) and rig.processes("a")
    refused = rig.start("cancel", "slow")
    assert refused.wait() == 2 and "attach its batch" in refused.stderr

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
    """Fault 42."""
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
    """Fault 30."""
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
