"""Keep a daemon that one job happened to start for as long as another job is connected to it.

Build tools such as Gradle share one daemon among all who call them. It stays below the reaper of
the child that started it, so it still ends with us, however we end.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

import psutil
import trio

from . import procfs, tree
from .context_vars import setting
from .sockets import read_sockets

POLL = 1.0
LOOK_SECONDS = 2.0
_AGE = 0.05

_current: ContextVar["Daemons | None"] = ContextVar("daemons", default=None)


def current_daemons() -> "Daemons | None":
    return _current.get()


class Daemons:
    """Covers each `Child` that is made inside `covering`. The `Runner` owns it."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._running: dict[object, Callable[[], int | None]] = {}

    def covering(self) -> AbstractContextManager[None]:
        return setting(_current, self)

    @contextmanager
    def running(self, child: object, reaper: Callable[[], int | None]) -> Iterator[None]:
        """In this block, the child's connections keep the daemons of others."""
        self._running[child] = reaper
        try:
            yield
        finally:
            del self._running[child]

    async def end_the_unused(self, reaper: int, agent: int | None) -> bool:
        """If a running child uses a part of this tree, end the rest of it and return True."""
        if not self._running:
            return False
        reapers = [pid for reaper_of in self._running.values() if (pid := reaper_of())]
        with trio.move_on_after(LOOK_SECONDS):
            used, unused = await tree.in_thread(lambda: _divide(reaper, agent, reapers))
            if used:
                await tree.end(unused)
            return bool(used)
        return False

    def keep(self, reaper: int, end: Callable[[], Awaitable[object]], pipes: list[int]) -> None:
        """Take over a tree and its output. `end` is called once nobody uses it, or as we stop."""
        self._nursery.start_soon(self._keep, reaper, end, pipes, name="a shared daemon")

    async def _keep(
        self, reaper: int, end: Callable[[], Awaitable[object]], pipes: list[int]
    ) -> None:
        async def discard(pipe: int) -> None:
            # A daemon that still has its starter's stdout must neither block on it nor die of it.
            async with trio.lowlevel.FdStream(pipe) as stream:
                async for _ in stream:
                    pass

        try:
            async with trio.open_nursery() as nursery:
                for pipe in pipes:
                    nursery.start_soon(discard, pipe)
                while await self.end_the_unused(reaper, None):  # noqa: ASYNC110
                    await trio.sleep(POLL)
                nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):  # It has its own bounds.
                await end()


def _divide(
    reaper: int, agent: int | None, others: Iterable[int]
) -> tuple[list[psutil.Process], list[psutil.Process]]:
    """Return the processes below `reaper` that serve those below `others`, and then the rest."""
    everything = tree.below(reaper, _AGE)
    held = {process.pid: _sockets_of(process) for process, _ in everything if process.pid != agent}
    if not any(held.values()):
        return [], []
    sockets = read_sockets()
    clients = {}
    for pid, inodes in held.items():
        own = [sockets[inode] for inode in inodes if inode in sockets]
        # A Unix socket does not say which end called, but a server also has one that listens.
        listens = any(each.is_listening and not each.is_tcp for each in own)
        clients[pid] = {s.peer for s in own if s.is_inbound or (listens and not s.is_tcp)} - {None}
    if not any(clients.values()):
        return [], []
    theirs = {n for other in others for p, _ in tree.below(other, _AGE) for n in _sockets_of(p)}
    # A server may have a process for each client, so all that was started with it stays.
    roots: dict[int, int] = {}
    for process, parent in everything:
        roots[process.pid] = process.pid if parent in (reaper, agent) else roots[parent]
    serving = {roots[pid] for pid, peers in clients.items() if peers & theirs}
    used = [process for process, _ in everything if roots[process.pid] in serving]
    return used, [process for process, _ in everything if process not in used]


def _sockets_of(process: psutil.Process) -> set[int]:
    with suppress(OSError):
        targets = procfs.descriptors(process.pid).values()
        return {int(target[8:-1]) for target in targets if target.startswith("socket:[")}
    return set()
