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

from .._core.diagnosis.snapshot import ProcessState, Snapshot, Source, Thread
from . import procfs, syscalls
from .sources import Sources, socket_of, unseen

if TYPE_CHECKING:
    import psutil

MOST_OTHERS = 200
MOST_THREADS = 512
MOST_FILES = 8

_WAKE_UP = 8  # An event loop writes this many bytes to its eventfd, each time that it wakes itself.
_UNREADABLE = (OSError, ValueError, LookupError, OverflowError, struct.error)
_TICKS = os.sysconf("SC_CLK_TCK")
# A process that catches all of these catches every signal, which says nothing of any one.
_BLANKET = (signal.SIGXCPU, signal.SIGSYS, signal.SIGVTALRM)
# SIGINT is not among these, since Python and the shells catch it unasked.
_MESSAGES = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)


def take(
    processes: Sequence["psutil.Process"], max_age: float = 0.0, *, under_agent: bool = True
) -> Snapshot:
    """`max_age` is how old a machine-wide table, such as that of sockets, may be.

    `under_agent` says that whatever stands between the processes and us is an agent or a reaper.
    """
    if sys.platform != "linux":
        from . import tree

        return tree.snapshot_of(processes)
    taken = _Reader([process.pid for process in processes], max_age, under_agent).read()
    return attrs.evolve(taken, is_local=True)


def read(pids: list[int], max_age: float) -> Snapshot:
    """Take a snapshot on another host."""
    return _Reader(pids, max_age, under_agent=True).read()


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

    def __init__(self, pids: list[int], max_age: float, under_agent: bool) -> None:
        self._pids = pids
        self._under_agent = under_agent
        self._max_age = max_age
        self._descriptors: dict[int, dict[int, str]] = {}
        self._agents: Collection[int] = ()

    def read(self) -> Snapshot:
        self._agents = self._above_the_call() if self._under_agent else ()
        own = [state for pid in self._pids if (state := self._process(pid))]
        others = self._follow(own)
        own = [
            attrs.evolve(
                state, connected=self._is_connected(state), fed_by=self._feeders(state, own)
            )
            for state in own
        ]
        output, *files = self._written()
        return Snapshot(
            tuple(own),
            tuple(others),
            output,
            tuple(files),
            printed=self._printed(),
            stored=self._stored(),
        )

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
            children_cpu=sum(map(int, fields[13:15])) / _TICKS,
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
        said = int(counters["wchar"])
        if "anon_inode:[eventfd]" in descriptors.values():
            said -= _WAKE_UP * int(counters["syscw"])
        return attrs.evolve(
            state,
            said=said,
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

    def _feeders(self, state: ProcessState, own: list[ProcessState]) -> tuple[int, ...]:
        """If a process is a later stage of a pipeline, return those that write to its stdin."""
        stdin = self._descriptors.get(state.pid, {}).get(0, "")
        if not stdin.startswith("pipe:") or any(other.parent == state.pid for other in own):
            return ()
        sources = (source for thread in state.threads for source in thread.sources)
        peers = next((source.peers for source in sources if source.kind == "pipe"), ())
        # A worker reads its orders from its parent.
        is_stage = state.parent not in peers and set(peers) <= set(self._pids)
        feeds_it = any(stdin in self._descriptors.get(pid, {}).values() for pid in peers)
        return peers if is_stage and feeds_it else ()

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
                            tails[target] = procfs.read_tail(f"/proc/{pid}/fd/{fd}")
                            if fd in (1, 2):
                                output = output or tails[target]
        return [output, *tails.values()]

    def _printed(self) -> int | None:
        with suppress(OSError, IndexError):
            file = os.stat(f"/proc/{self._pids[0]}/fd/1")
            if stat.S_ISREG(file.st_mode):
                return file.st_size
        return None

    def _stored(self) -> int:
        sizes: dict[str, int] = {}
        for pid in self._pids:
            descriptors = self._descriptors.get(pid, {})
            streams = descriptors.get(1), descriptors.get(2)
            for fd, target in descriptors.items():
                # A file with no name is scratch space, such as pytest keeps for captured output.
                is_named = target.startswith("/") and not target.endswith(" (deleted)")
                if is_named and target not in streams and len(sizes) < MOST_FILES:
                    with suppress(OSError):
                        if procfs.access(pid, fd) == (True, True):
                            sizes[target] = os.stat(f"/proc/{pid}/fd/{fd}").st_size
        return sum(sizes.values())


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
        stopped = Source("neglect", "has been stopped, and waits for a signal to go on")
        return attrs.evolve(thread, sources=(stopped,))
    if state == "D":
        return attrs.evolve(thread, sources=(unseen("a disk or a device"),))
    line = ""
    with suppress(*_UNREADABLE):
        line = procfs.read_text(f"{folder}/syscall")
        if wait := syscalls.decode(line, syscalls.Memory(pid)):
            if wait.on == "pause" and not int(status["SigCgt"], 16):
                # Only a signal's handler can end a pause, and this process has none.
                return thread
            found, timeout = sources.of(wait)
            piped = None
            if wait.reads and {source.kind for source in found} == {"pipe"}:
                piped = int(procfs.read_fields(f"{folder}/io")["rchar"])
            return attrs.evolve(thread, sources=found, timeout=timeout, piped=piped)
    what = "something that we cannot read"
    with suppress(OSError):
        place = procfs.read_text(f"{folder}/wchan")
        if place in ("wait_for_partner", "fifo_open"):
            return attrs.evolve(thread, sources=(_unopened_pipe(pid, line),))
        if place not in ("", "0"):
            what += f", in the kernel's {place}"
    return attrs.evolve(thread, sources=(unseen(what),))


def _unopened_pipe(pid: int, line: str) -> Source:
    name = ""
    with suppress(*_UNREADABLE):
        name = os.path.basename(syscalls.path_being_opened(line, syscalls.Memory(pid)))
    pipe = f"the named pipe {name}" if name else "a named pipe"
    return Source("neglect", f"waits to open {pipe}, whose other end nobody has open")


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
