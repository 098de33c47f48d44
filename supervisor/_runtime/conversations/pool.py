"""Bound the number of conversations that have a live process."""

from typing import Protocol

import trio

from ..._core.settings import PoolSettings
from ..live.agent import LiveAgent


class Pooled(Protocol):
    """What the pool needs to know of a conversation's slot."""

    @property
    def live(self) -> LiveAgent | None: ...

    @property
    def has_jobs(self) -> bool: ...

    @property
    def has_process(self) -> bool: ...

    @property
    def is_idle(self) -> bool:
        """Whether ending its process would lose nothing."""

    @property
    def is_waiting(self) -> bool:
        """Whether its agent waits for a person or for another agent."""

    async def vacate(self) -> None: ...


class Pool:
    """Makes room for a conversation by ending the process of the one that was idle longest."""

    def __init__(self, settings: PoolSettings) -> None:
        self.settings = settings
        self._members: dict[Pooled, None] = {}  # The least recently used comes first.
        self._admitting = trio.StrictFIFOLock()
        self._changed = trio.lowlevel.ParkingLot()

    async def admit(self, member: Pooled) -> None:
        if member in self._members:
            return
        async with self._admitting:
            # One that waits for a person or another agent does not count. Otherwise a full pool
            # of coordinators would wait for ever on workers that could not start.
            while len(self._members) >= self.settings.size:
                if idle := next((m for m in self._members if m.is_idle), None):
                    await idle.vacate()
                elif sum(not m.is_waiting for m in self._members) < self.settings.size:
                    break
                else:
                    await self._changed.park()
            self._members[member] = None

    def used(self, member: Pooled) -> None:
        if member in self._members:
            self._members[member] = self._members.pop(member)

    def changed(self, member: Pooled) -> None:
        if not member.has_jobs and not member.has_process:
            self._members.pop(member, None)
        if len(self._members) > self.settings.size:
            self._shrink()
        self._changed.unpark_all()

    def _shrink(self) -> None:
        """End idle processes, after members that were waiting have let the pool grow too large."""
        staying = [member for member in self._members if member.live or member.has_jobs]
        idle = [member.live for member in staying if member.live and member.is_idle]
        if idle and len(staying) > self.settings.size:
            # Closing it reports a change, which brings us back here for the next one.
            idle[0].close()
