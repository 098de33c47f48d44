"""An argument that may come from stdin."""

import sys

from .._core.errors import InputError

MAX_STDIN = 16 << 20


def text_or_stdin(_: object, __: object, argument: str) -> str:
    """A click callback."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(MAX_STDIN + 1)
    if len(data) > MAX_STDIN:
        raise InputError(f"the text on stdin is over the limit of {MAX_STDIN >> 20} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the text on stdin is not UTF-8") from None
