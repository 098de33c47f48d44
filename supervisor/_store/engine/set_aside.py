"""Keep statements in plain files while the store is locked or full, and take them in later.

Each writer numbers its files. Whoever commits a file's statements, be it their writer or the next
process to open the store, notes the number in the same transaction. So none is run twice.
"""

import hashlib
import json
import logging
import os
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection

from .backlog import Statement, execute
from .owners import folder_beside, make_folder

_FILE_NAME = re.compile(r"(?P<writer>\d+-[0-9a-f]+)-(?P<number>\d+)\.json")

logger = logging.getLogger("supervisor")


class SetAside:
    """The files of one writer. Its `Database` owns it."""

    def __init__(self, store_path: str) -> None:
        self._store_path = store_path
        # With the time in front, the files of several writers are taken in in order.
        self._writer = f"{time.time_ns()}-{secrets.token_hex(4)}"
        self._number = 0
        self.files: list[str] = []

    def save(self, statements: Sequence[Statement]) -> None:
        """Put `statements` in a new file, or raise `OSError`."""
        data = json.dumps([(each.sql, each.parameters) for each in statements]).encode()
        name = f"{self._writer}-{self._number + 1}.json"
        beside, elsewhere = _folders(self._store_path)
        try:
            make_folder(self._store_path)
            self.files.append(_write_durably(beside, name, data))
        except OSError:
            self.files.append(_write_durably(elsewhere, name, data))
        self._number += 1
        for statement in statements:
            statement.set_aside_in = self._number

    def reclaim(self, db: Connection) -> int:
        """Begin to commit what we set aside. Return the last file that others have taken in."""
        if not self.files:
            return 0
        taken = _last_taken(db, self._writer)
        _note_taken(db, self._writer, self._number)
        return taken

    def remove(self) -> None:
        remove(self.files)
        self.files = []


def waiting_files(store_path: str) -> list[str]:
    """Return the files that any writer has set aside for this store, the oldest first."""
    found = []
    for folder in _folders(store_path):
        with suppress(OSError):
            for name in os.listdir(folder):
                if match := _FILE_NAME.fullmatch(name):
                    path = os.path.join(folder, name)
                    found.append((match["writer"], int(match["number"]), path))
    return [path for _, _, path in sorted(found)]


def take_in(db: Connection, files: Sequence[str]) -> None:
    """Run the statements of `files`, inside the caller's transaction."""
    for path in files:
        match = _FILE_NAME.fullmatch(os.path.basename(path))
        assert match is not None
        number = int(match["number"])
        if number <= _last_taken(db, match["writer"]):
            continue
        try:
            with open(path, "rb") as file:
                statements = [Statement(sql, parameters) for sql, parameters in json.load(file)]
        except (ValueError, TypeError):
            logger.error("the records that were set aside in %s are damaged, and are lost", path)
            continue
        execute(db, statements)
        _note_taken(db, match["writer"], number)


def remove(files: Sequence[str]) -> None:
    for path in files:
        with suppress(OSError):
            os.unlink(path)


def _last_taken(db: Connection, writer: str) -> int:
    row = db.execute("SELECT serial FROM recoveries WHERE writer = ?", (writer,)).fetchone()
    return int(row[0]) if row else 0


def _note_taken(db: Connection, writer: str, number: int) -> None:
    db.execute("INSERT OR REPLACE INTO recoveries VALUES (?, ?)", (writer, number))


def _folders(store_path: str) -> tuple[str, str]:
    """Return a folder beside the store, and one that may be on another disk."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = hashlib.sha256(os.fsencode(os.path.realpath(store_path))).hexdigest()[:16]
    return (
        os.path.join(folder_beside(store_path), "unsaved"),
        os.path.join(state, "trio-agent-supervisor", f"unsaved-{name}"),
    )


def _write_durably(folder: str, name: str, data: bytes) -> str:
    os.makedirs(folder, mode=0o700, exist_ok=True)
    path = os.path.join(folder, name)
    partial = f"{path}.partial"
    try:
        with open(os.open(partial, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.rename(partial, path)
    finally:
        remove([partial])
    with suppress(OSError):  # Some file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return path
