"""How much memory processes hold, on Linux. This blocks, and is also sent to other hosts."""

from collections.abc import Iterable
from contextlib import suppress

from . import procfs

# Pages that are backed by a file are left out, since the kernel can drop those at any time.
_ROUGH = ("RssAnon", "RssShmem", "VmSwap")
_EXACT = ("Pss_Anon", "Pss_Shmem", "SwapPss")


def held_by(pids: Iterable[int], limit: float) -> dict[int, int]:
    """Return the bytes that each process holds. If they add up to over `limit`, they are exact.

    The rough figure counts a page once for each process that shares it, as forked workers do. The
    exact one shares the page out, but costs a walk through each process's memory.
    """
    held = {}
    for pid in pids:
        with suppress(OSError, KeyError):  # It has gone, or is a zombie.
            held[pid] = _add_up(f"/proc/{pid}/status", _ROUGH)
    if sum(held.values()) > limit:
        for pid in held:
            try:
                held[pid] = _add_up(f"/proc/{pid}/smaps_rollup", _EXACT)
            except (OSError, KeyError):
                if not procfs.is_alive(pid):
                    held[pid] = 0
    return held


def _add_up(path: str, names: Iterable[str]) -> int:
    fields = procfs.read_fields(path)
    return 1024 * sum(int(fields[name].split()[0]) for name in names)
