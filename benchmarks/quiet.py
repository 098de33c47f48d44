"""Five hundred quiet children, each with an open call, under the default policy."""

import resource
import shlex
import tempfile
import time
from pathlib import Path

import psutil
import trio

from supervisor import Job, event, open_supervisor
from supervisor.agents import ClaudeCode

from . import fake_claude
from .common import Result, in_fresh_process, peak_mb

CHILDREN = 500
# From when the last call opens. By then each has had its processes sampled, at half its deadline.
SECONDS = 75

_TASK = {"type": "system", "subtype": "task_started", "task_type": "local_bash"}
_LINES = fake_claude.encode(
    fake_claude.INIT,
    fake_claude.hook("call", {"command": "make"}),
    {**_TASK, "task_id": "task", "tool_use_id": "call"},
)
# A shell, so that they fit in a small machine. As with Claude Code, the call has its own session.
_CHILD = f"""
read initialize; read prompt
setsid sleep 999 >tasks/task.output 2>&1 &
printf %s {shlex.quote(_LINES.decode())}
while read line; do :; done
"""


async def _hold(folder):
    Path(folder, "tasks").mkdir()  # noqa: ASYNC240
    agent = ClaudeCode(command=["/bin/sh", "-c", _CHILD], scrub_env=True)
    async with open_supervisor(store=f"{folder}/db") as supervisor:
        runs = []
        with supervisor.events() as events, trio.fail_after(50):
            for _ in range(CHILDREN):
                runs.append(supervisor.start(Job("wait", agent=agent, cwd=folder)))
            waiting = CHILDREN
            while waiting:
                waiting -= isinstance(await events.receive(), event.CallStarted)
        with supervisor.events() as events:
            began = time.process_time()
            with trio.move_on_after(SECONDS):
                async for item in events:
                    assert not isinstance(item, event.CallEnded), item
            cpu, ours = (time.process_time() - began) / SECONDS, peak_mb()
        reapers = [child.memory_full_info().pss / 1e6 for child in psutil.Process().children()]
        assert len(reapers) == CHILDREN
        for run in runs:
            run.cancel()
    return cpu, ours, sum(reapers)


def hold():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (10 * CHILDREN, most))
    with tempfile.TemporaryDirectory() as folder:
        return trio.run(_hold, folder)


def measure():
    cpu, ours, reapers = in_fresh_process(hold)
    what = f"{CHILDREN} quiet children"
    yield Result(f"{what}, our peak memory", f"{ours:.0f} MB", "under 100 MB", ours < 100)
    yield Result(f"{what}, our CPU", f"{cpu:.2%} of a core", "under 2%", cpu < 0.02)
    yield Result("their reapers (PSS)", f"{reapers:,.0f} MB, {reapers / CHILDREN:.1f} MB each")
