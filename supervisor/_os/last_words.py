"""Get out of a call that is about to be stopped what it would otherwise take with it.

`tail` prints nothing until its input ends, and a Go program says where it is only as it dies.
"""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from .._core.diagnosis.snapshot import Snapshot
from .._core.diagnosis.stacks import Stacks
from . import tree

SECONDS = 1.0


async def draw_out(
    processes: Sequence[tree.Process], snapshot: Snapshot | None, stacks: Mapping[int, Stacks]
) -> None:
    """End the early stages of each pipeline, and give the later ones a moment to print.

    The shells are frozen first, or `pytest | tail && deploy` would go on as if all were well. They
    stay so, and the caller must end them.
    """
    if snapshot is None or not snapshot.is_local:
        return
    alive = {process.pid: process for process in tree.local(processes)}
    parents = {process.pid: process.parent for process in snapshot.own}
    filters = {process.pid for process in snapshot.own if process.is_passive}
    # Any other stage would take the end of its input for a whole one, and might commit that.
    acting = {process.pid for process in snapshot.own if process.fed_by} - filters
    in_go = {pid for pid, found in stacks.items() if found.prints_on_quit}
    if not (filters or in_go or acting):
        return
    shells = set()
    for pid in filters | in_go | acting:
        while (pid := parents.get(pid, 0)) in parents:
            shells.add(pid)
    shells -= in_go

    def among(pids: set[int]) -> list[psutil.Process]:
        return [process for pid, process in alive.items() if pid in pids]

    await tree.send_signals(among(shells | acting), signal.SIGSTOP)
    if in_go:
        # `go test` is the parent of the test's program, and passes on what that prints.
        await tree.send_signals(among(in_go - set(parents.values())), signal.SIGQUIT)
        await tree.wait_for_end(among(in_go), SECONDS)
    if acting:
        await tree.end(among(acting))
    if filters:
        # A frozen shell inside an early stage holds the pipe open as well.
        feeders = {pid for process in snapshot.own for pid in process.fed_by}
        await tree.end(among(alive.keys() - filters - (shells - feeders)))
        await tree.wait_for_end(among(filters), SECONDS)


def write_to_terminal(process: tree.Process, text: str) -> bool:
    """Add to a call's output, if that is a terminal of its own. This blocks briefly."""
    if not isinstance(process, psutil.Process):
        return False
    with suppress(*tree.VANISHED):
        if psutil.LINUX and tree.stdout_path(process).startswith("/dev/pts/"):
            fd = os.open(f"/proc/{process.pid}/fd/1", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                data = text.encode(errors="replace")
                return os.write(fd, data) == len(data)
            finally:
                os.close(fd)
    return False
