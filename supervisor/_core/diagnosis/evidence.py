"""What a look at a call found, and the plain measure of activity between two samples."""

from collections.abc import Sequence
from typing import Literal

import attrs

# A loop that polls once a second uses up to 2.3% of a core and reads 4 KB/s, and is not working.
BUSY_CPU = 0.05
BUSY_READ = 100_000


@attrs.frozen
class ProcessSample:
    """One process's running totals, its reaped children's included."""

    pid: int
    """The process's id."""
    command: str
    """Its command line."""
    cpu: float = 0.0
    """The seconds of processor time that it has used."""
    read: int = 0
    """The bytes that it has read."""
    written: int = 0
    """The bytes that it has written."""
    connected: bool = False
    """Whether it holds a connection."""
    listening: bool = False
    """Whether it listens on a port."""


Sample = Sequence[ProcessSample]
Finding = Literal["working", "waiting", "stuck", "serving", "doubtful"]
"""What a call is waiting for. A ``stuck`` one is stopped, a ``serving`` or ``doubtful`` one is
handed back, and the others are left alone.
"""


@attrs.frozen
class Evidence:
    """What a call did in the last `window` seconds."""

    state: Literal["working", "unknown", "idle"]
    """Whether the look found work, found none, or could not have seen any."""
    reason: str
    """What was found, in words for a person."""
    window: float = 0.0
    """The seconds that the figures below cover."""
    cpu: float = 0.0
    """The share of one core."""
    read: int = 0
    """The bytes that it read."""
    written: int = 0
    """The bytes that it wrote."""
    listening: bool = False
    """Whether it listens on a port."""
    processes: tuple[str, ...] = ()
    """The command lines of its first 20 processes."""
    finding: Finding | None = None
    """What it is waiting for, which `reason` puts into words. Old records have None."""
    places: tuple[str, ...] = ()
    """Where in the project's code its threads are, if their stacks could be read."""


def weigh(before: Sample | None, after: Sample | None, window: float) -> Evidence:
    """Compare two samples. None means that there was no process to inspect.

    Its state and reason judge only a sample of bare totals. A snapshot goes to the `Diagnoser`.
    """
    if after is None:
        return Evidence("unknown", "there is no process to inspect", window)
    # Process by process, so that one that left the tree cannot cancel out another's work.
    earlier = {process.pid: process for process in before or ()}
    pairs = [(earlier.get(new.pid) or ProcessSample(new.pid, ""), new) for new in after]
    window = max(window, 1e-3)
    cpu = sum(max(0.0, new.cpu - old.cpu) for old, new in pairs) / window
    read = sum(max(0, new.read - old.read) for old, new in pairs)
    written = sum(max(0, new.written - old.written) for old, new in pairs)

    state: Literal["working", "unknown", "idle"] = "working"
    if cpu > BUSY_CPU:
        reason = f"it used {cpu:.0%} of a core"
    elif written:
        reason = f"it wrote {written:,} bytes"
    elif read / window > BUSY_READ:
        reason = f"it read {read:,} bytes"
    elif any(process.connected for process in after):
        state, reason = "unknown", "it holds a connection, whose traffic we cannot see"
    else:
        state, reason = "idle", "it showed no sign of work"
    return Evidence(
        state,
        f"{reason} in the last {window:.3g} s" if state != "unknown" else reason,
        round(window, 3),
        round(cpu, 3),
        read,
        written,
        any(process.listening for process in after),
        tuple(process.command for process in after[:20]),
    )
