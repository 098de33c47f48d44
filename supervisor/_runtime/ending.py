"""Tell when a turn is really over: the first result is not always the end."""

import functools
import signal

import attrs

from .._core.background import Task
from .._core.calls import one_line
from .._core.decision import Decision
from .._core.outcome import Cause
from .attempt import Attempt
from .silence import Vigil

SETTLE = 3.0  # an agent begins a new turn within this of a background task's end


async def until_settled(attempt: Attempt, *, linger: bool) -> None:
    """Return when the turn is over, or when there is a failure, trouble or an exit to see to."""
    timer, vigils = attempt.watcher.timer, dict[str, Vigil]()
    settles_at = None

    def end_vigils() -> None:
        while vigils:
            vigils.popitem()[1].end(returned=False)

    try:
        while not (attempt.failure or attempt.troubles or attempt.closing):
            if attempt.busy:
                settles_at = None
                end_vigils()
                await attempt.wait_for_change()
                continue
            for id in vigils.keys() - attempt.calls.tasks.live.keys():
                vigils.pop(id).end(returned=False)
            if attempt.calls.background_ended:
                attempt.calls.background_ended, settles_at = False, timer.now() + SETTLE
            if settles_at is not None and timer.now() < settles_at:
                with timer.move_on_after(settles_at - timer.now()):
                    await attempt.wait_for_change()
                continue
            tasks = attempt.calls.tasks.live if linger and attempt.journal.limits.linger else {}
            for id, task in tasks.items():
                vigils[id] = vigils.get(id) or _linger_on(attempt, task)
            if all(vigil.stopped for vigil in vigils.values()):
                return
            await attempt.wait_for_change()
    finally:
        end_vigils()


def _linger_on(attempt: Attempt, task: Task) -> Vigil:
    def decided(decision: Decision) -> None:
        # An idle one is left until the rest are idle too, since one of those may need it.
        if decision.action != "stop":
            attempt.journal.record(attrs.evolve(decision, call=task.id))
        attempt.changed()

    ceiling = attempt.watcher.policy.rules("shell", "shell").ceiling
    inspect = functools.partial(attempt.inspect, task.id)
    seconds = attempt.journal.limits.linger
    return Vigil(attempt.watcher, f"background {task.kind}", seconds, ceiling, inspect, decided)


def crash(attempt: Attempt) -> Cause:
    code = attempt.session.returncode
    if code is None:
        how = "ended"
    elif code >= 0:
        how = f"exited with code {code}"
    else:
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    words = attempt.watcher.secrets.mask(attempt.session.last_words)[-400:]
    detail = f": {one_line(words, 400)}" if words else ""
    if attempt.awaiting:
        return Cause("startup", f"the agent {how} before it took the prompt{detail}")
    return Cause("crash", f"the agent {how} before its work was done{detail}")
