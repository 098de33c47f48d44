"""Find, measure and end processes. Nothing outside `_os` reads a process in any other way.

The plain functions block, and are run through `in_thread`.
"""

import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

import attrs
import psutil
import trio

from .._core.diagnosis.snapshot import ProcessState, Snapshot
from .._watchdog.nursery import open_quiet_nursery
from . import memory, procfs, reaper
from .host.process import HostProcess
from .procfs import SharedTable

T = TypeVar("T")


class Process(Protocol):
    """A process of an agent's, here or on another host. Its methods are those of psutil."""

    @property
    def pid(self) -> int: ...

    def ppid(self) -> int: ...

    def name(self) -> str: ...

    def create_time(self) -> float: ...

    def cmdline(self) -> list[str]: ...

    def environ(self) -> dict[str, str]: ...


Selector = Callable[[Process], bool]

VANISHED = (psutil.Error, OSError)
# A process can start before we read of its call, and Linux gives its start only to the second.
START_SLACK = 3.0
THREADS = 2
SLOW_READ = 0.5
TERM_GRACE = reaper.TERM_GRACE
SWEEP_GRACE = 0.5  # A sweep comes after a reaper's own grace, and has little time left.
KILL_GRACE = 1.0

_threads = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("process threads", None)


async def in_thread(function: Callable[[], T]) -> T:
    """Run a read of /proc in a thread, with only a few at once."""
    limiter = _threads.get()
    if limiter is None:
        _threads.set(limiter := trio.CapacityLimiter(THREADS))
    unlimited = trio.CapacityLimiter(1)

    # Reading about a process in uninterruptible sleep can block for ever. Such a read gives up its
    # place among the few, so that it costs other calls nothing.
    async def hold_place(task_status: trio.TaskStatus[None]) -> None:
        async with limiter:
            task_status.started()
            await trio.sleep(SLOW_READ)

    async with open_quiet_nursery() as nursery:
        await nursery.start(hold_place)
        try:
            return await trio.to_thread.run_sync(
                function, limiter=unlimited, abandon_on_cancel=True
            )
        finally:
            nursery.cancel_scope.cancel()


def _children_by_psutil() -> dict[int, list[int]]:
    """Several times slower than the reaper's reading of /proc."""
    children: dict[int, list[int]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process.pid)
    return children


_children = procfs.CHILDREN if psutil.LINUX else SharedTable(_children_by_psutil)


def children_of(pid: int, max_age: float) -> list[int]:
    if psutil.LINUX:
        return procfs.children_of(pid, max_age)
    return _children.get(max_age).get(pid, [])


def below(root: int, max_age: float = 0.0) -> list[tuple[psutil.Process, int]]:
    """Each descendant of `root` with its parent's pid, parents first."""
    table = None if max_age else _children.get(0.0)
    found = []
    parents = [root]
    for parent in parents:
        for pid in children_of(parent, max_age) if table is None else table.get(parent, ()):
            with suppress(*VANISHED):
                process = psutil.Process(pid)
                # The table may be stale, and a pid may have gone to a stranger since.
                if (actual := process.ppid()) in (parent, root):
                    found.append((process, actual))
                    parents.append(pid)
    return found


def family(pid: int, max_age: float) -> list[psutil.Process]:
    """Return a process and its descendants, or nothing unless it descends from this process."""
    line = lineage(pid)
    if any(parent.pid == os.getpid() for parent in line[1:]):
        return [line[0], *(child for child, _ in below(pid, max_age))]
    return []


def lineage(pid: int) -> list[psutil.Process]:
    """Return a process and its ancestors, nearest first, or nothing if it cannot be seen."""
    with suppress(*VANISHED, ValueError):
        process = psutil.Process(pid)
        return [process, *process.parents()]
    return []


def own_start_time() -> float:
    return psutil.Process().create_time()


def is_running(pid: int, started: float) -> bool:
    with suppress(*VANISHED):
        process = psutil.Process(pid)
        # A start time is worked out from the boot time, which moves when the clock is adjusted.
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    return False


def counts_io() -> bool:
    """Whether this system says how many bytes a process has read and written."""
    with suppress(AttributeError, *VANISHED):
        return hasattr(psutil.Process().io_counters(), "read_chars")
    return False


def select(
    everything: Iterable[tuple[Process, int]], agent: int, selector: Selector
) -> list[Process]:
    """The processes that `selector` picks, with their POSIX sessions and their descendants.

    `everything` is as `below` gives it. The agent's own session is never taken, whatever is picked.
    """
    tree, picked = [], set()
    for process, parent in everything:
        with suppress(*VANISHED):
            session = session_of(process)
            tree.append((process, parent, session))
            if session != agent and selector(process):
                picked.add(session)
    owned: dict[int, Process] = {}
    for process, parent, session in tree:
        if session in picked or parent in owned:
            owned[process.pid] = process
    return list(owned.values())


def with_descendants(pid: int, everything: Iterable[Process]) -> list[Process]:
    """Pick a process and its descendants out of a tree that is listed parents first."""
    found: dict[int, Process] = {}
    for process in everything:
        with suppress(*VANISHED):
            if process.pid == pid or process.ppid() in found:
                found[process.pid] = process
    return list(found.values())


def session_of(process: Process) -> int:
    if isinstance(process, HostProcess):
        return process.session
    return os.getsid(process.pid)


