import json
import os

import click
import trio

from .._core.diagnosis.diagnoser import YEARS, Diagnoser
from .._core.diagnosis.snapshot import Snapshot
from .._core.diagnosis.stacks import Stacks, tell_places
from .._core.errors import InputError
from .._core.secrets import Secrets
from .._core.text import plain
from .._os import snapshot, stacks, tree
from . import _options
from ._signals import run_until_signal

BETWEEN_LOOKS = 2.0
READ_SECONDS = 10.0


@click.command("why")
@click.argument("pid", type=click.IntRange(min=1))
@_options.as_json
def command(pid: int, as_json: bool) -> int:
    """Say what a process and its descendants are waiting for. It changes nothing."""

    async def work() -> int:
        # There is no ceiling here, so only a timer of years counts as none.
        diagnoser = Diagnoser(ceiling=YEARS)
        found: dict[int, Stacks] = {}
        first = await _look(pid)
        began = trio.current_time()
        diagnoser.diagnose(first, 0.0)
        await trio.sleep(BETWEEN_LOOKS)
        second = await _look(pid)
        elapsed = trio.current_time() - began
        with trio.move_on_after(READ_SECONDS):
            await stacks.read(second, found, slow=True)
        found = {each.pid: found[each.pid] for each in second.own if each.pid in found}
        diagnosis = diagnoser.diagnose(second, elapsed, found)

        mask = Secrets(os.environ).mask
        reason = mask(diagnosis.reason)
        places = [mask(place) for place in tell_places(found, diagnoser.asleep_for)]
        if as_json:
            fields = {"pid": pid, "finding": diagnosis.finding, "reason": reason, "places": places}
            click.echo(json.dumps(fields))
        else:
            click.echo(plain("\n".join([f"{diagnosis.finding}: {reason}", *places])))
        return 0

    return run_until_signal(work)


async def _look(pid: int) -> Snapshot:
    def take() -> Snapshot:
        root = tree.lineage(pid)[:1]
        below = [process for process, _ in tree.below(pid)] if root else []
        processes = [process for process in (*root, *below) if process.pid != os.getpid()]
        return snapshot.take(processes, under_agent=False)

    with trio.move_on_after(READ_SECONDS):
        if not (taken := await tree.in_thread(take)).own:
            raise InputError(f"no process with the pid {pid} is running")
        return taken
    raise InputError(f"pid {pid} could not be read in time; it may be waiting for a disk")
