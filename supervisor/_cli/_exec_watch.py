"""Watch the command of `supervisor exec`, once it has run for long enough to be worth it."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import trio

from .._core.deadlines.policy import Policy
from .._core.diagnosis.snapshot import Snapshot
from .._core.diagnosis.stacks import Stacks
from .._core.secrets import Secrets
from .._os import tree
from .._os.process_watch import Find, ProcessWatch
from .._watchdog.clock import Clock
from .._watchdog.nursery import open_services
from .._watchdog.timer import Timer
from .._watchdog.watch import Watcher

_SWEEPS = 3  # A process may fork while we end it.


class _Watch(ProcessWatch):
    """The readers of stacks are our children too, and Trio must be left to wait for those."""

    is_reading = False

    async def read_stacks(self, snapshot: Snapshot, into: dict[int, Stacks], *, slow: bool) -> None:
        self.is_reading = True
        try:
            await super().read_stacks(snapshot, into, slow=slow)
        finally:
            self.is_reading = False
            os.kill(os.getpid(), signal.SIGCHLD)


def watch(
    process: "subprocess.Popen[bytes]", limit: float, inherited: set[int], ran_for: float
) -> str | None:
    """Wait for the process. If it had to be stopped, say when and why."""
    if process.poll() is not None:
        return None
    return trio.run(_watch, process, limit, partial(_descendants, inherited), ran_for)


async def _watch(
    process: "subprocess.Popen[bytes]", limit: float, find: Find, ran_for: float
) -> str | None:
    timer, policy = Timer(Clock()), Policy({})
    async with open_services(timer.run) as nursery:
        watcher = Watcher(nursery.start_soon, timer, policy, Secrets(os.environ))
        watch = _Watch(watcher, "exec", policy.deadline("", "exec", "shell"), limit, find)
        watch.begin(ran_for)
        with watch.scope, trio.open_signal_receiver(signal.SIGCHLD) as signals:
            # Once we have begun to stop it, its end is our doing.
            while process.poll() is None or watch.stopped:
                if not watch.is_reading:
                    _reap_orphans(process.pid)
                await anext(signals)
        elapsed = watch.end(returned=False)
    if watch.stopped is None:
        return None
    for _ in range(_SWEEPS):
        await tree.end(await find(0.0))
    process.poll()
    reason = watch.stopped.reason
    if watch.reached_limit:
        return f"at its limit of {limit:g} s" + (f": {reason}" if reason else "")
    return f"after {watch.stopped.elapsed or elapsed:.0f} s: {reason}"


async def _descendants(inherited: set[int], max_age: float) -> Sequence[tree.Process]:
    others = set(inherited)
    ours = []
    for process, parent in await tree.in_thread(lambda: tree.below(os.getpid(), max_age)):
        if others.isdisjoint((process.pid, parent)):
            ours.append(process)
        else:
            others.add(process.pid)
    return ours


def _reap_orphans(command: int) -> None:
    """They are ours since we are a subreaper, and a script may be waiting for one to be gone."""
    if not hasattr(os, "waitid"):
        return
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == command:
                return
            os.waitpid(ended.si_pid, 0)
