"""Keep track of a tree on a system that has no subreaper, such as macOS.

There an orphan loses its link to us, and the environment of the system's own programs is hidden,
so a detached `/bin/sh` shows no mark either. What still ties it to the tree is that we saw it
there, or that it is in a POSIX session which we saw there.
"""

import os
from contextlib import suppress
from typing import NoReturn

import psutil
import trio

from . import tree
from .procfs import SharedTable

POLL_SECONDS = 0.5


def _read_sessions() -> dict[int, list[int]]:
    members: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with suppress(OSError):
            members.setdefault(os.getsid(pid), []).append(pid)
    return members


_sessions = SharedTable(_read_sessions)


class Kin:
    """The processes that have descended from one reaper."""

    def __init__(self) -> None:
        self._seen: set[psutil.Process] = set()

    async def follow(self, root: int) -> NoReturn:
        while True:
            await trio.sleep(POLL_SECONDS)
            await tree.in_thread(lambda: self.update(root, POLL_SECONDS / 2))

    def update(self, root: int, max_age: float) -> list[psutil.Process]:
        """Return those that are alive. This blocks."""
        # psutil compares start times, so a pid that has gone to a stranger drops out here.
        found = {process for process in self._seen if process.is_running()}
        found.update(process for process, _ in tree.below(root, max_age))
        for process in self._seen & found:
            with suppress(*tree.VANISHED):
                if process.ppid() not in (root, *(other.pid for other in found)):
                    found.update(child for child, _ in tree.below(process.pid, POLL_SECONDS))

        # The reaper has a session of its own, so no stranger is in any session below it. A
        # session's number is not given out again while it has a member.
        sessions = set()
        for process in found:
            with suppress(OSError):
                sessions.add(os.getsid(process.pid))
        members = _sessions.get(max_age)
        for session in sessions - {root, os.getsid(0)}:
            for pid in members.get(session, ()):
                with suppress(*tree.VANISHED):
                    if os.getsid(pid) == session:
                        found.add(psutil.Process(pid))
        self._seen = found
        return list(found)
