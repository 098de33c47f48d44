"""How much memory processes hold, on Linux. This blocks, and is also sent to other hosts."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from . import procfs

# Pages that are backed by a file are left out, since the kernel can drop those at any time.
_ROUGH = ("RssAnon", "RssShmem", "VmSwap")
_EXACT = ("Pss_Anon", "Pss_Shmem", "SwapPss")

# This flag in /proc/PID/stat marks a process that was forked, and has started no program since.
_FORKED_WITHOUT_EXEC = 0x40
_NEW_SECONDS = 1.0
_SECOND_READ_AFTER = 0.1


def held_by(pids: Iterable[int], limit: float) -> dict[int, int]:
    """Return the bytes that each process holds. They add up to over `limit` only if that is sure.

    The rough figure counts a page once for each process that shares it, as forked workers do. The
    exact one shares the page out, but costs a walk through each process's memory.
    """
    held = {}
    for pid in pids:
        with suppress(OSError, KeyError):  # It has gone, or is a zombie.
            held[pid] = _rough_share_of(pid)
    # Processes are read one by one. If workers exit meanwhile, their shares of a page pass to those
    # that are read later, and count twice. So only what a second reading also finds is believed.
    for pause in (0.0, _SECOND_READ_AFTER):
        if sum(held.values()) <= limit:
            break
        time.sleep(pause)
        held = {pid: _share_of(pid, at_most=size) for pid, size in held.items()}
    return held


def _rough_share_of(pid: int) -> int:
    try:
        return _add_up(f"/proc/{pid}/status", _ROUGH)
    except KeyError:  # Linux before 4.5, and kernels that imitate it, give only the whole size.
        return _add_up(f"/proc/{pid}/status", ("VmRSS",))


def _share_of(pid: int, *, at_most: int) -> int:
    try:
        if _is_new_fork(pid):
            return 0
        return min(at_most, _add_up(f"/proc/{pid}/smaps_rollup", _EXACT))
    except (ProcessLookupError, IndexError):  # It is exiting, and has let go of its memory.
        return 0
    except (OSError, KeyError):  # It may be another user's, or the kernel may be too old to say.
        return at_most if procfs.is_alive(pid) else 0


def _is_new_fork(pid: int) -> bool:
    """Until a child of vfork starts its program, it reports all its parent's memory as its own."""
    fields = procfs.read_stat(pid)[1]
    started = int(fields[19]) / os.sysconf("SC_CLK_TCK")
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - started
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC) and age < _NEW_SECONDS


def _add_up(path: str, names: Iterable[str]) -> int:
    fields = procfs.read_fields(path)
    return 1024 * sum(int(fields[name].split()[0]) for name in names)
