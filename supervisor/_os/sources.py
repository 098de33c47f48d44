"""Follow a thread's wait to its other side: who holds the lock, the pipe's end or the socket."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from .._core.diagnosis.snapshot import Source, SourceKind, Timeout
from . import procfs
from .procfs import Holder, SharedTable
from .sockets import Socket, read_sockets
from .syscalls import Wait

_holders = SharedTable(procfs.read_holders)
_sockets = SharedTable(read_sockets)

_OWN = Source("own", "waits for one of its own threads", sealed=True)
_MASTERS = ("/dev/ptmx", "/dev/pts/ptmx")
_IN_EPOLL = re.compile(r"^tfd:\s*(\d+) events:\s*([0-9a-f]+)", re.MULTILINE)
_EPOLLIN = 0x1
_DEEPEST_EPOLL = 3


def unseen(what: str) -> Source:
    return Source("unseen", f"waits for {what}")


def socket_of(target: str, max_age: float) -> Socket | None:
    """Look up a descriptor's target, such as "socket:[123]"."""
    return _sockets.get(max_age).get(int(target[len("socket:[") : -1]))


class Sources:
    """Resolves the waits of one process, during one look. Its methods block."""

    def __init__(
        self, pid: int, descriptors: dict[int, str], agents: Collection[int], max_age: float
    ) -> None:
        """`agents` are the agent's own processes. They are always busy with something else."""
        self._pid = pid
        self._descriptors = descriptors
        self._agents = agents
        self._max_age = max_age

    def of(self, wait: Wait) -> tuple[tuple[Source, ...], Timeout | None]:
        """Return what can end the wait, and its earliest timeout. A descriptor can be a timer."""
        found = list(self._follow(wait))
        timeouts = [item for item in (*found, wait.timeout) if isinstance(item, Timeout)]
        sources = dict.fromkeys(item for item in found if isinstance(item, Source))
        return tuple(sources), min(timeouts, key=lambda timeout: timeout.seconds, default=None)

    def _follow(self, wait: Wait) -> Iterator[Source | Timeout]:
        if wait.on == "futex":
            yield _OWN
        elif wait.on == "shared futex":
            yield unseen("a lock or a semaphore that it shares with other processes")
        elif wait.on in ("child", "pause", "signal"):
            yield self._children()
        elif wait.on == "lock":
            yield self._lock(wait.reads[0])
        elif wait.on == "descriptors":
            for fd in wait.reads:
                yield from self._descriptor(fd, reading=True, is_direct=wait.is_direct)
            for fd in wait.writes:
                yield from self._descriptor(fd, reading=False, is_direct=wait.is_direct)

    def _descriptor(
        self, fd: int, *, reading: bool, is_direct: bool = False, depth: int = 0
    ) -> Iterator[Source | Timeout]:
        target = self._descriptors.get(fd, "a descriptor that has been closed")
        if target.startswith("pipe:"):
            yield self._pipe(fd, reading=reading)
        elif target.startswith("socket:"):
            # A standard stream is only a pipe that Node has made, and has no timeout of its own.
            yield self._socket(target, may_time_out=is_direct and fd > 2)
        elif target in _MASTERS or target.startswith("/dev/pts/"):
            yield self._terminal(fd, target)
        elif target == "anon_inode:[eventpoll]" and depth < _DEEPEST_EPOLL:
            for inner, events in _IN_EPOLL.findall(self._info(fd)):
                is_read = bool(int(events, 16) & _EPOLLIN)
                yield from self._descriptor(int(inner), reading=is_read, depth=depth + 1)
        elif target == "anon_inode:[eventfd]":
            yield unseen("a request that it has given to io_uring") if self._uses_ring() else _OWN
        elif target == "anon_inode:[timerfd]":
            yield self._timer(fd)
        elif target == "anon_inode:inotify":
            is_watching = "inotify wd:" in self._info(fd)
            yield Source("files", "watches files") if is_watching else _OWN
        elif target == "anon_inode:[signalfd]":
            yield self._children()
        elif target == "anon_inode:[pidfd]":
            pid = procfs.read_fields(f"/proc/{self._pid}/fdinfo/{fd}").get("Pid", "-1")
            yield self._between("child", "waits for", [int(pid)], "a process")
        elif stat.S_ISFIFO(os.stat(f"/proc/{self._pid}/fd/{fd}").st_mode):
            yield self._pipe(fd, reading=reading)
        elif target == "/dev/tty":
            yield unseen("somebody to type on its terminal" if reading else "its terminal")
        else:
            yield unseen(target.removeprefix("anon_inode:"))

    def _uses_ring(self) -> bool:
        """Whether the kernel has a request in hand, at whose end it may signal an eventfd."""
        for fd in self._descriptors_to("anon_inode:[io_uring]"):
            info = self._info(fd)
            taken, done = (re.search(rf"{name}:\s*(\d+)", info) for name in ("SqHead", "CqTail"))
            # A request that completes many times stays in the list of those that poll.
            if not (taken and done) or taken[1] != done[1] or "op=" in info:
                return True
        return False

    def _children(self) -> Source:
        """A process that waits for a signal and has children is a shell that waits for them."""
        children = [
            pid for pid in procfs.children_of(self._pid, self._max_age) if procfs.is_alive(pid)
        ]
        if not children:
            return unseen("a signal")
        return Source("child", "waits for", tuple(children), sealed=True)

    def _pipe(self, fd: int, *, reading: bool) -> Source:
        others = []
        for pid, its_fd in self._sharers_of(fd):
            with suppress(OSError):
                reads, writes = procfs.access(pid, its_fd)
                if writes if reading else reads:
                    others.append(pid)
        words = "waits to read a pipe that is written by"
        if not reading:
            words = "is blocked writing to a pipe that is read by"
        # Anyone may open a pipe that has a name.
        is_nameless = self._descriptors[fd].startswith("pipe:")
        if not is_nameless and set(others) <= {self._pid}:
            name = os.path.basename(self._descriptors[fd])
            return Source("neglect", f"waits on the named pipe {name}, which nobody else has open")
        return self._between("pipe", words, others, "a pipe", sealed=is_nameless)

    def _socket(self, target: str, *, may_time_out: bool) -> Source:
        socket = socket_of(target, self._max_age)
        if socket is None:
            return unseen("a socket whose other side we cannot see")
        if socket.is_listening or socket.is_inbound:
            return Source("port", "waits for a client")
        what = f"a connection to {socket.remote}" if socket.is_tcp else "a socket"
        others = [pid for pid, _ in self._holders_of(f"socket:[{socket.peer}]")]
        words = f"waits on {what}, whose other side is"
        return self._between("socket", words, others, what, sealed=not may_time_out)

    def _terminal(self, fd: int, target: str) -> Source:
        if target in _MASTERS:
            number = _terminal_number((self._pid, fd))
            slaves = self._holders_of(f"/dev/pts/{number}")
            terminal = _terminal_of((self._pid, fd))
            others = [holder[0] for holder in slaves if _file_of(holder) == terminal]
            words = "waits for output on the terminal of"
        else:
            masters = [holder for name in _MASTERS for holder in self._holders_of(name)]
            terminal = _file_of((self._pid, fd))
            others = [holder[0] for holder in masters if _terminal_of(holder) == terminal]
            words = "waits for input on a terminal that is held by"
        # A process that holds both ends is offering the terminal to whoever opens it by its name.
        if set(others) == {self._pid}:
            others = []
        return self._between("terminal", words, others, "a terminal")

    def _lock(self, fd: int) -> Source:
        target = self._descriptors.get(fd, "")
        # /proc/locks names whoever took a lock, and fdinfo shows whoever has it now. They differ
        # when a shell has had `flock` take a lock for it, or when the holder is another user.
        others = _lock_takers(os.stat(f"/proc/{self._pid}/fd/{fd}"))
        for pid, its_fd in self._sharers_of(fd):
            with suppress(OSError):
                if "\nlock:" in procfs.read_text(f"/proc/{pid}/fdinfo/{its_fd}"):
                    others.append(pid)
        name = os.path.basename(target)
        if "FLOCK" not in "".join(map(self._info, self._descriptors_to(target))):
            # Its own record locks never block a process, so the holder is one that we cannot see.
            others = [pid for pid in others if pid != self._pid]
        return self._between("lock", f"waits for {name}, held by", others, f"the lock {name}")

    def _timer(self, fd: int) -> Source | Timeout:
        fields = procfs.read_fields(f"/proc/{self._pid}/fdinfo/{fd}")
        seconds, nanoseconds = map(int, re.findall(r"\d+", fields["it_value"]))
        if seconds or nanoseconds:
            return Timeout(seconds + nanoseconds / 1e9, is_remaining=True)
        return _OWN

    def _between(
        self, kind: SourceKind, words: str, pids: Iterable[int], what: str, *, sealed: bool = True
    ) -> Source:
        peers = tuple(pid for pid in dict.fromkeys(pids) if pid > 0)
        if not peers:
            return unseen(f"{what}, whose other side we cannot see")
        # We ourselves hold the standard streams of a function agent's call.
        is_ours = os.getpid() in peers and kind in ("pipe", "terminal")
        if is_ours or any(pid in self._agents for pid in peers):
            return unseen(f"{what}, whose other side is the agent")
        if peers == (self._pid,) and sealed:
            return _OWN
        return Source(kind, words, peers, sealed)

    def _holders_of(self, target: str) -> list[Holder]:
        return _holders.get(self._max_age).get(target, [])

    def _sharers_of(self, fd: int) -> list[Holder]:
        """Return who has the same file open. In another sandbox, its path may name another."""
        file = _file_of((self._pid, fd))
        holders = self._holders_of(self._descriptors[fd])
        return [holder for holder in holders if _file_of(holder) == file]

    def _descriptors_to(self, target: str) -> list[int]:
        return [fd for fd, other in self._descriptors.items() if other == target]

    def _info(self, fd: int) -> str:
        return procfs.read_text(f"/proc/{self._pid}/fdinfo/{fd}")


def _file_of(holder: Holder) -> tuple[int, int] | None:
    pid, fd = holder
    return _identity(f"/proc/{pid}/fd/{fd}")


def _terminal_of(master: Holder) -> tuple[int, int] | None:
    """Each sandbox and container numbers its own terminals from 0."""
    pid, _ = master
    return _identity(f"/proc/{pid}/root/dev/pts/{_terminal_number(master)}")


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        file = os.stat(path)
        return file.st_dev, file.st_ino
    return None


def _terminal_number(master: Holder) -> str | None:
    pid, fd = master
    with suppress(OSError):
        return procfs.read_fields(f"/proc/{pid}/fdinfo/{fd}").get("tty-index")
    return None


def _lock_takers(file: os.stat_result) -> list[int]:
    place = f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino}"
    takers = []
    # A line is "1: FLOCK ADVISORY WRITE 412 08:01:1234 0 EOF", and a waiter's has "->" in it.
    for line in procfs.read_text("/proc/locks").splitlines():
        fields = line.split()
        if fields[5:6] == [place] and procfs.is_alive(int(fields[4])):
            takers.append(int(fields[4]))
    return takers
