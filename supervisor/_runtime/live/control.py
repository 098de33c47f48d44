"""What the runtime does to an agent's session: look at its work, stop it, or interrupt the turn.

Each step is confirmed by what follows from it, and never by an acknowledgement.
"""

import signal
from collections.abc import Callable, Iterable

import trio

from ..._core.diagnosis.evidence import Sample
from ..._core.diagnosis.looks import Looks
from ..._core.outcome import Cause
from ..._core.secrets import Secrets
from ..._core.text import one_line
from ..._os import measuring, tree
from ..._watchdog.timer import Timer
from ...agents import Session
from ..record import Recorder

RUNG_SECONDS = 5.0
AGENT_FIRST = 2.0  # The agent gets this long to stop a call itself, which keeps the call's output.


class AgentControl:
    """The session of one live agent, with a way to wait for what it reports next.

    A `LiveAgent` owns it, and shares it with the watches on its calls and tasks.
    """

    session: Session

    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._waiting = trio.lowlevel.ParkingLot()
        self.gave_up = False
        """Whether the agent has failed, so that mending one of its calls would be wasted."""

    def changed(self) -> None:
        """Wake whoever waits for the agent's phase, calls or tasks to change."""
        if self._waiting:
            self._waiting.unpark_all()

    async def wait_for_change(self) -> None:
        await self._waiting.park()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not condition():
            await self._waiting.park()

    async def inspect(self, id: str | None, record: Recorder) -> Sample | None:
        try:
            return await self.session.inspect(id)
        except Exception as error:
            record.diagnostic(f"could not inspect its processes: {error!r}")
            return None

    async def stop_work(
        self,
        id: str,
        note: str,
        has_ended: Callable[[], bool],
        record: Recorder,
        go_ahead: Callable[[], bool] = lambda: True,
        looks: Looks | None = None,
    ) -> None:
        """Stop one call or task, and have the model told `note`. This may not succeed."""
        session = self.session
        processes: list[tree.Process] = []
        with self._timer.move_on_after(RUNG_SECONDS):
            # These are noted first: once their leader is gone, nothing may tie them to the call.
            processes += await session.processes(id)
            if looks and processes and go_ahead():
                await measuring.draw_out(processes, looks)
        with self._timer.move_on_after(RUNG_SECONDS):
            if not (go_ahead() and await session.stop_call(id, note)):
                return
            with self._timer.move_on_after(AGENT_FIRST):
                await self.wait_until(has_ended)
            processes += await session.processes(id)
            await _end(processes, record)
            await self.wait_until(has_ended)

    async def interrupt_turn(
        self, calls: Iterable[str], turn_has_ended: Callable[[], bool], record: Recorder
    ) -> bool:
        """Ask for the turn to end, and end the processes of `calls`. False if the agent cannot."""
        session = self.session
        # Some agents leave the turn's commands running.
        processes: list[tree.Process] = []
        for id in calls:
            processes += await session.processes(id)
        if not await session.interrupt():
            return False
        with self._timer.move_on_after(AGENT_FIRST):
            await self.wait_until(turn_has_ended)
        await _end(processes, record)
        return True

    def exit_cause(self, secrets: Secrets, *, took_prompt: bool) -> Cause:
        """Describe the end of an agent that still had work to do."""
        code = self.session.returncode
        if code is None:
            how = "ended"
        elif code >= 0:
            how = f"exited with code {code}"
        else:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        words = secrets.mask(self.session.last_words)[-400:]
        detail = f": {one_line(words, 400)}" if words else ""
        if took_prompt:
            return Cause("crash", f"the agent {how} before its work was done{detail}")
        return Cause("startup", f"the agent {how} before it took the prompt{detail}")


async def _end(processes: list[tree.Process], record: Recorder) -> None:
    # The shield lets a process that ignores SIGTERM get its SIGKILL. `tree.end` bounds itself.
    with trio.CancelScope(shield=True):
        if survivors := await tree.end(list(set(processes))):
            pids = sorted(process.pid for process in survivors)
            record.diagnostic(f"could not end the processes {pids}")
