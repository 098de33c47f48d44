"""Start nothing new on a machine that is short of memory or disk."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from .._watchdog.clock import Clock
from .settings import BatchSettings

LOOK_EVERY = 2.0
MB = 1 << 20
CGROUP = Path("/sys/fs/cgroup")


async def wait_for_headroom(
    clock: Clock,
    settings: BatchSettings,
    folders: Iterable[str],
    say: Callable[[str | None], object],
) -> None:
    """If it has to wait, `say` gets the reason, and then None when the wait is over."""
    if clock.simulated:  # a simulation must not depend on the machine that runs it
        return
    folders, said = list(folders), False
    try:
        while reason := await clock.run_blocking(lambda: shortage(settings, folders)):
            if not said:
                said = True
                say(reason)
            await trio.sleep(LOOK_EVERY)
    finally:
        if said:
            say(None)


def shortage(settings: BatchSettings, folders: Iterable[str]) -> str | None:
    if (free := available_memory() / MB) < (wanted := settings.min_memory_mb):
        return f"memory is low: {free:,.0f} MB is available, and min_memory_mb is {wanted:,.0f}"
    for folder in folders:
        with suppress(OSError):  # a job's directory may be for an earlier job to make
            if (free := shutil.disk_usage(folder).free / MB) < (wanted := settings.min_disk_mb):
                where = f"{free:,.0f} MB is free in {folder}"
                return f"disk is low: {where}, and min_disk_mb is {wanted:,.0f}"
    return None


def available_memory() -> int:
    """In a container, as on a CI runner, the machine's own figure can be far too hopeful."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # no cgroup v2, or "max" for no limit
        limit, used = (int((CGROUP / f"memory.{name}").read_text()) for name in ("max", "current"))
        stat = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        reclaimable = int(stat["inactive_file"]) + int(stat["active_file"])
        available = min(available, max(0, limit - used + reclaimable))
    return available
