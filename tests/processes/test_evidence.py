"""What real processes look like when they work, wait on something else, or do nothing."""

import shlex
import socket
import sys

import psutil
import pytest
import trio

from supervisor._core.diagnosis.evidence import ProcessSample, weigh
from supervisor._os import snapshot, tree
from tests.processes.support import is_alive, running, shell, until

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="other systems have fewer counters")


def python(code):
    return f"exec {sys.executable} -IS -c {shlex.quote(code)}"


def holding(code):
    return python(f"import socket, time\n{code}\nprint(flush=True)\ntime.sleep(600)")


async def look(script, cwd="/", *, enough=None, seconds=0.1):
    """Weigh a script after its first output. With `enough`, as if that had taken one second.

    So a loaded machine makes the test slower, and does not change the evidence.
    """
    child = shell(script, cwd)
    async with running(child) as output:
        await until(lambda: output)
        await trio.sleep(0.05)
        before = snapshot.take(await child.processes())
        with trio.fail_after(30):
            while True:
                await trio.sleep(seconds)
                after = snapshot.take(await child.processes())
                evidence = weigh(before, after, max(1, seconds))
                if enough is None or enough(evidence):
                    return evidence


@pytest.mark.parametrize(
    ("script", "enough", "reason"),
    [
        ("echo; while :; do :; done", lambda e: e.cpu > 0.06, "of a core"),
        (
            "echo; while :; do sh -c 'i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done'; done",
            lambda e: e.cpu > 0.06,
            "of a core",
        ),
        ("echo; while :; do echo >>log; sleep 0.05; done", lambda e: e.written, "wrote"),
        (
            python(
                "import time\nf = open('/dev/zero', 'rb')\nprint(flush=True)\n"
                "while f.read(99999): time.sleep(0.02)"
            ),
            lambda e: e.read > 200_000,
            "read",
        ),
    ],
    ids=["computes", "has short-lived children", "writes", "reads"],
)
async def test_work_is_seen(script, enough, reason, tmp_path):
    evidence = await look(script, tmp_path, enough=enough)
    assert evidence.state == "working" and reason in evidence.reason


@pytest.mark.parametrize(
    "script",
    [
        "seq 100000 >/dev/null; echo; exec sleep 600",
        "echo; read answer",
        "echo; kill -STOP $$",
        holding("pair = socket.socketpair()"),
    ],
    ids=["worked earlier", "waits for input", "is stopped", "holds an event loop's socket pair"],
)
async def test_idleness_is_seen(script):
    evidence = await look(script)
    assert (evidence.state, evidence.listening) == ("idle", False)
    assert evidence.processes


@pytest.mark.slow
async def test_a_poller_is_idle(tmp_path):
    evidence = await look("echo; until test -e never; do sleep 1; done", tmp_path, seconds=2.5)
    assert evidence.state == "idle" and evidence.read > 0


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
async def test_a_connection_makes_it_unknown(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with socket.socket(getattr(socket, family)) as server:
        server.bind(("127.0.0.1", 0) if family == "AF_INET" else "daemon.sock")
        server.listen()
        code = f"s = socket.socket(socket.{family}); s.connect({server.getsockname()!r})"
        assert (await look(holding(code), tmp_path)).state == "unknown"


async def test_a_server_with_no_client_is_idle_and_listening():
    evidence = await look(holding("s = socket.create_server(('127.0.0.1', 0))"))
    assert (evidence.state, evidence.listening) == ("idle", True)


async def test_a_call_owns_its_session_and_descendants_and_nothing_else(tmp_path):
    call = "(sleep 601 >/dev/null &); setsid sleep 602 >/dev/null & exec sleep 603"
    child = shell(f"setsid sh -c '{call}' >a & setsid sleep 604 >b & exec sleep 605 >a", tmp_path)

    async def sleepers(selector=None):
        commands = [sample.command for sample in snapshot.take(await child.processes(selector))]
        return sorted(command[-3:] for command in commands if command.startswith("sleep"))

    def writes_to_a(process):
        return tree.stdout_path(process) == str(tmp_path / "a")

    async with running(child):
        with trio.fail_after(30):
            while len(await sleepers()) < 5:  # noqa: ASYNC110
                await trio.sleep(0.01)
        assert await sleepers(writes_to_a) == ["601", "602", "603"]
        owned = await child.processes(writes_to_a)
        assert await tree.end(owned) == []
        assert not any(map(is_alive, owned))
        assert await sleepers() == ["604", "605"]
        assert not snapshot.take(owned)


def test_a_process_that_left_does_not_cancel_out_anothers_work():
    before = (ProcessSample(1, "make", cpu=1), ProcessSample(2, "cc", cpu=100))
    assert weigh(before, (ProcessSample(1, "make", cpu=2),), 10).state == "working"


@pytest.mark.parametrize(
    ("totals", "state"),
    [
        ({"cpu": 0.5, "read": 1_000_000}, "idle"),
        ({"cpu": 0.51}, "working"),
        ({"read": 1_000_001}, "working"),
        ({"written": 1, "connected": True}, "working"),
        ({"connected": True}, "unknown"),
    ],
)
def test_the_thresholds(totals, state):
    assert weigh((ProcessSample(1, "x"),), (ProcessSample(1, "x", **totals),), 10).state == state


def test_no_process_is_no_evidence():
    assert weigh(None, None, 10).state == "unknown"
