"""Tell whether a worker that takes a job over sees the files that the last one saw.

An equal path proves nothing, since each machine may have a clone of its own there. So the worker
that holds a job leaves a marker in the job's directory, and the next one looks for it.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

Files = Literal["shared", "gone", "unknown"]

TRUTH: dict[Files, str] = {
    "shared": "Your working directory is the same one as before, and your files are still there.",
    "gone": (
        "The working directory that you used before is gone: this is another, at the same path. "
        "Changes that you made to files there are lost, so look at what is here and make them "
        "again, even where the record below says that a call finished. Do not repeat a finished "
        "call that acted anywhere else."
    ),
    "unknown": (
        "It cannot tell whether your working directory is the same one as before, so check "
        "whether your changes to files are still there."
    ),
}


def _folder(cwd: str, marker: str) -> Path:
    # The marker has come over the network. Quoted, it can name no other directory.
    return Path(cwd, f".supervisor-{quote(marker, safe='', errors='replace')}")


def leave_marker(cwd: str) -> str | None:
    """None if the directory cannot be written to."""
    folder = _folder(cwd, marker := secrets.token_hex(8))
    try:
        folder.mkdir()
        (folder / ".gitignore").write_text("*\n")
    except OSError:
        return None
    return marker


def remove_marker(cwd: str, marker: str | None) -> None:
    if marker:
        with suppress(OSError):
            (_folder(cwd, marker) / ".gitignore").unlink(missing_ok=True)
            _folder(cwd, marker).rmdir()


def take_over(cwd: str, marker: str | None) -> Files:
    """What became of the directory that holds `marker`. If it is missing, an empty one is made."""
    if marker is None:
        return "unknown"
    if os.path.isdir(_folder(cwd, marker)):
        return "shared"
    with suppress(OSError):  # the job then fails to launch, and says why
        os.makedirs(cwd, exist_ok=True)
    return "gone"
