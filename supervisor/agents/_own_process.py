"""A process that a function agent runs through `Context.run_process`."""

import subprocess
from collections.abc import Callable, Sequence

from .._core.diagnosis.snapshot import Snapshot
from .._os.child import Child
from .._os.measuring import TABLE_AGE, measure
from .._os.process_watch import Printed
from ._process import need_real_time

KEPT_OUTPUT = 16 << 20  # This many bytes are kept of the end of each stream.


class OwnProcess:
    """A child, and what it has printed."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self.stdout: bytearray = bytearray()
        self.stderr: bytearray = bytearray()
        self._printed = Printed()

    async def run(self, stdin: bytes) -> None:
        need_real_time("process", self.child.clock_jumps)
        self.child.write(stdin)
        self.child.close_stdin()
        await self.child.run(self._collect_in(self.stdout), self._collect_in(self.stderr))

    async def inspect(self) -> Snapshot | None:
        return self._printed.put_in(await measure(await self.child.processes(max_age=TABLE_AGE)))

    def completed(self, command: str | Sequence[str]) -> "subprocess.CompletedProcess[bytes]":
        code = self.child.returncode
        assert code is not None
        return subprocess.CompletedProcess(command, code, bytes(self.stdout), bytes(self.stderr))

    def summary(self, characters: int) -> str:
        """Return the end of each stream, for the checkpoint."""
        ends = (bytes(stream[-characters:]) for stream in (self.stdout, self.stderr))
        return "\n".join(end.decode(errors="replace").strip() for end in ends if end)

    def _collect_in(self, stream: bytearray) -> Callable[[bytes], None]:
        def collect(chunk: bytes) -> None:
            self._printed.add(chunk)
            stream.extend(chunk)
            del stream[:-KEPT_OUTPUT]

        return collect
