"""What a watch asks of a call's processes, wherever they are.

Most jobs have no late call, so the modules that do the work are imported on first use.
"""

from collections.abc import Sequence

import attrs

from .._core.diagnosis.looks import Looks
from .._core.diagnosis.snapshot import Ownership, Snapshot
from .._core.diagnosis.stacks import Stacks
from . import tree
from .host.process import HostProcess

TABLE_AGE = 0.5  # A process table this old will do for evidence, though never for a kill.


async def measure(
    processes: Sequence[tree.Process], ownership: Ownership = "certain"
) -> Snapshot | None:
    if not processes:
        return None
    from . import snapshot

    if on_host := [process for process in processes if isinstance(process, HostProcess)]:
        taken = await on_host[0].link.snapshot(on_host, TABLE_AGE)
    else:
        taken = await tree.in_thread(lambda: snapshot.take(tree.local(processes), TABLE_AGE))
    return attrs.evolve(taken, ownership=ownership) if taken.own else None


async def read_stacks(snapshot: Snapshot, into: dict[int, Stacks], *, slow: bool) -> None:
    from . import stacks

    await stacks.read(snapshot, into, slow=slow)


async def draw_out(processes: Sequence[tree.Process], looks: Looks) -> None:
    from . import last_words

    await last_words.draw_out(processes, looks.snapshot, looks.stacks)
