"""The watch on a command that no model waits for, such as a check."""

from collections.abc import Awaitable, Callable, Sequence

import attrs
import trio

from .._core.calls import Deadline
from .._core.deadlines.policy import FIRST_LOOK
from .._core.decision import Decision
from .._core.diagnosis.evidence import Evidence, Sample
from .._core.diagnosis.novelty import TAIL
from .._core.diagnosis.snapshot import Snapshot
from .._core.diagnosis.stacks import Stacks
from .._watchdog.watch import Watch, Watcher
from . import measuring, tree

LAST_WORDS_SECONDS = 6.0

Find = Callable[[float], Awaitable[Sequence[tree.Process]]]
"""Lists a command's processes, parents first, from a table that may be this many seconds old."""


class Printed:
    """What a command has printed to pipes of ours, as a look needs it."""

    def __init__(self) -> None:
        self._tail = b""
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk[-4 * TAIL :])[-4 * TAIL :]
        self._size += len(chunk)

    def put_in(self, snapshot: Snapshot | None) -> Snapshot | None:
        if snapshot is None:
            return None
        output = self._tail.decode(errors="replace")[-TAIL:]
        return attrs.evolve(snapshot, output=output, printed=self._size)


class ProcessWatch(Watch):
    """With nobody to ask, it stops the command only on proof or at its limit.

    Run the command inside `scope`, which a stop cancels, between `begin` and `end`.
    """

    inspectable = True
    left_to_model = True
    kind = "shell"
    input = None
    reached_limit = False

    def __init__(
        self,
        watcher: Watcher,
        tool: str,
        deadline: Deadline,
        limit: float,
        find: Find,
        printed: Printed | None = None,
    ) -> None:
        self._watcher = watcher
        self._find = find
        self._printed = printed
        self.tool = tool
        self.scope = trio.CancelScope()
        # Proof does not depend on what is usual, and a slow suite can deadlock in its first test.
        floor = watcher.policy.rules(tool, "shell").configured_floor
        first_look = max(min(deadline.first_look, FIRST_LOOK), floor)
        self.deadline = attrs.evolve(
            deadline,
            seconds=min(deadline.seconds, limit),
            ceiling=limit,
            first_look=min(first_look, limit),
        )

    async def inspect(self) -> Sample | None:
        try:
            snapshot = await measuring.measure(await self._find(measuring.TABLE_AGE))
        except OSError:  # The link to its host is lost, of which whoever runs it will hear.
            return None
        return self._printed.put_in(snapshot) if self._printed else snapshot

    async def read_stacks(self, snapshot: Snapshot, into: dict[int, Stacks], *, slow: bool) -> None:
        await measuring.read_stacks(snapshot, into, slow=slow)

    async def reach_ceiling(self) -> None:
        """The limit holds in warn mode too."""
        seen: Evidence | None = self.evidence if self.looks.is_diagnosed else None
        reason = await self.account(seen.reason) if seen else ""
        self.reached_limit = True
        self.stop(reason, seen, learn=False)

    def decided(self, decision: Decision) -> None:
        """Its owner reads `stopped` once the command is over."""

    async def carry_out(self, stop: Decision) -> None:
        try:
            if self.looks.snapshot is not None and self.looks.snapshot.is_local:
                with self._watcher.timer.move_on_after(LAST_WORDS_SECONDS):
                    await measuring.draw_out(await self._find(0.0), self.looks)
        finally:
            self.scope.cancel()
