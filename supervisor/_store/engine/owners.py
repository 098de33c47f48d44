"""Whether the process that wrote a row still runs.

A pid says nothing in another container. So each open store holds a lock on a file beside it, which
the kernel releases however the process ends. The file is named for the process.
"""

import os
import secrets
from contextlib import suppress
from sqlite3 import Connection

from ..._os.file_lock import FileLock, is_locked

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
        self._lock: FileLock | None = None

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
            self._lock = FileLock(hidden)
            os.rename(hidden, self._path)

    def release(self) -> None:
        if self._lock:
            with suppress(OSError):
                os.unlink(self._path)
            self._lock.release()
            self._lock = None

    def _remove_abandoned_files(self) -> None:
        for name in os.listdir(self._folder):
            path = os.path.join(self._folder, name)
            if not name.startswith(".") and not is_locked(path):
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
        return any(is_locked(file) for file in files if os.path.basename(file).startswith(prefix))
    # Its file may just have been deleted, as by an agent's `git clean`.
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    from ..._os import tree  # Few readers come this far, and the rest need not wait for it.

    return tree.is_running(pid, started)


def is_in_use(store_path: str) -> bool:
    """Say whether any process has the store open to write to it."""
    folder = _owners_folder(store_path)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return any(is_locked(os.path.join(folder, name)) for name in names)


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


def _store_path(db: Connection) -> str | None:
    (path,) = db.execute("SELECT store_path()").fetchone()
    return None if path is None else os.fsdecode(path)


def _owners_folder(store_path: str) -> str:
    return os.path.join(folder_beside(store_path), "owners")


def _prefix(pid: int, started: float) -> str:
    return f"{pid}-{started:.2f}-"
