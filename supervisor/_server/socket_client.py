"""Call a team's server: one JSON line each way, on a connection of its own.

This module does not import Trio, so that a verb of the command line starts quickly.
"""

import json
import socket
from typing import Any

from .._core.errors import BusyError, InputError

MAX_REQUEST = 2 << 20


class TeamAwayError(InputError):
    """No team is served on the socket, or its server ended before it answered."""


def call(path: str, request: dict[str, Any]) -> Any:
    """This blocks until the server answers, or dies."""
    data = encode_request(request)
    with socket.socket(socket.AF_UNIX) as sock:
        try:
            sock.connect(path)
        except OSError as error:
            raise unreachable(path, error) from None
        try:
            sock.sendall(data)
            with sock.makefile("rb") as file:
                line = file.readline()
        except OSError:
            line = b""
    return decode_reply(line)


def encode_request(request: dict[str, Any]) -> bytes:
    data = json.dumps(request).encode() + b"\n"
    if len(data) > MAX_REQUEST:
        raise InputError(f"the request is over the limit of {MAX_REQUEST >> 20} MiB")
    return data


def decode_reply(line: bytes) -> Any:
    """Return the server's answer, or raise its refusal."""
    try:
        reply = json.loads(line)
    except ValueError:
        raise TeamAwayError(
            "the server went away before it answered, so this may or may not have been done"
        ) from None
    if "error" in reply:
        raise (BusyError if reply.get("busy") else InputError)(reply["error"])
    return reply["answer"]


def unreachable(path: str, error: OSError) -> TeamAwayError:
    reason = error.strerror or error
    return TeamAwayError(f"cannot reach a team at {path}: {reason}; does `supervisor serve` run?")
