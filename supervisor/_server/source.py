"""What all clients share: the store to read, the state that is not in it, and the actions."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from sqlite3 import Connection
from typing import TypeVar

import trio

from .._core.deadlines import learned
from .._core.deadlines.policy import Policy
from .._core.errors import InputError, StoreError
from .._store import estimates, history, retries, view
from .._store.engine import owners
from .._store.engine.store import Store
from .._store.view import Data
from . import changes, messages
from .actions import Controls

T = TypeVar("T")

STATUS_AGE = 0.2
RETRY_SECONDS = 4.0  # A batch looks for requests once a second.


class ViewSource:
    def __init__(self, store: Store, controls: Controls | None, policy: Policy) -> None:
        """Without `controls`, no supervisor runs here, and there is only the store."""
        self.now = store.wall_clock
        self._store = store
        self._controls = controls
        self._policy = policy
        self._reading = trio.Lock()
        self._rested_at = float("-inf")
        self._updating = trio.Lock()
        self._status: Data = {}
        self._stale_at = float("-inf")
        self._owners: set[tuple[int, float]] = set()
        self._gone: set[tuple[int, float]] = set()
        self._rev = 0

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Reads take turns and rest for as long as they ran, which leaves jobs half the time."""
        async with self._reading:
            await trio.sleep_until(self._rested_at)
            began = trio.current_time()
            try:
                return await self._store.read(query)
            finally:
                self._rested_at = 2 * trio.current_time() - began

    async def settle(self) -> None:
        """Make the next reads see all that has happened so far."""
        self._stale_at = float("-inf")
        if self._controls:
            with suppress(StoreError):
                await self._controls.store.flush()

    async def status(self) -> Data:
        async with self._updating:
            if trio.current_time() >= self._stale_at:
                self._status = await self.read(self._stored_status)
                if self._controls:
                    self._status |= self._controls.status(self._status["conversations"])
                self._stale_at = trio.current_time() + STATUS_AGE
            return self._status

    def _stored_status(self, db: Connection) -> Data:
        found, self._rev = view.live_owners(db, self._rev)
        self._owners |= found - self._gone
        self._gone |= {owner for owner in self._owners if not owners.is_alive(db, *owner)}
        self._owners -= self._gone
        path = self._store.path
        reopen = path and shlex.join(["supervisor", "ui", "--store", path])
        return {**view.status(db, self._gone), "reopen": reopen}

    def requests_of(self, key: str) -> list[Data]:
        """Return one job's requests, which may not be among the oldest that `status` lists."""
        return self._controls.requests_of(key) if self._controls else []

    async def add_diff(self, page: Data) -> None:
        if changes.has_changes(page):
            # git has a time limit of its own, so a thread that is abandoned soon ends.
            page["diff"] = await trio.to_thread.run_sync(
                changes.read_diff, page, self._store.secrets, abandon_on_cancel=True
            )

    async def tools(self) -> Data:
        calls = await self.read(view.recent_calls)
        if self._controls is None:
            self._policy.estimates.clear()
            self._policy.estimates.update(await self.read(estimates.load))
        rows = learned.latest(self._policy, view.MOST_ESTIMATES)
        return {"calls": calls, "estimates": self._store.secrets.mask_data(rows)}

    async def act(self, action: messages.Action) -> None:
        """Raises `InputError`, with a line for the person, if it cannot be done."""
        try:
            if self._controls and await self._controls.act(action):
                return
            # A job in another process, or in a batch's queue, is reached through its row.
            match action:
                case messages.Cancel(key):
                    await self._store.transact(lambda db: history.request_cancel(db, key))
                case messages.Retry(key):
                    await self._store.transact(lambda db: history.request_retry(db, key))
                    await self._confirm_retry(key)
                case _:
                    raise InputError("that needs the live view of the supervisor that runs the job")
        finally:
            self._stale_at = float("-inf")

    async def _confirm_retry(self, key: str) -> None:
        """Only the batch knows whether it can run the job, so wait to see that it does."""
        with trio.move_on_after(RETRY_SECONDS):
            while not await self.read(lambda db: retries.has_begun(db, key)):  # noqa: ASYNC110
                await trio.sleep(STATUS_AGE)
        if why_not := await self._store.transact(lambda db: retries.withdraw(db, key)):
            raise InputError(why_not)
