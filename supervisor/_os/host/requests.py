"""What the relay reads of its host's processes, and how it ends them. This runs on the host.

A process is named by its pid and its start, so that a pid which was reused is never signalled.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .. import memory, procfs, reaper

KILL_GRACE = 1.0

_TICKS = os.sysconf("SC_CLK_TCK")
_VANISHED = (OSError, IndexError)


class Requests:
    """Each public method is a request that may be made about one tree. It returns JSON data."""

    def __init__(self, root: int, env: Mapping[str, str], cwd: str) -> None:
        self._root = root
        self._env = env
        self._cwd = cwd

    def processes(self, max_age: float) -> list[dict[str, Any]]:
        found = []
        for pid in _below([self._root], max_age):
            with suppress(*_VANISHED):
                found.append(_describe(pid))
        return found

    def snapshot(self, pids: list[int], max_age: float) -> dict[str, Any]:
        import attrs  # Most jobs have no late call, and need not wait for these imports.

        from .. import snapshot

        return attrs.asdict(snapshot.read(pids, max_age))

    def memory(self, limit: float) -> list[tuple[int, int]]:
        return list(memory.held_by(_below([self._root], max_age=0.5), limit).items())

    def end(self, processes: list[list[int]], grace: float) -> list[int]:
        def alive() -> list[int]:
            return [pid for pid, start in processes if _start_of(pid) == start]

        return _end(alive, grace)

    def facts(self, agent: int, program: str) -> dict[str, Any]:
        """Describe the host, for `supervisor doctor`."""
        from .. import snapshot

        if os.sep in program:
            program = os.path.join(self._cwd, os.path.expanduser(program))
        return {
            "python": sys.version.split()[0],
            "search_path": self._env.get("PATH", os.defpath),
            "path": shutil.which(program, path=self._env.get("PATH", os.defpath)),
            "waits_hidden": snapshot.why_waits_are_hidden(agent),
        }


def end_descendants() -> list[int]:
    """End what a reaper that was killed has left to the relay, and return the survivors."""
    return _end(lambda: list(filter(procfs.is_alive, reaper.descendants())), grace=0.5)


def end_marked(mark: str, *, spare: "str | None") -> list[int]:
    """End the trees that carry `mark`, unless its value is `spare`, and return the survivors."""
    known: dict[int, int | None] = {}

    def alive() -> list[int]:
        marked = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                if _environment(pid).get(mark) not in (None, spare):
                    marked.append(pid)
        # A process without the mark is remembered, since its marked parent may be the first to go.
        for pid in (*marked, *_below(marked, max_age=0.0)):
            known.setdefault(pid, _start_of(pid))
        return [pid for pid, start in known.items() if start and _start_of(pid) == start]

    return _end(alive, reaper.TERM_GRACE)


def _end(alive: Callable[[], list[int]], grace: float) -> list[int]:
    pids = alive()
    _signal(pids, signal.SIGTERM, signal.SIGCONT)
    patience = time.monotonic() + grace
    while pids and time.monotonic() < patience + KILL_GRACE:
        time.sleep(0.02)
        pids = alive()
        if time.monotonic() > patience:
            _signal(pids, signal.SIGKILL)
    return pids


def _signal(pids: Iterable[int], *numbers: int) -> None:
    for pid in pids:
        with suppress(OSError):
            for number in numbers:
                os.kill(pid, number)


def _below(roots: Sequence[int], max_age: float) -> list[int]:
    """Return the descendants of `roots`, parents first."""
    table = procfs.CHILDREN.get(0.0) if roots and not max_age else None
    found = list(roots)
    for parent in found:
        children = procfs.children_of(parent, max_age) if table is None else table.get(parent, ())
        found += [pid for pid in children if pid not in found]
    return found[len(roots) :]


def _start_of(pid: int) -> "int | None":
    """Return None for a process that has gone."""
    with suppress(*_VANISHED):
        fields = procfs.read_stat(pid)[1]
        # A process whose main thread has exited looks like a zombie, while its others run on.
        if fields[0] not in "ZX" or fields[17] != "1":
            return int(fields[19])
    return None


def _environment(pid: int) -> dict[str, str]:
    # A process in uninterruptible sleep may hold the lock that reading its memory needs.
    if procfs.read_stat(pid)[1][:1] == ["D"]:
        return {}
    entries = procfs.read_text(f"/proc/{pid}/environ").split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def _describe(pid: int) -> dict[str, Any]:
    name, fields = procfs.read_stat(pid)
    start = int(fields[19])
    row: dict[str, Any] = {
        "pid": pid,
        "start": start,
        "name": name,
        "parent": int(fields[1]),
        "session": int(fields[3]),
        "age": time.clock_gettime(time.CLOCK_BOOTTIME) - start / _TICKS,
        "argv": [],
        "env": {},
        "stdout": "",
    }
    if fields[0] != "D":
        with suppress(OSError):  # It may be another user's, as it is under sudo.
            row["argv"] = procfs.read_text(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
            row["env"] = _environment(pid)
    with suppress(OSError):
        row["stdout"] = os.readlink(f"/proc/{pid}/fd/1")
    return row
