"""Read a call's processes, what each of their threads waits for, and who is on the other side.

Everything here blocks. Whatever cannot be read becomes a wait that we cannot see, which makes the
call doubtful and never stuck.

This module and those that it imports are also sent to other hosts. So they need nothing but attrs
and the standard library, and they keep to the syntax of Python 3.9.
"""

import os
import signal
import stat
import struct
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import attrs

from .._core.diagnosis.novelty import TAIL
from .._core.diagnosis.snapshot import ProcessState, Snapshot, Thread
from . import procfs, syscalls
from .sources import Sources, socket_of, unseen

if TYPE_CHECKING:
    import psutil

MOST_OTHERS = 200
MOST_THREADS = 512
MOST_FILES = 8

_UNREADABLE = (OSError, ValueError, LookupError, OverflowError, struct.error)
_TICKS = os.sysconf("SC_CLK_TCK")
# A process that catches all of these catches every signal, which says nothing of any one.
_BLANKET = (signal.SIGXCPU, signal.SIGSYS, signal.SIGVTALRM)
# SIGINT is not among these, since Python and the shells catch it unasked.
_MESSAGES = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)


def take(processes: Sequence["psutil.Process"], max_age: float = 0.0) -> Snapshot:
    """`max_age` is how old a machine-wide table, such as that of sockets, may be."""
    if sys.platform != "linux":
        from . import tree

        samples = [attrs.asdict(sample) for sample in tree.measure(processes)]
        return Snapshot(tuple(ProcessState(**s, name=s["command"][:15]) for s in samples))
    return read([process.pid for process in processes], max_age)


def read(pids: list[int], max_age: float) -> Snapshot:
    """Take a snapshot on Linux."""
    return _Reader(pids, max_age).read()


def why_waits_are_hidden(pid: int) -> str | None:
    """Try to read the wait of a sleeping descendant, and say what is in the way, if anything."""
    if sys.platform != "linux":
        return "only Linux shows what a thread waits for"
    if os.uname().machine not in syscalls.TABLES:
        return f"the system calls of {os.uname().machine} are not known to us"
    try:
        procfs.read_text(f"/proc/{pid}/syscall")
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError as error:
        return f"a child's system calls cannot be read in /proc: {error.strerror}"
    return None


class _Reader:
    """Takes one snapshot."""

    def __init__(self, pids: list[int], max_age: float) -> None:
        self._pids = pids
        self._max_age = max_age
        self._descriptors: dict[int, dict[int, str]] = {}
        self._agents: Collection[int] = ()

    def read(self) -> Snapshot:
        self._agents = self._above_the_call()
        own = [state for pid in self._pids if (state := self._process(pid))]
        others = self._follow(own)
        own = [attrs.evolve(state, connected=self._is_connected(state)) for state in own]
        output, *files = self._written()
        return Snapshot(tuple(own), tuple(others), output, tuple(files))

    def _above_the_call(self) -> set[int]:
        """Return the processes between the call and us, which are the agent and its reaper."""
        found: set[int] = set()
        seen = {os.getpid(), *self._pids}
        # An orphan of the call hangs from the reaper, so no one process will do.
        for pid in self._pids:
            with suppress(*_UNREADABLE):
                while (pid := int(procfs.read_stat(pid)[1][1])) > 1 and pid not in seen:
                    seen.add(pid)
                    found.add(pid)
        return found

    def _follow(self, own: list[ProcessState]) -> list[ProcessState]:
        """Read each process that the call waits for, and each that those wait for in turn."""
        known = set(self._pids)
        queue = [pid for state in own for pid in _peers(state)]
        others: list[ProcessState] = []
        for pid in queue:
            if pid in known:
                continue
            known.add(pid)
            if len(others) == MOST_OTHERS:
                # An entry with no threads keeps a part of the graph from passing for the whole.
                return [*others, ProcessState(pid, "", name="one of too many to read")]
            if state := self._process(pid):
                others.append(state)
                queue += _peers(state)
                # Everything descends from init, and every other job descends from us.
                if pid not in (1, os.getpid()):
                    children = procfs.children_of(pid, self._max_age)
                    queue += (child for child in children if child != os.getpid())
        return others

    def _process(self, pid: int) -> ProcessState | None:
        """Return None for a process that has gone."""
        try:
            name, fields = procfs.read_stat(pid)
        except _UNREADABLE:
            return None
        if fields[0] in "ZX" and fields[17] == "1":
            return None
        state = ProcessState(
            pid,
            name,
            cpu=sum(map(int, fields[11:15])) / _TICKS,
            name=name,
            parent=int(fields[1]),
            age=time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / _TICKS,
        )
        # A process in uninterruptible sleep may hold the lock that reading its memory needs.
        if fields[0] != "D":
            with suppress(OSError):
                command = procfs.read_text(f"/proc/{pid}/cmdline").replace("\0", " ").strip()
                state = attrs.evolve(state, command=command or name)
        try:
            return self._with_details(state)
        except _UNREADABLE:
            return state  # It may be another user's, as it is under sudo.

    def _with_details(self, state: ProcessState) -> ProcessState:
        pid = state.pid
        descriptors = self._descriptors[pid] = procfs.descriptors(pid)
        counters = procfs.read_fields(f"/proc/{pid}/io")
        targets = {target for target in descriptors.values() if target.startswith("socket:")}
        sockets = [socket_of(target, self._max_age) for target in targets]
        tcp = [socket for socket in sockets if socket and socket.is_tcp]
        ports = tuple(sorted({socket.port for socket in tcp if socket.is_listening}))

        sources = Sources(pid, descriptors, self._agents, self._max_age)
        ids = os.listdir(f"/proc/{pid}/task")
        threads = []
        caught = 0
        for id in ids if len(ids) <= MOST_THREADS else ():
            with suppress(FileNotFoundError, ProcessLookupError):
                status = procfs.read_fields(f"/proc/{pid}/task/{id}/status")
                caught = int(status["SigCgt"], 16)
                threads.append(_thread(pid, int(id), status, sources))
        return attrs.evolve(
            state,
            read=int(counters["rchar"]),
            written=int(counters["wchar"]),
            listening=bool(ports),
            threads=tuple(threads),
            may_have_alarm=_may_have_alarm(pid, caught),
            handles_signals=_handles_signals(caught, threads),
            received=sum(socket.received for socket in tcp),
            sent=sum(socket.sent for socket in tcp),
            ports=ports,
        )

    def _is_connected(self, state: ProcessState) -> bool:
        """Whether it holds a connection that leads out of the call, or may do so unseen."""
        if not state.threads:
            return True
        for fd, target in self._descriptors[state.pid].items():
            # Node hands its children Unix sockets as their standard streams.
            if fd <= 2 or not target.startswith("socket:"):
                continue
            socket = socket_of(target, self._max_age)
            if socket is None or (socket.is_tcp and not socket.is_listening):
                return True
            if not socket.is_listening and not self._is_held_inside(f"socket:[{socket.peer}]"):
                return True
        return False

    def _is_held_inside(self, target: str) -> bool:
        for pid in (*self._pids, *self._agents):
            if pid not in self._descriptors:
                with suppress(OSError):
                    self._descriptors[pid] = procfs.descriptors(pid)
            if target in self._descriptors.get(pid, {}).values():
                return True
        return False

    def _written(self) -> list[str]:
        """Return the end of the call's output, and then that of each file that it is writing."""
        tails: dict[str, str] = {}
        output = ""
        for pid in self._pids:
            for fd, target in self._descriptors.get(pid, {}).items():
                if target not in tails and target.startswith("/") and len(tails) < MOST_FILES:
                    with suppress(OSError):
                        # A database is open for reading too, and its locks are best left alone.
                        if fd in (1, 2) or procfs.access(pid, fd) == (False, True):
                            tails[target] = _tail(f"/proc/{pid}/fd/{fd}")
                            if fd in (1, 2):
                                output = output or tails[target]
        return [output, *tails.values()]


