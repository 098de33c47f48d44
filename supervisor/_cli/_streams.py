"""Our own stdin, stdout and stderr, which may be closed, full, or without a reader."""

import io
import os
import select
import sys
from typing import TextIO

_PIECE = 1 << 16  # A long answer is encoded in pieces, so that it is not copied whole.


class OutputError(Exception):
    """Something that we printed did not reach the file that it was meant for."""


def open_closed_streams() -> None:
    """Put /dev/null behind a closed stream, or the next file we open would take its place."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            discard(number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", errors="replace"))


def discard(descriptor: int) -> None:
    """Make a descriptor lead to /dev/null from now on."""
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)


def write_whole(stream: TextIO, text: str) -> None:
    """Write all of `text`, however long the reader takes.

    This goes round the stream's buffer. A thread that is stuck here would hold the buffer's lock,
    and Python aborts at exit if it cannot have that lock.
    """
    try:
        descriptor = stream.fileno()
    except io.UnsupportedOperation:  # The stream is in memory.
        stream.write(text)
        return
    for start in range(0, len(text), _PIECE):
        _write_bytes(descriptor, text[start : start + _PIECE].encode(stream.encoding, "replace"))


def _write_bytes(descriptor: int, whole: bytes) -> None:
    data = memoryview(whole)
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # Whoever shares the pipe may have made it non-blocking.
            select.select([], [descriptor], [])
