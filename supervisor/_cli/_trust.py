"""Which projects' config files this user has agreed to.

Such a file can run commands and grant permissions, and it comes with any clone. So it counts only
once the user has agreed to its exact content at its exact place. The same words in another
repository would run that repository's code.
"""

import hashlib
import os
from pathlib import Path

from ._paths import trust_folder


def is_trusted(path: str, content: bytes) -> bool:
    try:
        return _record_of(path).read_bytes() == _entry(path, content)
    except FileNotFoundError:
        return False


def trust(path: str, content: bytes) -> None:
    record = _record_of(path)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_bytes(_entry(path, content))


def _record_of(path: str) -> Path:
    return Path(trust_folder(), hashlib.sha256(os.fsencode(path)).hexdigest())


def _entry(path: str, content: bytes) -> bytes:
    """The path is there for a person who wants to take their trust back."""
    return os.fsencode(f"{hashlib.sha256(content).hexdigest()}  {path}\n")
