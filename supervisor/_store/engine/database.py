"""Transactions on a store, whatever happens to its disk. Everything here blocks."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from sqlite3 import Connection
from typing import Protocol, TypeVar

from ..._core.errors import StoreError
from . import room, set_aside, wal
from .backlog import Statement, execute, that_fit
from .owners import Owner, OwnerLock
from .restore import FileId, file_id, restore
from .schema import as_store_error, connect, connect_to_read

T = TypeVar("T")
Work = Callable[[Connection], T]

# A temporary folder that fills up can cost a store with no path its open transaction.
_CHANGES_A_COMMIT = 100

logger = logging.getLogger("supervisor")


class Database(Protocol):
    """One connection. Its `Store` calls one method at a time, and each may raise `StoreError`."""

    connection: Connection

    def read(self, query: Work[T]) -> T: ...

    def transact(self, change: Work[T]) -> T: ...

    def commit(self, statements: Sequence[Statement]) -> None:
        """Run `statements`, and mark them as settled. Text may be left for a later commit."""

    def set_aside(self, statements: Sequence[Statement]) -> str:
        """Keep statements that cannot be committed where they will be found, and say where."""

    def close(self) -> None: ...


class MemoryDatabase:
    """A store with no path.

    SQLite walks all of such a database's changed pages at each commit, which gets slower as it
    grows. Nobody else reads it, so many changes share a transaction, with a savepoint for each.
    """

    def __init__(self) -> None:
        self.connection = connect(None)
        self._changes = 0

    def read(self, query: Work[T]) -> T:
        with as_store_error(None):
            return query(self.connection)

    def transact(self, change: Work[T]) -> T:
        db = self.connection
        with as_store_error(None):
            self._changes += 1
            if db.in_transaction and self._changes % _CHANGES_A_COMMIT == 0:
                db.execute("COMMIT")
            if not db.in_transaction:
                db.execute("BEGIN")
            db.execute("SAVEPOINT change")
            try:
                return change(db)
            except BaseException:
                if db.in_transaction:
                    db.execute("ROLLBACK TO change")
                raise
            finally:
                if db.in_transaction:
                    db.execute("RELEASE change")

    def commit(self, statements: Sequence[Statement]) -> None:
        self.transact(lambda db: execute(db, statements))
        for statement in statements:
            statement.is_settled = True

    def set_aside(self, statements: Sequence[Statement]) -> str:
        raise StoreError("a store with no path has nowhere to set records aside")

    def close(self) -> None:
        self.connection.close()


class FileDatabase:
    """A store on a disk, which may be full, and which others may lock or delete."""

    def __init__(self, path: str, owner: Owner, *, only_to_read: bool = False) -> None:
        """With `only_to_read`, a store that cannot be written to is opened all the same."""
        self._path = path
        self._real_path = os.path.realpath(path)
        self._owner = owner
        self._only_to_read = only_to_read
        self._lock = OwnerLock(path, owner)
        self._aside = set_aside.SetAside(path)
        self._has_written = False
        try:
            self.connection = connect(path)
        except StoreError:
            if not only_to_read:
                raise
            self.connection = open_to_read(path)
        self._files = self._files_now()
        if not only_to_read:
            self._lock.hold()
            room.keep_reserve(self._real_path)
        with suppress(StoreError):  # `transact` tries again, before anything relies on them.
            take_in_what_waits(self.connection, path)

    def read(self, query: Work[T]) -> T:
        # If the store cannot be put back, the open connection still has all of it.
        with suppress(StoreError):
            self._follow_files()
        with self._transaction("BEGIN") as db:
            return query(db)

    def transact(self, change: Work[T]) -> T:
        self._follow_files()
        take_in_what_waits(self.connection, self._path)
        with self._transaction("BEGIN IMMEDIATE") as db:
            return change(db)

    def commit(self, statements: Sequence[Statement]) -> None:
        self._has_written = True
        self._follow_files()
        try:
            self._commit(statements, room.for_text(self._real_path))
        except StoreError as error:
            if not room.is_for_lack_of_room(error.__cause__):
                raise
            room.spend_reserve(self._real_path)
            self._commit(statements, room_for_text=-1)
        else:
            room.keep_reserve(self._real_path)
        # A commit that went to a file which has just been deleted is not safe yet.
        self._follow_files()

    def _commit(self, statements: Sequence[Statement], room_for_text: float) -> None:
        chosen = that_fit(statements, room_for_text)
        taken = 0  # Another process has run the statements of our files up to this one.
        if chosen or self._aside.files:
            with self._transaction("BEGIN IMMEDIATE") as db:
                taken = self._aside.reclaim(db)
                execute(db, (each for each in chosen if not 0 < each.set_aside_in <= taken))
            self._aside.remove()
        for statement in chosen:
            statement.is_settled = True
        for statement in statements:
            # Of what did not fit, only the bulky can wait. The rest would be out of date.
            if not statement.bulky or 0 < statement.set_aside_in <= taken:
                statement.is_settled = True
            statement.set_aside_in = 0

    def set_aside(self, statements: Sequence[Statement]) -> str:
        fresh = [each for each in statements if not each.set_aside_in]
        with as_store_error(self._path):
            if any(each.is_needed for each in fresh) or not self._aside.files:
                self._aside.save(that_fit(fresh, room.for_text(self._real_path)))
        return os.path.dirname(self._aside.files[-1])

    def close(self) -> None:
        try:
            self._follow_files()
        finally:
            self.connection.close()
            self._lock.release()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with as_store_error(self._path), self.connection as db:
            db.execute(begin)
            yield db
        if begin == "BEGIN IMMEDIATE":
            wal.checkpoint_if_due(db, self._real_path)

    def _files_now(self) -> tuple[FileId, ...]:
        return tuple(file_id(self._real_path + suffix) for suffix in ("", "-wal", "-shm"))

    def _follow_files(self) -> None:
        """If the store's files have been deleted or replaced, go on with a store at its path."""
        with as_store_error(self._path):
            now = self._files_now()
            if now != self._files:
                self._reconnect(is_replaced=now[0] not in (None, self._files[0]))
        if not self._only_to_read:
            self._lock.hold()

    def _reconnect(self, *, is_replaced: bool) -> None:
        old = self.connection
        if self._has_written:
            self.connection = restore(old, self._files[0], self._real_path, self._owner)
            logger.warning("the store %s was deleted or replaced, and we put it back", self._path)
        elif is_replaced:
            self.connection = connect(self._path)
        else:
            return  # We have nothing in it, so it is for whoever writes to put it back.
        old.close()
        self._files = self._files_now()
        room.keep_reserve(self._real_path)


def open_to_read(path: str) -> Connection:
    """Open a store with all that was set aside for it, even on a read-only or full disk."""
    try:
        db = connect(path)
    except StoreError as error:
        if not isinstance(error.__cause__, OSError | sqlite3.OperationalError):
            raise
    else:
        try:
            take_in_what_waits(db, path)
        except StoreError:
            db.close()
        else:
            return db
    files = set_aside.waiting_files(path)
    return connect_to_read(path, (lambda copy: set_aside.take_in(copy, files)) if files else None)


def take_in_what_waits(db: Connection, path: str) -> None:
    if files := set_aside.waiting_files(path):
        with as_store_error(path), db:
            db.execute("BEGIN IMMEDIATE")
            set_aside.take_in(db, files)
        set_aside.remove(files)
