"""Keep an agent's processes under `memory_mb`, by stopping the smallest thing that holds it."""

from collections.abc import Callable
from contextlib import suppress

import attrs

from ..._core.diagnosis.snapshot import Snapshot
from ..._core.outcome import Cause
from ..._os.child import Child
from ..._watchdog.nursery import open_quiet_nursery
from ..._watchdog.timer import Timer
from ...agents._process import ChildSession, ProcessSession
from . import wording
from .call import CallServices
from .calls import OpenCalls

MEGABYTE = 1 << 20
POLL_SECONDS = 0.5
READ_SECONDS = 20.0
NEARLY_ALL = 0.95
# A call's processes may show before the agent has told us of the call, or said which they are.
POLLS_TO_FIND_A_CALL = 4


@attrs.frozen
class _Holder:
    """A call or a background task, and the memory of its processes."""

    id: str
    pids: frozenset[int]
    held: int
    is_certain: bool


async def run_within_memory(
    child: Child, on_output: Callable[[bytes], object], limit_mb: float | None, timer: Timer
) -> str | None:
    """Run a child that has no calls, such as a check. If it had to be ended, say what it held."""
    over = None

    async def watch(limit_mb: float) -> None:
        nonlocal over
        while not (held := await _held_if_over(child, limit_mb, timer)):
            await timer.sleep(POLL_SECONDS)
        over = _over_limit(held, limit_mb)
        nursery.cancel_scope.cancel()

    async with open_quiet_nursery() as nursery:
        if limit_mb:
            nursery.start_soon(watch, limit_mb)
        await child.run(on_output, on_output)
        nursery.cancel_scope.cancel()
    return over


async def _held_if_over(child: Child, limit_mb: float, timer: Timer) -> dict[int, int] | None:
    with timer.move_on_after(READ_SECONDS), suppress(OSError):
        held = await child.memory(limit_mb * MEGABYTE)
        if sum(held.values()) > limit_mb * MEGABYTE:
            return held
    return None


def _over_limit(held: dict[int, int], limit_mb: float) -> str:
    total = sum(held.values()) / MEGABYTE
    return f"held {total:,.0f} MB of memory, over the limit of {limit_mb:g} MB"


class MemoryGuard:
    """Watches one live agent, in a task of that agent's nursery.

    The limit is a cap, so like the other caps it also holds in warn mode.
    """

    def __init__(
        self, services: CallServices, calls: OpenCalls, fail: Callable[[Cause], None]
    ) -> None:
        self._services = services
        self._calls = calls
        self._fail = fail
        self._is_started = False

    def start(self) -> None:
        """Called for each job that the agent takes on. Without a limit there is no task."""
        if self._calls.record.limits.memory_mb and not self._is_started:
            self._is_started = True
            self._services.watcher.start_task(self._run)

    async def _run(self) -> None:
        session = self._services.control.session
        watcher = self._services.watcher
        if not isinstance(session, ChildSession):
            return
        polls = 0
        while True:
            await watcher.timer.sleep(POLL_SECONDS)
            limit = self._calls.record.limits.memory_mb
            if not (limit and (held := await _held_if_over(session.child, limit, watcher.timer))):
                polls = 0
                continue
            reason = f"the agent's processes {_over_limit(held, limit)}"
            if holder := await self._choose(held, limit):
                polls = 0
                share = f"{holder.held / MEGABYTE:,.0f} MB"
                await self._stop(holder.id, f"{reason}, and it held {share} of that")
            elif polls < POLLS_TO_FIND_A_CALL and isinstance(session, ProcessSession):
                polls += 1
            else:
                self._fail(Cause("crash", reason))
                return

    def _candidates(self) -> list[str]:
        """A subagent's memory is that of the calls inside it, which are smaller things to stop."""
        calls = [id for id, watch in self._calls.open.items() if watch.kind != "subagent"]
        tasks = [id for id, task in self._calls.tasks.live.items() if task.kind != "agent"]
        return list(dict.fromkeys(calls + tasks))

    async def _choose(self, held: dict[int, int], limit_mb: float) -> _Holder | None:
        """Return the work that holds most, unless stopping all work would not be enough."""
        holders = []
        for id in self._candidates():
            with self._services.watcher.timer.move_on_after(READ_SECONDS):
                sample = await self._services.control.inspect(id, self._calls.record) or ()
                pids = frozenset(process.pid for process in sample) & held.keys()
                is_certain = not isinstance(sample, Snapshot) or sample.ownership == "certain"
                holders.append(_Holder(id, frozenset(pids), sum(held[p] for p in pids), is_certain))
        of_work = {pid for holder in holders for pid in holder.pids}
        of_the_rest = sum(size for pid, size in held.items() if pid not in of_work)
        # A small call is not to blame for tipping the balance as something else grows.
        if of_the_rest > min(limit_mb * MEGABYTE, NEARLY_ALL * sum(held.values())):
            return None
        # A guess may take in another call's processes, and must not be blamed for them.
        known = {pid for holder in holders if holder.is_certain for pid in holder.pids}

        def own_share(holder: _Holder) -> int:
            if holder.is_certain:
                return holder.held
            return sum(held[pid] for pid in holder.pids - known)

        return max(holders, key=own_share)

    async def _stop(self, id: str, reason: str) -> None:
        """Return once the work has ended. If it survives, the usual next rung follows."""
        calls = self._calls
        control = self._services.control
        if watch := calls.open.get(id):
            watch.stop(reason, learn=False)
            await watch.closed.wait()
        elif task := calls.tasks.live.get(id):
            name = task.description or task.kind
            calls.record.decide("stop", f"{name}: {reason}", call=id)
            started = calls.tasks.expires_at(task) - (task.timeout or 0.0)
            seconds = self._services.watcher.timer.now() - started
            note = wording.stopped(name, seconds, reason)
            await control.stop_work(id, note, lambda: id not in calls.tasks.live, calls.record)
            if id in calls.tasks.live:
                self._fail(Cause("crash", f"{name} could not be stopped: {reason}"))
