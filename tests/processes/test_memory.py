import os
import sys

import pytest

from supervisor import Limits, Retry
from supervisor._os import procfs
from supervisor._os.memory import held_by
from supervisor._runtime.live import memory
from supervisor.agents import Command, Native
from tests.claude.script import tell
from tests.processes import shell_agent
from tests.processes.support import HOG

AGENT = Native(command=[sys.executable, shell_agent.__file__])
LIMITS = Limits(memory_mb=100)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(memory, "POLL_SECONDS", 0.05)


async def test_only_the_call_that_holds_the_memory_is_stopped_and_the_model_is_told(tmp_path):
    hog = f"trap 'touch go; exit' TERM; python -c '{HOG}' >/dev/null 2>&1 & wait"
    prompt = f"$ {hog}\n$ until [ -e go ]; do sleep 0.05; done"
    story = await tell(AGENT, prompt, job={"cwd": tmp_path}, limits=LIMITS)
    assert sorted(story.calls) == [("0", "stopped"), ("1", "ok")]
    assert (story.outcome.status, story.outcome.attempts) == ("succeeded", 1)
    assert "of memory, over the limit of 100 MB, and it held" in story.outcome.text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which pages are shared")
async def test_memory_that_forked_workers_share_counts_once():
    workers = 'import os, time; held = b"x" * (40 << 20); os.fork(); os.fork(); time.sleep(0.5)'
    story = await tell(AGENT, f"$ python -c '{workers}'", limits=LIMITS)
    assert (story.calls, story.stops) == ([("0", "ok")], [])


POOLS = """
import multiprocessing, time
for _ in range(15):
    with multiprocessing.get_context("fork").Pool(6) as pool:
        pool.map(time.sleep, [0.05] * 6)
"""
# Opening the FIFO holds the child between vfork and exec, as a busy machine may.
SLOW_SPAWN = """
import os, subprocess
os.mkfifo("fifo")
subprocess.Popen("sleep 0.5; : >fifo", shell=True)
opening = (os.POSIX_SPAWN_OPEN, 0, "fifo", os.O_RDONLY, 0)
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[opening])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which pages are shared")
@pytest.mark.parametrize(
    "work", [pytest.param(POOLS, marks=pytest.mark.slow), SLOW_SPAWN], ids=["pools", "spawn"]
)
async def test_a_job_near_the_limit_is_spared_while_its_children_come_and_go(work, tmp_path):
    agent = Command(command=[sys.executable, "-c", f"held = b'x' * (60 << 20){work}"])
    story = await tell(agent, job={"cwd": tmp_path}, limits=LIMITS, retry=Retry(attempts=1))
    assert (story.outcome.status, story.stops) == ("succeeded", [])


@pytest.mark.slow
async def test_a_forked_worker_that_holds_too_much_is_stopped():
    agent = Command(command=[sys.executable, "-c", f"import os; os.fork() and os.wait(); {HOG}"])
    story = await tell(agent, limits=LIMITS, retry=Retry(attempts=1))
    assert "over the limit of 100 MB" in story.outcome.cause.message


async def test_an_innocent_call_is_not_blamed_for_what_no_call_holds():
    script = f"python -c '{HOG}' & exec python {shell_agent.__file__}"
    agent = Native(command=["sh", "-c", script])
    story = await tell(agent, "$ sleep 600", limits=LIMITS, retry=Retry(attempts=1))
    assert (story.stops, story.outcome.status) == (["end_process"], "failed")
    assert "over the limit of 100 MB" in story.outcome.cause.message


async def test_the_next_attempt_of_an_agent_without_calls_is_told():
    script = f"grep 'over the limit of 100 MB' || python -c '{HOG}'"
    story = await tell(Command(command=["sh", "-c", script]), limits=LIMITS)
    assert (story.outcome.status, story.outcome.attempts) == ("succeeded", 2)


async def test_a_check_is_held_to_the_limit_too():
    job = {"check": f"python -c '{HOG}'", "attempts": 1}
    cause = (await tell(Command(command=["cat"]), job=job, limits=LIMITS)).outcome.cause
    assert (cause.kind, "over the limit of 100 MB" in cause.message) == ("check", True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("limit_mb", "is_over"), [(1, True), (100_000, False)])
def test_memory_is_counted_where_the_kernel_gives_only_its_total(monkeypatch, limit_mb, is_over):
    def fewer_fields(path, read=procfs.read_fields):
        return {name: value for name, value in read(path).items() if "Anon" not in name}

    monkeypatch.setattr(procfs, "read_fields", fewer_fields)
    held = held_by([os.getpid()], limit_mb << 20)[os.getpid()]
    assert (held > limit_mb << 20) == is_over