def _thread(pid: int, id: int, status: dict[str, str], sources: Sources) -> Thread:
    folder = f"/proc/{pid}/task/{id}"
    runnable = 0.0
    with suppress(*_UNREADABLE):
        on_processor, in_queue, _ = procfs.read_text(f"{folder}/schedstat").split()
        runnable = (int(on_processor) + int(in_queue)) / 1e9
    thread = Thread(id, int(status["voluntary_ctxt_switches"]), runnable)

    state = status["State"][0]
    if state == "R":
        return attrs.evolve(thread, is_running=True)
    if state in ("T", "t"):
        return attrs.evolve(thread, sources=(unseen("a signal to go on, having been stopped"),))
    if state == "D":
        return attrs.evolve(thread, sources=(unseen("a disk or a device"),))
    with suppress(*_UNREADABLE):
        line = procfs.read_text(f"{folder}/syscall")
        if wait := syscalls.decode(line, syscalls.Memory(pid)):
            if wait.on == "pause" and not int(status["SigCgt"], 16):
                # Only a signal's handler can end a pause, and this process has none.
                return thread
            found, timeout = sources.of(wait)
            return attrs.evolve(thread, sources=found, timeout=timeout)
    what = "something that we cannot read"
    with suppress(OSError):
        place = procfs.read_text(f"{folder}/wchan")
        if place in ("wait_for_partner", "fifo_open"):
            what = "another process to open a named pipe"
        elif place not in ("", "0"):
            what += f", in the kernel's {place}"
    return attrs.evolve(thread, sources=(unseen(what),))


def _chose_to_catch(caught: int, number: int) -> bool:
    """`caught` has a bit for each signal that the process catches."""
    catches_all = all(caught >> (other - 1) & 1 for other in _BLANKET)
    return bool(caught >> (number - 1) & 1) and not catches_all


def _handles_signals(caught: int, threads: list[Thread]) -> bool:
    # Some shells catch SIGHUP unasked, so it says nothing of a process that waits for a child.
    is_parent = any(source.kind == "child" for thread in threads for source in thread.sources)
    numbers = _MESSAGES if is_parent else (*_MESSAGES, signal.SIGHUP)
    return any(_chose_to_catch(caught, number) for number in numbers)


def _may_have_alarm(pid: int, caught: int) -> bool:
    """`alarm` leaves no trace but a caught SIGALRM. The timers of `timer_create` are listed."""
    if _chose_to_catch(caught, signal.SIGALRM):
        return True
    with suppress(OSError):
        return bool(procfs.read_text(f"/proc/{pid}/timers"))
    return False


def _peers(state: ProcessState) -> Iterator[int]:
    for thread in state.threads:
        for source in thread.sources:
            yield from source.peers


def _tail(path: str) -> str:
    # Only a regular file is opened, since opening a terminal or a FIFO has effects of its own.
    file = os.stat(path)
    if not stat.S_ISREG(file.st_mode) or not file.st_size:
        return ""
    with open(path, "rb", buffering=0) as opened:
        # A character takes up to four bytes, and a tail that was cut must fill all of `TAIL`.
        opened.seek(max(0, file.st_size - 4 * TAIL))
        return opened.read(4 * TAIL).decode(errors="replace")[-TAIL:]
