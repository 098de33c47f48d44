"""Read the system call in which a thread sleeps, and what its arguments say that it waits for."""

import os
import struct
import time
from typing import Literal

import attrs

from .._core.diagnosis.snapshot import Timeout

# The numbers are from the kernel's tables. Calls that block in the same way share a name here.
_X86_64 = {
    0: "read", 19: "read", 45: "read", 47: "read", 43: "read", 288: "read",
    1: "write", 20: "write", 44: "write", 46: "write",
    7: "poll", 271: "ppoll", 23: "select", 270: "pselect",
    232: "epoll", 281: "epoll", 441: "epoll_timespec",
    35: "nanosleep", 230: "clock_nanosleep", 202: "futex",
    61: "wait", 247: "wait", 34: "pause", 130: "pause", 128: "sigtimedwait",
    72: "fcntl", 73: "flock", 219: "restart", 257: "openat",
}  # fmt: skip
_ARM64 = {
    63: "read", 65: "read", 207: "read", 212: "read", 202: "read", 242: "read",
    64: "write", 66: "write", 206: "write", 211: "write",
    73: "ppoll", 72: "pselect", 22: "epoll", 441: "epoll_timespec",
    101: "nanosleep", 115: "clock_nanosleep", 98: "futex",
    260: "wait", 95: "wait", 133: "pause", 137: "sigtimedwait",
    25: "fcntl", 32: "flock", 128: "restart", 56: "openat",
}  # fmt: skip
TABLES = {"x86_64": _X86_64, "aarch64": _ARM64}

_MOST_DESCRIPTORS = 4096
_MOST_CLOCKS = 16
_POLLIN = 0x1
_TIMER_ABSTIME = 1
_FUTEX_WAIT, _FUTEX_WAIT_BITSET = 0, 9
_FUTEX_PRIVATE, _FUTEX_REALTIME = 128, 256
_F_SETLKW, _F_OFD_SETLKW = 7, 38


@attrs.frozen
class Wait:
    """What a sleeping thread has asked of the kernel."""

    on: Literal["descriptors", "futex", "shared futex", "child", "pause", "signal", "lock", "time"]
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    timeout: Timeout | None = None
    is_direct: bool = False
    """Whether it is in `read` or `write` itself, where a socket may have a timeout of its own."""


class Memory:
    """A process's memory, in which a system call's larger arguments lie. Reads raise `OSError`."""

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def read(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, address)

    def is_shared(self, address: int) -> bool:
        with open(f"/proc/{self._pid}/maps", "rb") as file:
            for line in file:
                span, permissions, *_ = line.split(maxsplit=2)
                start, end = (int(bound, 16) for bound in span.split(b"-"))
                if start <= address < end:
                    return permissions.endswith(b"s")
        return True


def path_being_opened(line: str, memory: Memory) -> str:
    """Return the path that a thread in `openat` has named, or nothing."""
    number, _, address, *_ = line.split()
    if TABLES.get(os.uname().machine, {}).get(int(number)) != "openat":
        return ""
    return os.fsdecode(memory.read(int(address, 16), 256).partition(b"\0")[0])


def decode(line: str, memory: Memory, machine: str = os.uname().machine) -> Wait | None:
    """Read a line of /proc/PID/task/TID/syscall. Return None for a call that we don't know."""
    number, *fields = line.split()
    if len(fields) != 8:
        return None
    *arguments, stack, _ = (int(field, 16) for field in fields)
    # A 32-bit program has other numbers, and only such a program's stack lies this low.
    if stack < 1 << 32:
        return None
    first, second, third, fourth, fifth, _ = arguments

    call = TABLES.get(machine, {}).get(int(number))
    if call == "restart":
        return _restarted(memory, first, second, third, fourth)
    if call == "read":
        return Wait("descriptors", reads=(first,), is_direct=True)
    if call == "write":
        return Wait("descriptors", writes=(first,), is_direct=True)
    if call == "poll":
        return _poll(memory, first, second, _milliseconds(third))
    if call == "ppoll":
        return _poll(memory, first, second, _relative(memory, third))
    if call == "select":
        return _select(memory, first, second, third, _relative(memory, fifth, unit=1e-6))
    if call == "pselect":
        return _select(memory, first, second, third, _relative(memory, fifth))
    if call == "epoll":
        return Wait("descriptors", reads=(first,), timeout=_milliseconds(fourth))
    if call == "epoll_timespec":
        return Wait("descriptors", reads=(first,), timeout=_relative(memory, fourth))
    if call == "nanosleep":
        return _sleep(_relative(memory, first))
    if call == "clock_nanosleep" and second & _TIMER_ABSTIME:
        return _sleep(_absolute(memory, third, clock=first))
    if call == "clock_nanosleep":
        return _sleep(_relative(memory, third))
    if call == "futex":
        return _futex(memory, first, second, fourth)
    if call == "wait":
        return Wait("child")
    if call == "pause":
        return Wait("pause")
    if call == "sigtimedwait":
        return Wait("signal", timeout=_relative(memory, third))
    if call == "flock":
        return Wait("lock", reads=(first,))
    if call == "fcntl" and second in (_F_SETLKW, _F_OFD_SETLKW):
        return Wait("lock", reads=(first,))
    return None


