"""Print lines in order and in full, without ever making a job wait for the reader."""

import itertools
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import NoReturn, TextIO

import trio

from .._watchdog.nursery import open_services
from ._backlog import Backlog, Line
from ._streams import OutputError, discard, write_whole

PARTING_SECONDS = 5.0  # for the last lines of a command that is being stopped
_LONG = 1 << 16


class Printer:
    """One task writes the lines in a thread, so that a pager on our pipe holds up nothing."""

    def __init__(self, stream: TextIO, styled: Callable[[str, str, str], None] | None) -> None:
        """Lines for a person go to `stream`, through `styled` if it is a terminal's."""
        self._stream = stream
        self._styled = styled
        self._terminals = [each for each in (sys.stdout, sys.stderr) if each.isatty()]
        self._backlog = Backlog()
        self._all_written = trio.Event()
        self._all_written.set()
        self._failure: OSError | None = None

    def put(self, line: Line) -> None:
        self._backlog.put(line)
        if self._all_written.is_set():
            self._all_written = trio.Event()

    async def drain(self) -> None:
        await self._all_written.wait()

    @asynccontextmanager
    async def printing(self) -> AsyncIterator[None]:
        """Leaving the block waits for the last line. Raises `OutputError` if stdout lost any."""
        async with open_services(self._keep_writing, self._backlog.keep_spilling):
            try:
                yield
                await self.drain()
            finally:
                with trio.move_on_after(PARTING_SECONDS, shield=True):
                    await self.drain()
        if self._failure:
            raise OutputError(f"cannot write to stdout: {self._failure.strerror}")

    async def _keep_writing(self) -> NoReturn:
        while True:
            lines = await self._backlog.take()
            await trio.to_thread.run_sync(self._write, lines, abandon_on_cancel=True)
            del lines  # They may be large, and the next may be long in coming.
            if self._backlog.is_empty:
                self._all_written.set()

    def _write(self, lines: list[Line]) -> None:
        for is_data, group in itertools.groupby(lines, lambda line: line.is_data):
            stream = sys.stdout if is_data else self._stream
            try:
                if self._styled and not is_data:
                    for line in group:
                        self._styled(line.prefix, line.label, line.text)
                else:
                    for text in _joined(group):
                        write_whole(stream, text)
            except OSError as error:
                # The jobs matter more than the display, so they go on either way.
                if isinstance(error, ConnectionError) or stream in self._terminals:
                    discard(stream.fileno())  # The reader has gone, which is its right.
                elif stream is sys.stdout:
                    self._failure = error


def _joined(lines: Iterable[Line]) -> Iterator[str]:
    """Yield short lines together, for few writes, and a long one by itself, for few copies."""
    short = []
    for line in lines:
        if line.label:
            short.append(f"{line.prefix}{line.label:<11} ")
        if len(line.text) > _LONG:
            yield "".join(short)
            yield line.text
            short = ["\n"]
        else:
            short.append(f"{line.text}\n")
    yield "".join(short)
