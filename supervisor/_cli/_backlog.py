"""The lines that wait to be printed while the reader is slow."""

import marshal
import os
from collections import deque
from contextlib import suppress
from typing import IO, NamedTuple, NoReturn

import trio

IN_MEMORY = 4 << 20  # characters
ON_DISK = 1 << 30  # bytes
READER_GRACE = 0.05  # One long line for a quick reader should not go through the file.
_LINE_OVERHEAD = 200  # This is about what a line's own objects take.


class Line(NamedTuple):
    prefix: str
    label: str
    text: str
    is_data: bool = False
    """Whether it is JSON for a program, and so goes to stdout whatever the other lines do."""
    is_vital: bool = False
    """Whether it must be kept even when there is no room, as an outcome must."""


class Backlog:
    """A queue of lines, to which adding never waits, so that no reader can hold up an agent.

    What does not fit in memory moves to a temporary file. Only when that fails too are lines left
    out, and then a note says how many.
    """

    def __init__(self) -> None:
        self._waiting = 0  # how many lines there are, wherever they are kept
        self._lines: list[Line] = []
        self._size = 0
        self._file: IO[bytes] | None = None
        self._chunks: deque[tuple[int, int]] = deque()  # the offset and length of each in the file
        self._is_full = False
        self._left_out = 0
        self._moving = trio.Lock()
        self._has_lines = trio.Event()
        self._overflows = trio.Event()

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._left_out)

    def put(self, line: Line) -> None:
        if self._is_full and not line.is_vital:
            self._left_out += 1
            return
        self._waiting += 1
        self._lines.append(line)
        self._size += len(line.text) + _LINE_OVERHEAD
        self._has_lines.set()
        if self._size > IN_MEMORY and not self._is_full:
            self._overflows.set()

    async def take(self) -> list[Line]:
        """Wait for lines, and return the oldest ones."""
        while self.is_empty:
            self._has_lines = trio.Event()
            await self._has_lines.wait()
        async with self._moving:
            if self._chunks:
                lines = await trio.to_thread.run_sync(self._load)
                self._waiting -= len(lines)
                return lines
            lines = self._take_from_memory()
            self._waiting = 0
            if self._left_out:
                note = f"{self._left_out:,} lines were left out, since nobody was reading"
                lines.append(Line("", "note", note))
            self._is_full = False
            self._left_out = 0
            return lines

    async def keep_spilling(self) -> NoReturn:
        """Move lines to the file whenever too many are in memory."""
        try:
            while True:
                await self._overflows.wait()
                await trio.sleep(READER_GRACE)
                async with self._moving:
                    await self._spill()
                    self._overflows = trio.Event()
        finally:
            if self._file:
                self._file.close()

    async def _spill(self) -> None:
        while self._size > IN_MEMORY and not self._is_full:
            lines = self._take_from_memory()
            if not await trio.to_thread.run_sync(self._save, lines):
                self._lines[:0] = lines
                self._is_full = True

    def _take_from_memory(self) -> list[Line]:
        lines = self._lines
        self._lines = []
        self._size = 0
        return lines

    def _save(self, lines: list[Line]) -> bool:
        import tempfile  # Most runs never get here, and need not wait for this import.

        data = marshal.dumps([tuple(line) for line in lines])
        offset = sum(self._chunks[-1]) if self._chunks else 0
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            fits = offset + len(data) <= ON_DISK
            if fits and os.pwrite(self._file.fileno(), data, offset) == len(data):
                self._chunks.append((offset, len(data)))
                return True
        return False

    def _load(self) -> list[Line]:
        assert self._file
        offset, length = self._chunks.popleft()
        data = os.pread(self._file.fileno(), length, offset)
        if not self._chunks:
            self._file.truncate(0)
        return [Line(*fields) for fields in marshal.loads(data)]
