"""Cut a byte stream into lines, in linear time and bounded memory."""

MAX_LINE = 64 << 20


class LineSplitter:
    """Splits on LF alone: `splitlines` would also cut at characters that JSON strings may hold."""

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | int]:
        """The lines that this chunk completes. A line over the limit is given as its length."""
        *complete, rest = chunk.split(b"\n")
        lines: list[bytes | int] = list(complete)
        if len(chunk) > self._limit:
            lines = [line if len(line) <= self._limit else len(line) for line in complete]
        if complete and self._size:
            self._keep(complete[0])
            lines[0] = self.finish()
        if rest:
            self._keep(rest)
        return lines

    def finish(self) -> bytes | int:
        """What came after the last LF."""
        line = b"".join(self._pieces) if self._size <= self._limit else self._size
        self._pieces, self._size = [], 0
        return line

    def _keep(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= self._limit:
            self._pieces.append(piece)
        else:
            self._pieces.clear()
