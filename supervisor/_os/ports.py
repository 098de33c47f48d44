"""Ten TCP ports for each running job, which no other job on this machine is given."""

import errno
import random
import socket
from typing import Self

PORTS = 10
# Both ranges lie below the ports that Linux and macOS give to outgoing connections.
_FIRST = 20_000
_GUARDS = 30_000
_BLOCKS = 1_000


class Ports:
    """A block is held by binding a UDP port that stands for it, so it is free however we end."""

    def __init__(self) -> None:
        self.first: int | None = None
        self._guard: socket.socket | None = None

    def reserve(self, had: int | None = None) -> None:
        """A job gets the block that it `had` if it can, even if its own servers are still there."""
        self.release()
        if had and self._take((had - _FIRST) // PORTS):
            return
        start = random.randrange(_BLOCKS)
        for block in (number % _BLOCKS for number in range(start, start + _BLOCKS)):
            first = _FIRST + block * PORTS
            if all(map(_is_free, range(first, first + PORTS))) and self._take(block):
                return

    def _take(self, block: int) -> bool:
        guard = socket.socket(type=socket.SOCK_DGRAM)
        try:
            guard.bind(("127.0.0.1", _GUARDS + block))
        except OSError:
            guard.close()
            return False
        self._guard, self.first = guard, _FIRST + block * PORTS
        return True

    def release(self) -> None:
        if self._guard:
            self._guard.close()
        self._guard = self.first = None

    def __enter__(self) -> Self:
        self.reserve()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            return error.errno != errno.EADDRINUSE
    return True
