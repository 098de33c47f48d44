"""What passes between us and the relay: a kind, a length and a payload. Both ends use this."""

import json
import struct
from typing import Any

# A login script may print anything before this line.
GREETING = b"\nsupervisor relay ready\n"
CHUNK = 1 << 16  # Longer data is cut up, so that on a slow link frames still come often.
LARGEST_FRAME = 64 << 20
BEATS_IN_A_LEASE = 15

# Either end sends this, to say that the link is alive.
BEAT = b"b"

# We send these.
FILE = b"f"  # a file's name, NUL, and the next part of its content
ORDER = b"o"  # JSON: what to run, and how
STDIN = b"0"
CLOSE_STDIN = b"c"
REQUEST = b"q"  # JSON: [id, name, arguments]
END = b"e"

# The relay sends these.
STDOUT = b"1"
STDERR = b"2"
REAPER = b"r"  # whole lines, as the reaper said them
REPLY = b"a"  # JSON: [id, result, error]
REFUSED = b"x"  # why nothing was started
DONE = b"d"  # JSON: the pids that could not be ended

_HEADER = struct.Struct("!cI")


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


def json_frame(kind: bytes, value: Any) -> bytes:
    return frame(kind, json.dumps(value).encode())


def chunks(data: bytes) -> list[bytes]:
    return [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]


class FrameSplitter:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """Return the frames that `data` completes. Raises `ValueError` for what is no frame."""
        buffer = self._buffer
        buffer += data
        frames = []
        while len(buffer) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(buffer)
            if size > LARGEST_FRAME:
                raise ValueError(f"{bytes(buffer[:60])!r} is not a frame")
            end = _HEADER.size + size
            if len(buffer) < end:
                break
            frames.append((kind, bytes(buffer[_HEADER.size : end])))
            del buffer[:end]
        return frames
