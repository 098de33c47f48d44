"""Find, measure and end processes. The plain functions block, and are run through `in_thread`."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import psutil
import trio

from .._core.evidence import ProcessSample, Sample
from . import reaper

T = TypeVar("T")
Selector = Callable[[psutil.Process], bool]

VANISHED = (psutil.Error, OSError)
THREADS = 2
TERM_GRACE = 0.5
KILL_GRACE = 1.0

_threads = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("process threads", None)


async def in_thread(function: Callable[[], T]) -> T:
    limiter = _threads.get()
    if limiter is None:
        _threads.set(limiter := trio.CapacityLimiter(THREADS))
    # Reading about a process in uninterruptible sleep can block for ever.
    return await trio.to_thread.run_sync(function, limiter=limiter, abandon_on_cancel=True)


class _Table:
    """Who is whose child. Hundreds of calls may fall due at once, and one scan serves them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = -float("inf")
        self._children: dict[int, list[int]] = {}

    def children(self, max_age: float) -> dict[int, list[int]]:
        oldest = time.monotonic() - max_age  # so a scan that begins while we wait will do
        with self._lock:
            if self._read_at <= oldest:
                began = time.monotonic()
                self._children = reaper.children() if psutil.LINUX else _children_by_psutil()
                self._read_at = began
            return self._children


def _children_by_psutil() -> dict[int, list[int]]:
    """Several times slower than the reaper's reading of /proc."""
    children: dict[int, list[int]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process.pid)
    return children


_table = _Table()


def below(root: int, max_age: float = 0.0) -> list[tuple[psutil.Process, int]]:
    """Each descendant of `root` with its parent's pid, parents first."""
    children, found, parents = _table.children(max_age), [], [root]
    for parent in parents:
        for pid in children.get(parent, ()):
            with suppress(*VANISHED):
                process = psutil.Process(pid)
                # The table may be stale, and a pid may have gone to a stranger since.
                if (actual := process.ppid()) in (parent, root):
                    found.append((process, actual))
                    parents.append(pid)
    return found


def select(root: int, agent: int, selector: Selector, max_age: float) -> list[psutil.Process]:
    """The processes that `selector` picks, with their POSIX sessions and their descendants.

    The agent's own session is never taken, whatever is picked.
    """
    tree, picked = [], set()
    for process, parent in below(root, max_age):
        with suppress(*VANISHED):
            session = os.getsid(process.pid)
            tree.append((process, parent, session))
            if session != agent and selector(process):
                picked.add(session)
    owned: dict[int, psutil.Process] = {}
    for process, parent, session in tree:
        if session in picked or parent in owned:
            owned[process.pid] = process
    return list(owned.values())


def stdout_path(process: psutil.Process) -> str:
    if psutil.LINUX:
        return os.readlink(f"/proc/{process.pid}/fd/1")
    return next((file.path for file in process.open_files() if file.fd == 1), "")


def measure(processes: Iterable[psutil.Process]) -> Sample:
    samples = []
    for process in processes:
        with suppress(*VANISHED), process.oneshot():
            samples.append(_measure(process))
    return tuple(samples)


def _measure(process: psutil.Process) -> ProcessSample:
    times = process.cpu_times()
    cpu = times.user + times.system + times.children_user + times.children_system
    command = " ".join(process.cmdline()) or process.name()
    try:
        if psutil.LINUX:
            counters = process.io_counters()
            read, written = counters.read_chars, counters.write_chars
        else:
            path = stdout_path(process)
            read, written = 0, os.stat(path).st_size if path else 0
        connected, listening = _sockets(process)
    except psutil.AccessDenied:
        # Under sudo, say. We cannot see its work, and that is no proof that it does none.
        return ProcessSample(process.pid, command, cpu, connected=True)
    return ProcessSample(process.pid, command, cpu, read, written, connected, listening)


def _sockets(process: psutil.Process) -> tuple[bool, bool]:
    """Whether it holds a connection that it opened, and whether it listens on a port."""
    if psutil.LINUX and not _has_socket(process.pid):
        return False, False  # which saves parsing the machine's socket tables
    connected = listening = False
    for socket in process.net_connections("all"):
        if socket.status == psutil.CONN_LISTEN:
            listening = True
        elif socket.status == psutil.CONN_ESTABLISHED:
            connected = True
        # Node hands its children Unix sockets as their standard streams.
        elif socket.fd > 2 and socket.family.name == "AF_UNIX" and not socket.laddr:
            connected = connected or _has_foreign_peer(process, socket.fd)
    return connected, listening


def _has_socket(pid: int) -> bool:
    return any(target.startswith("socket:") for fd, target in _descriptors(pid).items() if fd > 2)


def _has_foreign_peer(process: psutil.Process, fd: int) -> bool:
    """Tell a client of a daemon, such as docker's, from a socket pair or an inherited socket."""
    if not psutil.LINUX:
        return True
    own = _descriptors(process.pid)
    target = own.get(fd, "")
    parents = set(_descriptors(process.ppid()).values())
    if not target.startswith("socket:[") or target in parents:
        return False
    # The two ends of a pair are made together, and get neighbouring inodes. Every asyncio loop
    # holds a pair, and a shell keeps the end that was its stdin. Neither leads anywhere.
    inode = int(target[8:-1])
    return not {f"socket:[{inode - 1}]", f"socket:[{inode + 1}]"} & {*own.values(), *parents}


def _descriptors(pid: int) -> dict[int, str]:
    found = {}
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                found[int(fd)] = os.readlink(f"/proc/{pid}/fd/{fd}")
    return found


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


async def end(processes: list[psutil.Process]) -> list[psutil.Process]:
    """SIGTERM, then SIGKILL. Returns the survivors."""
    for numbers, grace in (
        ((signal.SIGTERM, signal.SIGCONT), TERM_GRACE),
        ((signal.SIGKILL,), KILL_GRACE),
    ):
        if not processes:
            break
        with trio.move_on_after(grace):
            processes = await _signal(processes, *numbers)
            # They are not our children, so there is nothing to wait on.
            while processes := await _signal(processes):  # noqa: ASYNC110
                await trio.sleep(0.02)
    return processes


async def _signal(processes: list[psutil.Process], *numbers: int) -> list[psutil.Process]:
    def send() -> list[psutil.Process]:
        alive = []
        for process in processes:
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
        found = await end(found)
    return found
