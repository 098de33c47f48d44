"""A worker's hold on one job: heartbeats that carry its checkpoint, and renew its right to run."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import trio

from .._core import events
from .._core.checkpoint import Checkpoint
from .._core.errors import InputError
from .._core.outcome import Cause, Outcome
from .._core.retry import blames_surroundings
from .._runtime.handle import JobHandle
from .._runtime.job_spec import Job
from .._runtime.runner import Runner
from .._watchdog.nursery import open_services
from ..agents import Agent
from . import workspace
from .link import LeasedJob, Unreachable, persist
from .payloads import Order, Progress, Result, pack_progress, pack_result, unpack

LONGEST_GAP = 5.0  # between heartbeats, whose answers also bring a cancellation
SHORTEST_GAP = 0.5
PARTING_SECONDS = 1.5  # for the last request of a worker that is shutting down


class Lease:
    def __init__(
        self, task: LeasedJob, runner: Runner, agent_named: Callable[[str | None], Agent]
    ) -> None:
        self._task, self._runner, self._agent_named = task, runner, agent_named
        self._run_blocking = runner.services.clock.run_blocking
        self._secrets = runner.services.store.secrets
        self._gap = min(LONGEST_GAP, task.timeout / 8)
        self._progress = Progress(checkpoint=Checkpoint("", ""))
        self._packed: Any = None
        self._cwd = ""
        self._news = trio.Event()
        # On Trio's clock, not the supervisor's: the server's runs on while we are suspended.
        self._expires = trio.current_time() + task.timeout / 2
        self.outcome: Outcome | None = None

    async def serve(self) -> None:
        """Run the job, and give the server its outcome or, if it must go on, its checkpoint."""
        task = self._task
        try:
            order = unpack(task.order, Order)
            carried = task.progress or order.progress
            before = unpack(carried, Progress) if carried else None
        except InputError as error:  # a worker with a later release may
            await persist(partial(task.hand_back, None, str(error)))
            return
        try:
            job = order.job(self._agent_named)
        except InputError as error:
            cause = Cause("launch", f"on its worker: {error}")
            self.outcome = Outcome(order.id, "failed", cause=cause)
            await self._complete(Result(self.outcome, carried))
            return

        self._cwd, handle = order.cwd, None
        try:
            if handle := await self._start(job, before):
                async with open_services(partial(self._keep, handle)):
                    await handle.finish(resumable=True)
            await self._conclude(handle)
        except BaseException:
            with trio.move_on_after(PARTING_SECONDS, shield=True), suppress(InputError):
                await self._conclude(handle)
            raise

    async def _start(self, job: Job, before: Progress | None) -> JobHandle | None:
        """No agent starts until the server has stored that this attempt was made."""
        cwd, why = self._cwd, ""
        checkpoint = before.checkpoint if before else Checkpoint(job.id or "", "")
        found: workspace.Workspace = "shared"
        if before:
            found = await self._run_blocking(lambda: workspace.take_over(cwd, before.marker))
            found = before.workspace if found == "shared" else found
            why = "Your work was cut off, and a worker has started you again. "
            why += workspace.TRUTH[found]
            if left_out := checkpoint.tally.calls - len(checkpoint.calls + checkpoint.cut_off):
                why += f" {left_out} of your earlier calls are missing from the record."
        marker = await self._run_blocking(lambda: workspace.leave_marker(cwd))
        self._progress = Progress(checkpoint=checkpoint, marker=marker, workspace=found)

        self._packed, answer = await self._pack(checkpoint, checkpoint.attempts + 1), "let go"
        with trio.move_on_at(self._expires):
            answer = await persist(self._beat)
        if answer == "let go":
            return None
        if before:
            await self._remove(before.marker)
        handle = self._runner.start(job, checkpoint=checkpoint if before else None, why=why)
        if answer == "cancel":
            handle.cancel()
        return handle

    async def _keep(self, handle: JobHandle) -> None:
        """Beat on a timer, and early when a call has begun or ended."""
        with handle.observe(self._on_event), trio.CancelScope() as held:
            why = f"its worker lost Temporal for {self._task.timeout / 2:g} s"
            claimed = self._progress.checkpoint.attempts + 1
            while True:
                held.deadline = self._expires
                await trio.sleep(SHORTEST_GAP)
                with trio.move_on_after(self._gap - SHORTEST_GAP):
                    await self._news.wait()
                self._news = trio.Event()
                # Were this the last heartbeat, the attempt that is open would be a spent one.
                attempts = max(claimed, handle.attempt)
                with trio.move_on_after(self._gap):  # with a slow store, the last one is sent again
                    self._packed = await self._pack(await handle.checkpoint(), attempts)
                answer = "go on"
                # A worker whose key is refused is as good as cut off.
                with trio.move_on_after(2 * self._gap), suppress(Unreachable, InputError):
                    answer = await self._beat()
                if answer == "cancel":
                    handle.cancel()
                elif answer == "let go":
                    why = "Temporal has taken it from this worker"
                    break
        handle.abort(Cause("cancelled", why), resumable=True)

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.CallStarted | events.CallEnded):
            self._news.set()

    async def _beat(self) -> str:
        # The server's timeout starts when it gets the heartbeat, which is no earlier than now.
        expires = trio.current_time() + self._task.timeout / 2
        answer = await self._task.heartbeat(self._packed)
        self._expires = expires
        return answer

    async def _pack(self, checkpoint: Checkpoint, attempts: int) -> Any:
        checkpoint = attrs.evolve(checkpoint, attempts=attempts)
        progress = attrs.evolve(self._progress, checkpoint=checkpoint)
        return await self._run_blocking(lambda: pack_progress(progress, self._secrets))

    async def _conclude(self, handle: JobHandle | None) -> None:
        task, outcome = self._task, handle.outcome if handle else None
        self.outcome = outcome
        if handle is None or outcome is None:
            await persist(partial(task.hand_back, task.progress, "its worker did not start it"))
            await self._remove(self._progress.marker)
        elif outcome.status == "interrupted":
            checkpoint = await handle.checkpoint()
            progress = await self._pack(checkpoint, checkpoint.attempts)
            why = outcome.cause.message if outcome.cause else ""
            await persist(partial(task.hand_back, progress, why))
        elif blames_surroundings(outcome) and (outcome.calls or outcome.text):
            checkpoint = (
                await handle.checkpoint()
            )  # and the attempt is given back, as on one machine
            progress = await self._pack(checkpoint, max(0, checkpoint.attempts - 1))
            await self._complete(Result(outcome, progress))
        elif await self._complete(Result(outcome)):
            await self._remove(self._progress.marker)

    async def _complete(self, result: Result) -> bool:
        packed = await self._run_blocking(lambda: pack_result(result, self._secrets))
        return await persist(partial(self._task.complete, packed))

    async def _remove(self, marker: str | None) -> None:
        await self._run_blocking(partial(workspace.remove_marker, self._cwd, marker))
