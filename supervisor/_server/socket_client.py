"""Call a team's server: one JSON line each way, on a connection of its own."""

import json
import socket
from typing import Any

from .._core.errors import BusyError, InputError

MAX_REQUEST = 2 << 20


def call(path: str, request: dict[str, Any]) -> Any:
    """This blocks until the server answers, or dies."""
    data = json.dumps(request).encode() + b"\n"
    if len(data) > MAX_REQUEST:
        raise InputError(f"the request is over the limit of {MAX_REQUEST >> 20} MiB")
    with socket.socket(socket.AF_UNIX) as sock:
        try:
            sock.connect(path)
        except OSError as error:
            reason = error.strerror or error
            raise InputError(
                f"cannot reach a team at {path}: {reason}; does `supervisor serve` run?"
            ) from None
        try:
            sock.sendall(data)
            with sock.makefile("rb") as file:
                reply = json.loads(file.readline())
        except (OSError, ValueError):
            raise InputError(
                "the server went away before it answered, so this may or may not have been done"
            ) from None
    if "error" in reply:
        raise (BusyError if reply.get("busy") else InputError)(reply["error"])
    return reply["answer"]
