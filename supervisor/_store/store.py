"""One connection, and the one task that writes to it."""

import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TypeVar

import psutil
import trio

from .._core.errors import StoreError
from .._core.secrets import Secrets
from .._watchdog.clock import Clock
from .._watchdog.nursery import open_services
from . import codec
from .locks import OwnerLock
from .schema import connect

T = TypeVar("T")
Statement = tuple[str, Sequence[Any]]

REST = 0.1  # between commits, so that a burst shares one fsync
RETRY = 1.0
MAX_BACKLOG = 100_000  # statements that wait for a store which is full or locked

logger = logging.getLogger("supervisor")


class Store:
    """Writes are queued, so that a slow, full or locked disk never holds up an agent."""

    def __init__(
        self,
        db: sqlite3.Connection,
        path: str | None,
        secrets: Secrets,
        wall_clock: Callable[[], float],
        clock: Clock,
    ) -> None:
        self.clock = clock
        self.path = path
        self.secrets = secrets
        self.wall_clock = wall_clock
        self.owner = os.getpid(), psutil.Process().create_time()
        self.inline = path is None or clock.simulated
        self._db = db
        self._lock = trio.Lock()
        self._queue: list[Statement] = []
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
        return codec.to_json(self.secrets.seal_data(data))

    def write(self, sql: str, *parameters: Any, expendable: bool = False) -> None:
        """Queue a statement. An `expendable` one is dropped when the backlog is at its limit."""
        if not (expendable and len(self._queue) >= MAX_BACKLOG):
            self._queue.append((sql, parameters))
            self._wake.set()

    def before_commit(self, saver: Callable[[], None]) -> None:
        """Have `saver` queue its statements once, however often it asks before the next commit."""
        self._savers[saver] = None
        self._wake.set()

    async def flush(self) -> None:
        """Return once everything queued so far is on disk, or raise `StoreError`."""
        async with self._lock:
            await self._commit()

    async def try_flush(self) -> None:
        """Like `flush`, but a failing store is left to the writer, so callers don't pile up."""
        async with self._lock:
            await self._try_commit()

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run `query` on one snapshot, which holds our own writes unless the store is failing."""
        async with self._lock:
            await self._try_commit()
            return await self._run("BEGIN", query)

    async def transact(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """Run `change` in one durable transaction, after everything queued so far."""
        async with self._lock:
            await self._commit()
            return await self._run("BEGIN IMMEDIATE", change)

    async def _try_commit(self) -> None:
        if not self._failing:
            with suppress(StoreError):
                await self._commit()

    async def _commit(self) -> None:
        while self._savers:
            savers, self._savers = self._savers, {}
            for saver in savers:
                saver()
        if not self._queue:
            return
        statements = self._queue[:]

        def execute(db: sqlite3.Connection) -> None:
            for sql, parameters in statements:
                db.execute(sql, parameters)

        try:
            await self._run("BEGIN IMMEDIATE", execute)
        except StoreError as error:
            if not self._failing:
                logger.warning("%s; jobs go on, and we keep trying", error)
            self._failing = True
            raise
        self._failing = False
        del self._queue[: len(statements)]

    async def _run(self, begin: str, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            try:
                with self._db:
                    self._db.execute(begin)
                    return work(self._db)
            except sqlite3.Error as error:
                raise StoreError(f"cannot use the store {self.path}: {error}") from error

        # A thread that has begun is waited for. SQLite's own busy limit bounds that.
        return run() if self.inline else await trio.to_thread.run_sync(run)

    async def keep_writing(self) -> NoReturn:
        while True:
            await self._wake.wait()
            self._wake = trio.Event()
            try:
                await self.flush()
            except StoreError:
                await trio.sleep(RETRY)
                self._wake.set()
            else:
                if not self.inline:
                    await trio.sleep(REST)


@asynccontextmanager
async def open_store(
    path: str | os.PathLike[str] | None,
    secrets: Secrets | None = None,
    wall_clock: Callable[[], float] = time.time,
    clock: Clock | None = None,
) -> AsyncIterator[Store]:
    """Open the store at `path`, or one in memory."""
    clock = clock or Clock()
    where = None if path in (None, ":memory:") else os.path.abspath(os.path.expanduser(path or ""))  # noqa: ASYNC240
    with trio.CancelScope(shield=True):  # or the connection could leak
        db = connect(None) if where is None else await clock.run_blocking(lambda: connect(where))
    store = Store(db, where, secrets or Secrets(os.environ), wall_clock, clock)
    lock = OwnerLock(where, store.owner) if where else None
    try:
        if lock:
            await clock.run_blocking(lock.hold)
        async with open_services(store.keep_writing):
            yield store
    finally:
        with trio.CancelScope(shield=True):
            try:
                await store.flush()
            except StoreError as error:
                logger.error("%s; the last records are lost", error)
            finally:
                await clock.run_blocking(db.close)
                if lock:
                    lock.release()
