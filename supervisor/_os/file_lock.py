"""A lock on a file, which the kernel releases however its holder ends. Nothing here waits."""

import fcntl
import os
from typing import Self


class FileLock:
    """A lock that is held until `release`, or until the end of its `with` block."""

    def __init__(self, path: str, mode: int = 0o600) -> None:
        """Take the lock. Raises `BlockingIOError` if it is held, and other kinds of `OSError`."""
        self.path = path
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, mode)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BaseException:
            os.close(descriptor)
            raise
        self._descriptor: int | None = descriptor

    @property
    def is_broken(self) -> bool:
        """Whether its file has been deleted, so that another process could take its place."""
        assert self._descriptor is not None
        try:
            return not os.path.samestat(os.stat(self.path), os.fstat(self._descriptor))
        except OSError:
            return True

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            # A shared lock, so that two who ask do not take each other for the holder.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
