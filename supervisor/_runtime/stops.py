"""The rungs that keep the process: stop one call, or interrupt the turn.

Each is confirmed by what follows from it, never by an acknowledgement.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs
import psutil
import trio

from .._core.calls import CallRecord
from .._core.evidence import Evidence
from .._core.loops import STOP_AT, WARN_AT, LoopDetector
from .._core.outcome import Cause
from .._os import tree
from .calls import CallWatch

if TYPE_CHECKING:
    from .attempt import Attempt

RUNG_SECONDS = 5.0
AGENT_FIRST = 2.0  # the agent gets this long to stop a call itself, which keeps its output


@attrs.frozen
class Trouble:
    """Something that rung 1 cannot mend."""

    reason: str
    watch: CallWatch | None = None
    evidence: Evidence | None = None


async def stop_call(attempt: Attempt, watch: CallWatch) -> None:
    """Rung 1."""
    session, timer, call = attempt.session, attempt.watcher.timer, watch.call
    assert watch.stopped is not None
    reason = watch.stopped.reason
    why = (
        f"The supervisor that runs you unattended stopped a call ({call}) after "
        f"{round(watch.elapsed, 1):g} s, because {reason}. This is not an order to give up. "
        "The call may have had some of its effect. Do not run it in the same way again: find "
        "another way, and carry on with the task."
    )
    with timer.move_on_after(RUNG_SECONDS):
        # Noted first: once their leader is gone, nothing may tie them to the call.
        processes = await session.processes(call.id)
        watch.signalled = not watch.closed.is_set()
        if watch.signalled and await session.stop_call(call.id, why):
            with timer.move_on_after(AGENT_FIRST):
                await watch.closed.wait()
            await _end(attempt, [*processes, *await session.processes(call.id)])
            await watch.closed.wait()
    if watch.closed.is_set():
        await attempt.hooks.stopped()
    else:
        attempt.escalate(Trouble(f"{call} hung: {reason}", watch))


async def interrupt(attempt: Attempt, trouble: Trouble) -> bool:
    """Rung 2. Return whether the agent is ready for another message."""
    if 2 not in attempt.agent.rungs:
        return False
    session, watch = attempt.session, trouble.watch
    details = {"call": watch.call.id, "tool": watch.tool} if watch else {}
    attempt.journal.decide("interrupt", trouble.reason, evidence=trouble.evidence, **details)
    attempt.interrupting = True
    with attempt.watcher.timer.move_on_after(RUNG_SECONDS):
        # Some agents leave the turn's commands running.
        doomed = [w for w in attempt.calls.open.values() if w is watch or not w.outlives_turn]
        processes = [p for w in doomed for p in await session.processes(w.call.id)]
        if not await session.interrupt():
            return False
        with attempt.watcher.timer.move_on_after(AGENT_FIRST):
            while attempt.in_turn and not attempt.closing:
                await attempt.wait_for_change()
        await _end(attempt, processes)
        while not attempt.closing:
            if not attempt.in_turn and (watch is None or watch.closed.is_set()):
                return True
            await attempt.wait_for_change()
    return False


async def _end(attempt: Attempt, processes: list[psutil.Process]) -> None:
    # Shielded, so that one which ignores SIGTERM gets its SIGKILL. `end` is bounded.
    with trio.CancelScope(shield=True):
        if survivors := await tree.end(list(set(processes))):
            pids = sorted(process.pid for process in survivors)
            attempt.journal.diagnostic(f"could not end the processes {pids}")


def check_for_loop(attempt: Attempt, record: CallRecord, detector: LoopDetector) -> None:
    verdict, call = detector.observe(record), record.call
    if verdict is None:
        return
    times = WARN_AT if verdict == "warn" else STOP_AT
    reason = f"it made the same call ({call}) {times} times, quickly, with the same result"
    if verdict == "stop" and attempt.watcher.mode == "enforce":
        attempt.fail(Cause("loop", reason))
        return
    reason = f"would stop: {reason}" if verdict == "stop" else reason
    attempt.journal.decide("warn", reason, call=call.id, tool=call.tool)
    if verdict == "warn":
        attempt.start_chore(
            attempt.session.tell,
            "This is the supervisor that runs you unattended. You have made the same call "
            f"({call}) {times} times and got the same result. Try something else, or wait at "
            "least 30 s between tries. If you keep repeating it, the job will be ended.",
        )
