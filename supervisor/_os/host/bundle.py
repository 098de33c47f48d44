"""The code that is sent to a host, and the command that receives it there."""

import functools
import json
import zlib
from pathlib import Path

import attr
import attrs

# This is all that the user's shell on the host ever reads. It is the same for every job, and means
# the same in sh, csh and fish.
COMMAND = "exec python3 -ISc 'import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))'"

MODULES = (
    "_core.diagnosis.evidence", "_core.diagnosis.novelty", "_core.diagnosis.snapshot",
    "_core.text",
    "_os.environment", "_os.memory", "_os.procfs", "_os.reaper", "_os.snapshot", "_os.sockets",
    "_os.sources", "_os.syscalls", "_os.host.relay", "_os.host.requests", "_os.host.wire",
)  # fmt: skip
_PACKAGES = (
    "supervisor",
    "supervisor._core",
    "supervisor._core.diagnosis",
    "supervisor._os",
    "supervisor._os.host",
)
_HERE = Path(__file__).parent


def sources() -> dict[str, str]:
    found = dict.fromkeys(_PACKAGES, "")
    for name in MODULES:
        path = _HERE.parent.parent.joinpath(*name.split(".")).with_suffix(".py")
        found[f"supervisor.{name}"] = path.read_text("utf-8")
    # A snapshot is made of attrs classes, and attrs is plain Python.
    for package in (attr, attrs):
        for path in Path(package.__path__[0]).glob("*.py"):
            name = f"{package.__name__}.{path.stem}".removesuffix(".__init__")
            found[name] = path.read_text("utf-8")
    return found


@functools.cache
def bundle() -> bytes:
    """Return what `COMMAND` expects on its stdin. This blocks the first time."""
    parts = (_HERE / "loader.py").read_bytes(), zlib.compress(json.dumps(sources()).encode())
    return b"".join(b"%d\n%s" % (len(part), part) for part in parts)
