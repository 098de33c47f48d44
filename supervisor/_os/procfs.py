"""Small readers of Linux's /proc, and the machine-wide tables that many looks can share."""

import os
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from .._core.diagnosis.novelty import TAIL
from . import reaper

T = TypeVar("T")

Holder = tuple[int, int]  # This is a pid, and one of its descriptors.


class SharedTable(Generic[T]):
    """A table that is costly to read. Hundreds of calls may fall due at once, and share a read."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._latest: tuple[float, T] | None = None

    def get(self, max_age: float) -> T:
        # This comes before the lock, so that a read which begins while we wait will do.
        oldest = time.monotonic() - max_age
        # A read that has blocked on some process must not block all the others behind it.
        is_ours = self._lock.acquire(timeout=2)
        try:
            if self._latest is None or self._latest[0] <= oldest:
                self._latest = time.monotonic(), self._read()
            return self._latest[1]
        finally:
            if is_ours:
                self._lock.release()


def read_text(path: str) -> str:
    """This takes a third of the time of `open`, which matters with hundreds of late calls."""
    fd = os.open(path, os.O_RDONLY)
    try:
        chunks = []
        while chunk := os.read(fd, 1 << 16):
            chunks.append(chunk)
        return b"".join(chunks).decode(errors="replace")
    finally:
        os.close(fd)


def read_tail(path: str) -> str:
    """Return the end of a file that a call is writing."""
    # Only a regular file is opened, since opening a terminal or a FIFO has effects of its own.
    file = os.stat(path)
    if not stat.S_ISREG(file.st_mode) or not file.st_size:
        return ""
    with open(path, "rb", buffering=0) as opened:
        # A character takes up to four bytes, and a tail that was cut must fill all of `TAIL`.
        opened.seek(max(0, file.st_size - 4 * TAIL))
        return opened.read(4 * TAIL).decode(errors="replace")[-TAIL:]


def read_fields(path: str) -> dict[str, str]:
    """Read a file whose lines are "name: value"."""
    lines = (line.partition(":") for line in read_text(path).splitlines())
    return {name: value.strip() for name, _, value in lines}


def descriptors(pid: int) -> dict[int, str]:
    """Return what each of a process's descriptors leads to. Raises `OSError` if that is hidden."""
    found = {}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            found[int(fd)] = os.readlink(f"/proc/{pid}/fd/{fd}")
    return found


def access(pid: int, fd: int) -> tuple[bool, bool]:
    """Whether a descriptor is open for reading, and whether it is open for writing."""
    mode = os.lstat(f"/proc/{pid}/fd/{fd}").st_mode
    return bool(mode & stat.S_IRUSR), bool(mode & stat.S_IWUSR)


def read_holders() -> dict[str, list[Holder]]:
    """Return which of the processes that we can see has each pipe, socket or file open."""
    holders: dict[str, list[Holder]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for fd, target in descriptors(int(name)).items():
                holders.setdefault(target, []).append((int(name), fd))
    return holders


def read_stat(pid: int) -> tuple[str, list[str]]:
    """Return a process's name, and the fields of /proc/PID/stat that follow it."""
    head, _, rest = read_text(f"/proc/{pid}/stat").rpartition(") ")
    return head.partition("(")[2], rest.split()


def is_alive(pid: int) -> bool:
    try:
        return read_stat(pid)[1][0] not in "ZX"
    except (OSError, IndexError):
        return False


def children_of(pid: int, max_age: float) -> list[int]:
    # The kernel's own list is far cheaper than a scan, but may miss a child while others exit. So
    # it serves for a look, which is repeated, and not for a kill, which has a `max_age` of 0.
    if not (max_age and LISTS_CHILDREN):
        return CHILDREN.get(max_age).get(pid, [])
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                found += map(int, read_text(f"/proc/{pid}/task/{thread}/children").split())
    return found


CHILDREN = SharedTable(reaper.children)
LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