def stdout_path(process: Process) -> str:
    if isinstance(process, HostProcess):
        return process.stdout
    if psutil.LINUX:
        return os.readlink(f"/proc/{process.pid}/fd/1")
    files = psutil.Process(process.pid).open_files()
    return next((file.path for file in files if file.fd == 1), "")


def snapshot_of(processes: Sequence[psutil.Process]) -> Snapshot:
    """Read what psutil can on any system. On Linux, `snapshot.take` reads far more."""
    states = []
    for process in processes:
        with suppress(*VANISHED), process.oneshot():
            states.append(_state_of(process))
    output, printed = "", None
    with suppress(*VANISHED, IndexError):
        if os.path.isfile(path := stdout_path(processes[0])):
            output, printed = procfs.read_tail(path), os.stat(path).st_size
    return Snapshot(tuple(states), output=output, printed=printed, is_local=True)


def _state_of(process: psutil.Process) -> ProcessState:
    times = process.cpu_times()
    children_cpu = times.children_user + times.children_system
    state = ProcessState(
        process.pid,
        " ".join(process.cmdline()) or process.name(),
        times.user + times.system + children_cpu,
        name=process.name(),
        parent=process.ppid(),
        age=time.time() - process.create_time(),
        # On macOS this is always 0, however much the children have used.
        children_cpu=children_cpu or None,
    )
    try:
        path = stdout_path(process)
        written = os.stat(path).st_size if os.path.isfile(path) else 0
        # Node hands its children Unix sockets as their standard streams.
        states = {socket.status for socket in process.net_connections("all") if socket.fd > 2}
    except psutil.AccessDenied:
        # It may run under sudo. We cannot see its work, and that is no proof that it does none.
        return attrs.evolve(state, connected=True)
    return attrs.evolve(
        state,
        written=written,
        connected=bool(states - {psutil.CONN_LISTEN}),
        listening=psutil.CONN_LISTEN in states,
    )


def memory_of(processes: Iterable[psutil.Process], limit: float) -> dict[int, int]:
    """Return the bytes that each process holds, by its pid."""
    if psutil.LINUX:
        return memory.held_by([process.pid for process in processes], limit)
    held = {}
    for process in processes:
        with suppress(*VANISHED):
            held[process.pid] = process.memory_info().rss
    return held


def marked(mark: str) -> list[psutil.Process]:
    """The processes that carry `mark` in their environment, which only ours can, and theirs."""
    found = {}
    for pid in psutil.pids():
        with suppress(*VANISHED):
            process = psutil.Process(pid)
            if mark in process.environ():
                found[pid] = process
    for index, pid in enumerate(list(found)):
        found.update({child.pid: child for child, _ in below(pid, max_age=1.0 if index else 0.0)})
    found.pop(os.getpid(), None)
    return list(found.values())


async def end(processes: Sequence[Process], grace: float = TERM_GRACE) -> list[Process]:
    """SIGTERM, then SIGKILL. Returns the survivors."""
    on_host = [process for process in processes if isinstance(process, HostProcess)]
    if on_host:
        return list(await on_host[0].link.end(on_host))
    return list(await _end_here(local(processes), grace))


def local(processes: Iterable[Process]) -> list[psutil.Process]:
    return [process for process in processes if isinstance(process, psutil.Process)]


async def _end_here(processes: list[psutil.Process], term_grace: float) -> list[psutil.Process]:
    for numbers, grace in (
        ((signal.SIGTERM, signal.SIGCONT), term_grace),
        ((signal.SIGKILL,), KILL_GRACE),
    ):
        if not processes:
            break
        processes = await wait_for_end(processes, grace, *numbers)
    return processes


async def wait_for_end(
    processes: list[psutil.Process], seconds: float, *numbers: int
) -> list[psutil.Process]:
    """Send these signals, if any, and return the processes that are alive after `seconds`."""
    with trio.move_on_after(seconds):
        processes = await send_signals(processes, *numbers)
        # They are not our children, so there is nothing to wait on.
        while processes := await send_signals(processes):  # noqa: ASYNC110
            await trio.sleep(0.02)
    return processes


def _age_order(process: psutil.Process) -> tuple[float, int]:
    try:
        return process.create_time(), process.pid
    except psutil.Error:
        return 0.0, process.pid


async def send_signals(processes: list[psutil.Process], *numbers: int) -> list[psutil.Process]:
    """Return the processes that were alive to get them."""

    def send() -> list[psutil.Process]:
        alive = []
        # Parents go first. A script whose child died first could carry on, or exit uncleanly.
        for process in sorted(processes, key=_age_order):
            # psutil checks the start time, so a pid that was reused is never signalled.
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    with suppress(psutil.AccessDenied):
                        for number in numbers:
                            process.send_signal(number)
                    alive.append(process)
        return alive

    # Not `in_thread`: ending a process must not queue behind measuring others.
    return await trio.to_thread.run_sync(send, abandon_on_cancel=True)


async def end_marked(mark: str) -> list[psutil.Process]:
    """The backstop for a tree whose reaper was killed, or that had no subreaper."""
    found: list[psutil.Process] = []
    for _ in range(3):  # one may fork while we end it
        found = await trio.to_thread.run_sync(marked, mark, abandon_on_cancel=True)
        if not found:
            break
        found = await _end_here(found, SWEEP_GRACE)
    return found
