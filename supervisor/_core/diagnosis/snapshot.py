"""What the kernel said of a call's processes at one moment. `_os/snapshot.py` reads it."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs

from .evidence import ProcessSample

Ownership = Literal["certain", "guessed", "shared"]
# In Claude Code's shell, `grep` is its own binary under the name `ugrep`.
_PASSIVE = frozenset((
    "tail", "head", "cat", "tee", "grep", "egrep", "ugrep", "rg", "sed", "awk", "gawk", "mawk",
    "cut", "tr", "sort", "uniq", "wc", "jq",
))  # fmt: skip

SourceKind = Literal[
    "own",  # Only another thread of the same process can end the wait.
    "child",
    "lock",
    "pipe",
    "terminal",
    "socket",
    "port",
    "files",  # The process has asked to be told when files change.
    "unseen",
    "neglect",  # It waits for something that nobody is doing, such as to be continued.
]


@attrs.frozen
class Source:
    """Something that a thread waits on, and the processes on its other side."""

    kind: SourceKind
    words: str
    """The wait as a phrase, such as "waits for build.lock, held by". A peer's name can follow."""
    peers: tuple[int, ...] = ()
    sealed: bool = False
    """Whether we are sure that nobody but `peers` can end the wait."""


@attrs.frozen
class Timeout:
    """The time after which a thread's wait ends by itself."""

    seconds: float
    is_remaining: bool = False
    """Whether `seconds` counts from now. If not, it counts from whenever the wait began."""
    is_sleep: bool = False
    """Whether the thread waits for this time alone."""


@attrs.frozen
class Thread:
    id: int
    wakeups: int = 0
    """How often it has gone back to sleep, in all."""
    runnable: float = 0.0
    """The seconds that it has spent running or ready to run, in all."""
    is_running: bool = False
    sources: tuple[Source, ...] = ()
    timeout: Timeout | None = None
    piped: int | None = None
    """The bytes that it has read in all, if it now waits for nothing but a pipe."""


@attrs.frozen(kw_only=True)
class ProcessState(ProcessSample):
    """One process. It has no `threads` if they could not be read."""

    name: str = ""
    parent: int = 0
    age: float = 0.0
    children_cpu: float | None = 0.0
    """The part of `cpu` that its reaped children used. It is None where the system hides that."""
    said: int = 0
    """The bytes that it has written, less those by which it may only have woken itself."""
    fed_by: tuple[int, ...] = ()
    """If it is a filter, as `tail` is in a pipeline, the processes whose output it waits for."""
    threads: tuple[Thread, ...] = ()
    may_have_alarm: bool = False
    """Whether a timer that we cannot read may send it a signal."""
    handles_signals: bool = False
    """Whether it has chosen to catch a signal by which programs tell each other things."""
    received: int = 0
    sent: int = 0
    """The bytes that have passed through the TCP connections which it now holds."""
    ports: tuple[int, ...] = ()
    """The TCP ports on which it listens."""

    @property
    def is_passive(self) -> bool:
        """Whether it is a filter that only passes text on. Any other may act by itself."""
        program = self.command.partition(" ")[0].rpartition("/")[2]
        return bool(self.fed_by) and not _PASSIVE.isdisjoint((self.name, program))

    def __str__(self) -> str:
        return f"pid {self.pid} ({self.name})"


@attrs.frozen
class Snapshot(Sequence[ProcessSample]):
    """A call's processes, and all that they wait for. As a sequence it is the call's own."""

    own: tuple[ProcessState, ...]
    """Parents come before their children."""
    others: tuple[ProcessState, ...] = ()
    """The processes outside the call that its waits lead to."""
    output: str = ""
    """The end of what the call has printed."""
    files: tuple[str, ...] = ()
    """The ends of the other files that it is writing."""
    ownership: Ownership = "certain"
    """How sure we are that `own` is the call. An MCP server is `shared`, since it outlives it."""
    printed: int | None = None
    """The size of all that the call has printed, or None if that goes where we cannot read it."""
    stored: int = 0
    """The size of the files that it has open for both reading and writing, as a database is."""
    is_local: bool = False
    """Whether its pids are those of real processes on this machine."""

    def __getitem__(self, index: Any) -> Any:
        return self.own[index]

    def __len__(self) -> int:
        return len(self.own)
