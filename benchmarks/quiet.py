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
# The first looks at a call come quickly, and then space out. The second spell holds the deadline.
FIRST_LOOKS, SPACED_OUT = 60, 120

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
        with supervisor.events() as events, trio.fail_after(120):
            for _ in range(CHILDREN):
                runs.append(supervisor.start(Job("wait", agent=agent, cwd=folder)))
            waiting = CHILDREN
            while waiting:
                waiting -= isinstance(await events.receive(), event.CallStarted)
        cpu = []
        with supervisor.events() as events:
            for seconds in (FIRST_LOOKS, SPACED_OUT):
                began = time.process_time()
                with trio.move_on_after(seconds):
                    async for item in events:
                        assert not isinstance(item, event.CallEnded), item
                cpu.append((time.process_time() - began) / seconds)
        ours = peak_mb()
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
    (at_first, cpu), ours, reapers = in_fresh_process(hold)
    what = f"{CHILDREN} quiet children"
    yield Result(f"{what}, our peak memory", f"{ours:.0f} MB", "under 100 MB", ours < 100)
    yield Result(f"{what}, our CPU in the first minute", f"{at_first:.2%} of a core")
    yield Result(f"{what}, our CPU in the next two", f"{cpu:.2%} of a core", "under 2%", cpu < 0.02)
    yield Result("their reapers (PSS)", f"{reapers:,.0f} MB, {reapers / CHILDREN:.1f} MB each")
