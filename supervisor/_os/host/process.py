"""What the rest of the code sees of another host: its processes, and the failure of its link."""

import errno
from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs

from ..._core.diagnosis.snapshot import Snapshot
from ..._core.outcome import Cause, CauseKind


class LinkError(OSError):
    """A host could not be reached, refused to start a child, or was lost while the child ran."""

    def __init__(self, kind: CauseKind, message: str) -> None:
        super().__init__(errno.EHOSTUNREACH, message)
        self.cause = Cause(kind, message)


class HostLink(Protocol):
    """What can be asked of the host that a process is on."""

    async def end(self, processes: Sequence["HostProcess"]) -> list["HostProcess"]:
        """Send SIGTERM and then SIGKILL, and return the survivors. This bounds itself."""

    async def snapshot(self, processes: Sequence["HostProcess"], max_age: float) -> Snapshot: ...


@attrs.frozen
class HostProcess:
    """A process as its host last listed it. It answers what selectors ask of a `psutil.Process`.

    Its pid means another process here, so it is no `psutil.Process`, and has no way to send a
    signal but through its link.
    """

    link: HostLink = attrs.field(repr=False)
    pid: int
    start: int
    """In the host's clock ticks. It tells this process from a later one with the same pid."""
    session: int = attrs.field(eq=False)
    stdout: str = attrs.field(eq=False)
    _parent: int = attrs.field(eq=False)
    _name: str = attrs.field(eq=False)
    _created: float = attrs.field(eq=False)
    _argv: Sequence[str] = attrs.field(eq=False, repr=False)
    _env: Mapping[str, str] = attrs.field(eq=False, repr=False)

    def ppid(self) -> int:
        return self._parent

    def name(self) -> str:
        return self._name

    def create_time(self) -> float:
        """This is on our clock, whatever the host's says."""
        return self._created

    def cmdline(self) -> list[str]:
        return list(self._argv)

    def environ(self) -> dict[str, str]:
        return dict(self._env)