def _restarted(memory: Memory, first: int, second: int, third: int, fourth: int) -> Wait | None:
    """After SIGSTOP and SIGCONT, a wait with a timeout goes on as restart_syscall(2).

    Its arguments are still those of the first call, so their shape says which sleep that was. A
    sleep that asked for it has been told how much was left.
    """

    def is_address(argument: int) -> bool:
        return argument >= 1 << 32

    if first < _MOST_CLOCKS and not second and is_address(third):
        return _sleep(_relative(memory, fourth or third))
    if is_address(first) and is_address(second):
        return _sleep(_relative(memory, second))
    if is_address(first) and second & _FUTEX_PRIVATE and is_address(fourth):
        return _futex(memory, first, second, fourth)
    return None


def _milliseconds(argument: int) -> Timeout | None:
    is_negative = argument & 0x8000_0000
    return None if is_negative else Timeout((argument & 0xFFFF_FFFF) / 1000)


def _relative(memory: Memory, address: int, unit: float = 1e-9) -> Timeout | None:
    if not address:
        return None
    seconds, fraction = struct.unpack("=qq", memory.read(address, 16))
    return Timeout(seconds + fraction * unit)


def _absolute(memory: Memory, address: int, clock: int) -> Timeout | None:
    end = _relative(memory, address)
    if end is None:
        return None
    return Timeout(max(0.0, end.seconds - time.clock_gettime(clock)), is_remaining=True)


def _sleep(timeout: Timeout | None) -> Wait:
    """With no timeout this is `pause`, which arm64 has only as a poll of nothing."""
    if timeout is None:
        return Wait("pause")
    return Wait("time", timeout=attrs.evolve(timeout, is_sleep=True))


def _poll(memory: Memory, address: int, count: int, timeout: Timeout | None) -> Wait | None:
    if not count:
        return _sleep(timeout)
    if count > _MOST_DESCRIPTORS:
        return None
    entries = list(struct.iter_unpack("=ihh", memory.read(address, 8 * count)))
    reads = tuple(fd for fd, events, _ in entries if fd >= 0 and events & _POLLIN)
    writes = tuple(fd for fd, events, _ in entries if fd >= 0 and not events & _POLLIN)
    return Wait("descriptors", reads, writes, timeout)


def _select(
    memory: Memory, count: int, reads: int, writes: int, timeout: Timeout | None
) -> Wait | None:
    if count > _MOST_DESCRIPTORS:
        return None

    def members(address: int) -> tuple[int, ...]:
        if not (address and count):
            return ()
        bits = int.from_bytes(memory.read(address, (count + 7) // 8), "little")
        return tuple(fd for fd in range(count) if bits >> fd & 1)

    wait = Wait("descriptors", members(reads), members(writes), timeout)
    return wait if wait.reads or wait.writes else _sleep(timeout)


def _futex(memory: Memory, address: int, operation: int, timespec: int) -> Wait | None:
    command = operation & 0x7F
    if command == _FUTEX_WAIT:
        timeout = _relative(memory, timespec)
    elif command == _FUTEX_WAIT_BITSET:
        clock = time.CLOCK_REALTIME if operation & _FUTEX_REALTIME else time.CLOCK_MONOTONIC
        timeout = _absolute(memory, timespec, clock)
    else:
        return None
    # A join leaves out the private flag, although its futex lies in the process's own memory.
    is_shared = not operation & _FUTEX_PRIVATE and memory.is_shared(address)
    return Wait("shared futex" if is_shared else "futex", timeout=timeout)
