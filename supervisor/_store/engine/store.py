"""The queue of writes, and the one task that commits it."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TypeVar

import trio

from ..._core.errors import StoreError
from ..._core.secrets import Secrets
from ..._os import tree
from ..._watchdog.clock import Clock
from ..._watchdog.nursery import open_services
from .. import codec
from .backlog import Backlog, Statement
from .database import Database, FileDatabase, MemoryDatabase, Work
from .owners import Owner

T = TypeVar("T")

REST = 0.1  # between commits, so that a burst shares one fsync
RETRY = 1.0

logger = logging.getLogger("supervisor")


class Store:
    """Writes are queued, so that a slow, full or locked disk never holds up an agent."""

    def __init__(
        self,
        database: Database,
        path: str | None,
        owner: Owner,
        secrets: Secrets,
        wall_clock: Callable[[], float],
        clock: Clock,
    ) -> None:
        self.clock = clock
        self.path = path
        self.secrets = secrets
        self.wall_clock = wall_clock
        self.owner = owner
        self.inline: bool = path is None or clock.simulated
        self.database = database
        self._lock = trio.Lock()
        self._backlog = Backlog()
        self._savers: dict[Callable[[], None], None] = {}
        self._wake = trio.Event()
        self._failing = False

    def encode(self, value: Any) -> str:
        return codec.encode(value, self.secrets)

    def text(self, text: str) -> str:
        return codec.storable(self.secrets.mask(text))

    def seal(self, text: str) -> str:
        """Prepare text that will be read back and run. `secrets.unseal` restores it."""
        return codec.storable(self.secrets.seal(text))

    def encode_sealed(self, data: Any) -> str:
        return codec.to_json(codec.seal_settings(data, self.secrets))

    def write(
        self, sql: str, *parameters: Any, expendable: bool = False, bulky: bool = False
    ) -> bool:
        """Queue a statement, and return False if the backlog had no room for it.

        Only an `expendable` or a `bulky` one is ever dropped. While the disk is short of room, the
        `bulky` ones wait, in their order, and the others go ahead of them.
        """
        self._wake.set()
        return self._backlog.add(Statement(sql, parameters, expendable, bulky))

    def before_commit(self, saver: Callable[[], None]) -> None:
        """Have `saver` queue its statements once, however often it asks before the next commit."""
        self._savers[saver] = None
        self._wake.set()

    async def flush(self) -> None:
        """Return once everything queued so far is in the store, or raise `StoreError`."""
        async with self._lock:
            await self._commit()

    async def try_flush(self) -> None:
        """Make everything queued so far survive a kill, if any disk will take it.

        A failing store is left to the writer, so that callers don't pile up behind its waits.
        """
        async with self._lock:
            await self._try_commit()
            if self._failing:
                with suppress(StoreError):
                    await self._set_aside()

    async def read(self, query: Work[T]) -> T:
        """Run `query` on one snapshot, which holds our own writes unless the store is failing."""
        async with self._lock:
            await self._try_commit()
            return await self._run(self.database.read, query)

    async def transact(self, change: Work[T]) -> T:
        """Run `change` in one durable transaction, after everything queued so far."""
        async with self._lock:
            await self._commit()
            return await self._run(self.database.transact, change)

    async def keep_writing(self) -> NoReturn:
        while True:
            await self._wake.wait()
            self._wake = trio.Event()
            with suppress(StoreError):
                await self.flush()
            if self._backlog.is_stalled:
                await trio.sleep(RETRY)
                self._wake.set()
            elif not self.inline:
                await trio.sleep(REST)

    async def aclose(self) -> None:
        """Commit the last records or set them aside. If neither works, raise `StoreError`."""
        async with self._lock:
            try:
                await self._save_last_records()
            finally:
                await self._run(self.database.close)

    async def _save_last_records(self) -> None:
        try:
            await self._commit()
        except StoreError as error:
            try:
                folder = await self._set_aside()
            except StoreError:
                raise StoreError(
                    f"{error}; the last records are lost, so jobs that finished may run again"
                ) from error
            logger.warning("%s; the last records wait in %s until it is next opened", error, folder)
        else:
            if self._backlog.statements:
                logger.warning("the store %s had no room for some of the agents' text", self.path)

    async def _try_commit(self) -> None:
        if not self._failing:
            with suppress(StoreError):
                await self._commit()

    async def _commit(self) -> None:
        statements = self._gather()
        if not statements:
            return
        try:
            await self._run(self.database.commit, statements)
        except StoreError as error:
            if not self._failing:
                logger.warning("%s; jobs go on, and we keep trying", error)
            self._failing = True
            raise
        else:
            self._failing = False
        finally:
            self._backlog.remove_settled()
            self._backlog.is_stalled = not all(each.is_settled for each in statements)

    async def _set_aside(self) -> str:
        return await self._run(self.database.set_aside, self._gather())

    def _gather(self) -> list[Statement]:
        while self._savers:
            savers = self._savers
            self._savers = {}
            for saver in savers:
                saver()
        return self._backlog.statements[:]

    async def _run(self, method: Callable[..., T], *arguments: object) -> T:
        if self.inline:
            return method(*arguments)
        # A thread that has begun is waited for. SQLite's own busy limit bounds that.
        return await trio.to_thread.run_sync(method, *arguments)


@asynccontextmanager
async def open_store(
    path: str | os.PathLike[str] | None,
    secrets: Secrets | None = None,
    wall_clock: Callable[[], float] = time.time,
    clock: Clock | None = None,
    *,
    only_to_read: bool = False,
) -> AsyncIterator[Store]:
    """Open the store at `path`, or one in memory.

    Leaving the block raises `StoreError` if records could be neither committed nor set aside.
    With `only_to_read`, a store on a read-only or full disk opens too.
    """
    clock = clock or Clock()
    owner = os.getpid(), tree.own_start_time()
    where = None if path in (None, ":memory:") else os.path.abspath(os.path.expanduser(path or ""))  # noqa: ASYNC240
    database: Database
    if where is None:
        database = MemoryDatabase()
    else:
        with trio.CancelScope(shield=True):  # or the connection could leak
            database = await clock.run_blocking(
                lambda: FileDatabase(where, owner, only_to_read=only_to_read)
            )
    store = Store(database, where, owner, secrets or Secrets(os.environ), wall_clock, clock)
    try:
        async with open_services(store.keep_writing):
            yield store
    except BaseException:
        with trio.CancelScope(shield=True):
            try:
                await store.aclose()
            except StoreError as error:  # It must not take the place of the caller's exception.
                logger.error("%s", error)
        raise
    with trio.CancelScope(shield=True):
        await store.aclose()
