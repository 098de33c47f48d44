"""Keep room on the store's disk for outcomes."""

import math
import os
from contextlib import suppress

from .owners import folder_beside, make_folder

RESERVE = 1 << 20
_LEFT_FREE = 16 << 20


def for_text(store_path: str) -> float:
    """Return how many bytes of text can be stored and still leave room for other records.

    This is negative when the disk is nearly full.
    """
    try:
        disk = os.statvfs(os.path.dirname(store_path))
    except OSError:
        return math.inf
    if disk.f_blocks == 0:  # This file system does not say.
        return math.inf
    left_free = min(_LEFT_FREE, disk.f_blocks * disk.f_frsize // 8)
    # Everything is written twice: to the write-ahead log, and then to the store itself.
    return (disk.f_bavail * disk.f_frsize - left_free) / 2


def is_for_lack_of_room(error: BaseException | None) -> bool:
    # A quota, or a log that cannot grow, comes as an I/O error.
    name: str = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def keep_reserve(store_path: str) -> None:
    """Make a file that we can delete when something else has filled the disk."""
    path = _reserve_path(store_path)
    if os.path.exists(path) or for_text(store_path) < RESERVE:
        return
    with suppress(OSError):
        make_folder(store_path)
        with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, RESERVE)
            else:
                file.write(bytes(RESERVE))


def spend_reserve(store_path: str) -> None:
    with suppress(OSError):
        os.unlink(_reserve_path(store_path))


def _reserve_path(store_path: str) -> str:
    return os.path.join(folder_beside(store_path), "reserve")
