"""Whether the process that wrote a row still runs.

A pid says nothing in another container. So each open store holds a lock on a file beside it, which
the kernel releases however the process ends. The file is named for the process.
"""

import fcntl
import os
import secrets
from contextlib import suppress
from sqlite3 import Connection

import psutil

Owner = tuple[int, float]
"""A process's pid, and the time at which it started."""


def folder_beside(store_path: str) -> str:
    """Return the folder of the small files that go with a store."""
    return f"{os.path.realpath(store_path)}-locks"


def make_folder(store_path: str) -> str:
    folder = folder_beside(store_path)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    # In a repository, this hides these files from `git add` and a plain `git clean`.
    with suppress(OSError), open(os.path.join(folder, ".gitignore"), "x") as file:
        file.write("*\n")
    return folder


class OwnerLock:
    """Shows other processes that this one has a store open. The `Store` owns it."""

    def __init__(self, store_path: str, owner: Owner) -> None:
        self._store_path = store_path
        self._folder = _owners_folder(store_path)
        # One process may open a store twice, so the name has a random part too.
        self._name = _prefix(*owner) + secrets.token_hex(4)
        self._path = os.path.join(self._folder, self._name)
        self._descriptor: int | None = None

    def hold(self) -> None:
        """Take the lock, or take it again if its file has been deleted. This raises nothing."""
        if os.path.exists(self._path):
            return
        self.release()
        # Without the lock, processes that can see our pid still know that we run.
        with suppress(OSError):
            make_folder(self._store_path)
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            self._remove_abandoned_files()
            # The file gets its name only once it is locked, or another process could remove it.
            hidden = os.path.join(self._folder, f".{self._name}")
            self._descriptor = os.open(hidden, os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rename(hidden, self._path)

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.unlink(self._path)
            os.close(self._descriptor)
            self._descriptor = None

    def _remove_abandoned_files(self) -> None:
        for name in os.listdir(self._folder):
            path = os.path.join(self._folder, name)
            if not name.startswith(".") and not _is_locked(path):
                with suppress(OSError):
                    os.unlink(path)


def is_alive(db: Connection, pid: int | None, started: float | None) -> bool:
    """Say whether the process that a row of `db` names as its owner still runs."""
    if pid is None or started is None:
        return False
    # A container that restarts at once gives its new process the same pid, and nearly the same
    # start time. So wherever that pid has a lock file, the locks decide.
    if files := _files_of_pid(db, pid):
        prefix = _prefix(pid, started)
        return any(_is_locked(file) for file in files if os.path.basename(file).startswith(prefix))
    # A version 1 process has no such file, and nor has one whose file was just deleted.
    return process_exists(pid, started)


def process_exists(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        # A start time is worked out from the boot time, which moves when the clock is adjusted.
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _files_of_pid(db: Connection, pid: int) -> list[str]:
    path = _store_path(db)
    if path is None:
        return []
    folder = _owners_folder(path)
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [os.path.join(folder, name) for name in names if name.startswith(f"{pid}-")]


def batch_is_locked(db: Connection, file_name: str) -> bool:
    """Say whether a batch's own lock is held, as it is by a version 1 process too."""
    path = _store_path(db)
    return path is not None and _is_locked(os.path.join(folder_beside(path), file_name))


def _store_path(db: Connection) -> str | None:
    (path,) = db.execute("SELECT store_path()").fetchone()
    return None if path is None else os.fsdecode(path)


def _is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            # A shared lock, so that two readers do not take each other for the owner.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _owners_folder(store_path: str) -> str:
    return os.path.join(folder_beside(store_path), "owners")


def _prefix(pid: int, started: float) -> str:
    return f"{pid}-{started:.2f}-"
