"""Open a file that holds a store, and bring it up to the present format."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from ..._core.errors import StoreError
from . import owners, set_aside, wal
from .tables import MIGRATIONS

APPLICATION_ID = 0x53555056  # "SUPV"
BUSY_SECONDS = 2.0
OLDEST_SQLITE = (3, 32)
_OPEN_TRIES = 5
_IN_MEMORY_KIB = 32 << 10  # past this, a store with no path spills to a file with no name
_CHECKED_UP_TO = 64 << 20  # bytes; checking reads the whole file


def sqlite_problem() -> str | None:
    """Say why the SQLite that this Python uses cannot hold a store, if it cannot."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        return f"this Python has SQLite {sqlite3.sqlite_version}, and {oldest} or later is needed"
    with closing(sqlite3.connect(":memory:")) as db:
        try:
            db.execute("SELECT json_valid('1')")
        except sqlite3.OperationalError:
            return "this Python's SQLite was built without its JSON functions, which are needed"
    return None


@contextmanager
def as_store_error(path: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, _UnfitError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise StoreError(f"cannot use the store {path or 'in memory'}: {reason}") from error


class _UnfitError(Exception):
    """The file is not ours to use."""


def connect(path: str | None) -> sqlite3.Connection:
    """Open a store, making it if need be. A file that is not ours to use is left as it was."""
    if problem := sqlite_problem():
        raise StoreError(problem)
    with as_store_error(path):
        if path is not None:
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            # Only if it is new: closing any descriptor of a file drops this process's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        # Not ":memory:", which could never move its pages to a file.
        with _opening(path or "", path) as db:
            if path is None:
                _prepare_in_memory(db)
            else:
                _prepare_file(db, path)
            _migrate(db, path)
    return db


def connect_to_read(
    path: str, amend: Callable[[sqlite3.Connection], None] | None = None
) -> sqlite3.Connection:
    """Open a store that we cannot write to. `amend` makes changes that only this reader sees."""
    with as_store_error(path):
        db = _open_read_only(path)
        if amend is None and _version(db) == len(MIGRATIONS):
            return db
        with closing(db), _opening("", path) as copy:
            db.backup(copy)
            _prepare_in_memory(copy)
            _migrate(copy, path, is_copy=True)
            if amend:
                amend(copy)
            copy.execute("PRAGMA query_only = ON")
    return copy


def _open_read_only(path: str) -> sqlite3.Connection:
    from urllib.parse import quote  # Few commands come here, and the rest need not wait for it.

    real_path = os.path.realpath(path)
    uri = f"file:{quote(os.fsencode(real_path))}?mode=ro"
    with suppress(sqlite3.OperationalError), _opening(uri, path) as db:
        _version(db)
        return db
    # The index of the write-ahead log is a file too, which could not be made. So nobody else has
    # the store open, and we can do without locks and keep that index in our own memory.
    has_log = os.path.exists(f"{real_path}-wal")
    with _opening(uri + ("&vfs=unix-none" if has_log else "&immutable=1"), path) as db:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        _version(db)
        return db


@contextmanager
def _opening(name: str, path: str | None) -> Iterator[sqlite3.Connection]:
    """Give a new connection, which is closed only if the block fails."""
    db = sqlite3.connect(
        name, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        db.row_factory = sqlite3.Row
        # Queries get only a connection, and some must find the lock files beside the store.
        db.create_function("store_path", 0, lambda: path and os.fsencode(path))
        yield db
    except BaseException:
        db.close()
        raise


def _prepare_in_memory(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA cache_size = -{_IN_MEMORY_KIB}")
    db.execute("PRAGMA journal_mode = MEMORY")


def _prepare_file(db: sqlite3.Connection, path: str) -> None:
    version = _version(db)
    if os.path.getsize(path) < _CHECKED_UP_TO:
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise _UnfitError("it is corrupt")
    if version == 0:
        os.chmod(path, 0o600)  # SQLite gives the WAL the same mode
        # This lets `prune` give space back in small steps, for which even a full disk has room.
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    _use_wal(db)
    db.execute("PRAGMA synchronous = FULL")  # a finished job stays finished after a power cut
    wal.prepare(db)


def _migrate(db: sqlite3.Connection, path: str | None, *, is_copy: bool = False) -> None:
    """Bring a store up to date in one transaction, so that a kill leaves it as it was."""
    if _version(db) == len(MIGRATIONS):
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        found = _version(db)  # Another process may have got here first.
        is_older = 0 < found < len(MIGRATIONS)
        if is_older and path and not is_copy and owners.is_in_use(path):
            raise sqlite3.OperationalError("an earlier release has it open; stop that first")
        if found == 2 and path:  # These statements are for the tables as they are now.
            set_aside.take_in(db, set_aside.waiting_files(path))
        for script in MIGRATIONS[found:]:
            for statement in script.split(";"):
                db.execute(statement)
        if is_older:
            from .format_3 import to_format_3  # This is needed once in a store's life.

            to_format_3(db)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _version(db: sqlite3.Connection) -> int:
    owner, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if version > len(MIGRATIONS):
        raise _UnfitError(
            f"its format is version {version}, too new for this release, which reads up to "
            f"{len(MIGRATIONS)}"
        )
    if owner != APPLICATION_ID and (tables or version):
        raise _UnfitError("it is some other program's database")
    return int(version)


def _use_wal(db: sqlite3.Connection) -> None:
    # SQLite does not wait for the lock that this switch needs, and two first runs can collide.
    for left in reversed(range(_OPEN_TRIES)):
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError:
            if not left:
                raise
            time.sleep(0.1)
        else:
            return
