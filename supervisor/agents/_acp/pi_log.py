"""Why pi's last request failed. pi-acp tells a client nothing of it, so we read pi's own log."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_END = 1 << 20  # bytes


def last_error(session: str, env: Mapping[str, str]) -> str | None:
    """Return None if the request did not fail, or if the log cannot be read. This blocks."""
    index = Path(env.get("HOME") or Path.home(), ".pi/pi-acp/session-map.json")
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        with open(json.loads(index.read_bytes())["sessions"][session]["sessionFile"], "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _END))
            lines = log.readlines()
        for entry in map(json.loads, reversed(lines)):
            if entry["type"] == "message":
                has_failed = entry["message"].get("stopReason") == "error"
                return str(entry["message"]["errorMessage"]) if has_failed else None
    return None
