"""What the parts of a team share: its store, and a way to wait for each mailbox to change."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from sqlite3 import Connection
from typing import TypeVar

import trio

from .._core.errors import StoreError
from .._core.secrets import hide
from .._runtime.jobs.runner import Runner
from .._runtime.pending import PendingRequests
from .._runtime.services import Services
from .._store.engine.store import RETRY, Store
from .settings import TeamSettings

T = TypeVar("T")


class TeamState:
    """The `ServedTeam` owns this, and shares it with its members and its dispatcher."""

    def __init__(self, runner: Runner, settings: TeamSettings) -> None:
        self.runner = runner
        self.services: Services = runner.services
        self.store: Store = runner.services.store
        self.settings = settings
        self.forwarded: PendingRequests = PendingRequests(None)
        """Every request that is on its way up a chain of givers. Only the person answers here."""
        self._changes: defaultdict[str, trio.Event] = defaultdict(trio.Event)

    def next_change(self, address: str) -> trio.Event:
        """Set at the next change. Take it before you look, so that none slips between."""
        return self._changes[address]

    def notify(self, address: str) -> None:
        if address in self._changes:
            self._changes.pop(address).set()

    def shown(self, sealed: str) -> str:
        """Return stored text with its secrets masked, for a reader who will not run it."""
        return self.store.secrets.mask(hide(sealed))

    async def hold_if_closing(self) -> None:
        """No turn can start once a shutdown has begun. What is left goes on after a restart."""
        if self.runner.closing.is_set():
            await trio.sleep_forever()

    async def persist(self, change: Callable[[Connection], T]) -> T:
        """For the team's own tasks, which have no caller to tell that the disk is full."""
        while True:
            with suppress(StoreError):
                return await self.store.transact(change)
            await trio.sleep(RETRY)
