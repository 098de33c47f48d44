"""A worker's hold on one job: heartbeats that carry its checkpoint, and renew its right to run.

Two workers must never work on one job at once. The server gives the job to another when it has had
no heartbeat for the timeout, so this one gives up half a timeout after its last heartbeat that was
acknowledged. If it is suspended and cannot, the reapers end the job's processes soon after.
"""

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
from .._os.lease import Lease
from .._runtime.jobs.budget import Budget
from .._runtime.jobs.caller import Caller
from .._runtime.jobs.handle import Abort, JobHandle
from .._runtime.jobs.runner import Runner
from .._runtime.jobs.spec import Job
from .._watchdog.nursery import open_services
from ..agents import Agent
from . import workspace
from .link import LeasedJob, Unreachable, persist
from .payloads import (
    Completion,
    Order,
    Progress,
    outcome_so_far,
    pack_completion,
    pack_progress,
    unpack,
)

LONGEST_GAP = 5.0  # between heartbeats, whose answers also bring a cancellation
SHORTEST_GAP = 0.5
PARTING_SECONDS = 1.5  # for the last request of a worker that is shutting down
REAPER_DELAY = 2.0  # after our own deadline, so that a worker that is awake ends the job itself

_CANCELLED = Abort(Cause("cancelled", "it was cancelled"), resumable=False)
_TAKEN = Abort(Cause("cancelled", "Temporal has taken it from this worker"), resumable=True)
_NEWS = (events.CallStarted, events.CallEnded, events.Usage)


class Hold:
    """Runs one job that the server has given to this worker, and gives the server its end."""

    def __init__(
        self, task: LeasedJob, runner: Runner, agent_named: Callable[[str | None], Agent]
    ) -> None:
        self.outcome: Outcome | None = None
        self._task = task
        self._runner = runner
        self._agent_named = agent_named
        self._run_blocking = runner.services.clock.run_blocking
        self._secrets = runner.services.store.secrets
        self._term = task.timeout / 2
        self._gap = min(LONGEST_GAP, task.timeout / 8)
        # On Trio's clock, not the supervisor's: the server's runs on while we are suspended.
        self._expires = trio.current_time() + self._term
        self._processes = Lease(self._term + REAPER_DELAY)
        self._progress = Progress(checkpoint=Checkpoint("", ""))
        self._packed: Any = None
        self._cwd = ""
        self._news = trio.Event()
        self._handle: JobHandle | None = None
        self._abort: Abort | None = None

    async def serve(self) -> None:
        """Run the job, and give the server its outcome or, if it must go on, its checkpoint."""
        task = self._task
        try:
            order = unpack(task.order, Order)
            carried = task.progress or order.progress
            before = unpack(carried, Progress) if carried else None
        except InputError as error:  # A worker with a later release may be able to.
            await persist(partial(task.hand_back, None, str(error)))
            return
        try:
            job = order.job_for(self._agent_named)
        except InputError as error:
            await self._fail_to_launch(order, before, carried, error)
            return

        self._cwd = order.cwd
        try:
            await self._run(order, job, before)
            await self._conclude(order)
        except BaseException:
            with trio.move_on_after(PARTING_SECONDS, shield=True), suppress(InputError):
                await self._conclude(order)
            raise

    async def _run(self, order: Order, job: Job, before: Progress | None) -> None:
        why = await self._claim(order, before)
        if self._abort:
            return
        if before:
            await self._remove(before.marker)
        checkpoint = before.checkpoint if before else None
        async with open_services(self._keep):
            with self._processes.covering():
                await self._start_and_follow(order, job, checkpoint, why)

    async def _claim(self, order: Order, before: Progress | None) -> str:
        """Have the server store that this attempt was made. Return what to tell the agent."""
        cwd = order.cwd
        why = ""
        checkpoint = Checkpoint(order.id, "")
        found: workspace.Files = "shared"
        if before:
            checkpoint = before.checkpoint
            why = "Your work was cut off, and a worker has started you again."
            if left_out := checkpoint.tally.calls - len(checkpoint.calls + checkpoint.cut_off):
                why += f" {left_out} of your earlier calls are missing from the record."
        marker = None
        # A worktree has a record of its own, by which it tells the agent if its files are lost.
        if not order.worktree:
            if before:
                found = await self._run_blocking(lambda: workspace.take_over(cwd, before.marker))
                found = before.workspace if found == "shared" else found
                why += f" {workspace.TRUTH[found]}"
            marker = await self._run_blocking(lambda: workspace.leave_marker(cwd))
        self._progress = Progress(checkpoint=checkpoint, marker=marker, workspace=found)

        self._packed = await self._pack(checkpoint, checkpoint.attempts + 1)
        with trio.move_on_at(self._expires) as waiting:
            await persist(self._beat)
        if waiting.cancelled_caught:
            self._stop(self._lost())
        return why

    async def _start_and_follow(
        self, order: Order, job: Job, checkpoint: Checkpoint | None, why: str
    ) -> None:
        # Whoever had the job before has lost it, although it may still hold its worktree's lock.
        caller = Caller(
            has_admitted=True, worktree=order.worktree, takes_over=self._task.progress is not None
        )
        await self._follow(
            order, self._runner.start(job, caller=caller, checkpoint=checkpoint, why=why)
        )

    async def _follow(self, order: Order, handle: JobHandle) -> None:
        self._handle = handle
        if self._abort:
            self._stop(self._abort)
        with handle.observe(self._on_event), self._budget(order).watch(handle):
            await handle.finish(resumable=True)

    def _budget(self, order: Order) -> Budget:
        """Hold the job to its batch's caps here too, since the submitter may be slow or away."""
        budget = Budget(order.allowance, self._runner.services.watcher.timer, "batch")
        tally = self._progress.checkpoint.tally
        budget.count(tally.calls, tally.tokens.total, tally.cost)
        return budget

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, _NEWS):
            self._news.set()

    def _stop(self, abort: Abort) -> None:
        """End the job. The first cause stands."""
        self._abort = self._abort or abort
        if self._handle:
            self._handle.abort(self._abort.cause, resumable=self._abort.resumable)

    def _lost(self) -> Abort:
        why = f"its worker lost Temporal for {self._term:g} s"
        return Abort(Cause("cancelled", why), resumable=True)

    # Heartbeats.

    async def _keep(self) -> None:
        """Beat on a timer, and early when a call has begun or ended or something was spent."""
        with trio.CancelScope() as held:
            # Trio's clock stands still while the whole machine sleeps, and the reapers' does not.
            while not self._processes.expired:
                held.deadline = self._expires
                await trio.sleep(SHORTEST_GAP)
                with trio.move_on_after(self._gap - SHORTEST_GAP):
                    await self._news.wait()
                self._news = trio.Event()
                if self._handle:
                    await self._refresh(self._handle)
                # A worker whose key is refused is as good as cut off.
                with trio.move_on_after(2 * self._gap), suppress(Unreachable, InputError):
                    await self._beat()
        self._stop(self._lost())

    async def _refresh(self, handle: JobHandle) -> None:
        # Were this the last heartbeat, the attempt that is open would be a spent one.
        attempts = max(self._progress.checkpoint.attempts + 1, handle.attempt)
        with trio.move_on_after(self._gap):  # With a slow store, the last one is sent again.
            self._packed = await self._pack(await handle.checkpoint(), attempts)

    async def _beat(self) -> None:
        # The server's timeout starts when it gets the heartbeat, which is no earlier than now.
        expires = trio.current_time() + self._term
        answer = await self._task.heartbeat(self._packed)
        if answer == "let go":
            self._stop(_TAKEN)
            return
        if answer == "cancel":
            self._stop(_CANCELLED)
        self._expires = expires
        # A lease that has run out stays so, since the job's processes have been ended.
        if not self._processes.expired:
            self._processes.renew(expires - trio.current_time() + REAPER_DELAY)

    async def _pack(self, checkpoint: Checkpoint, attempts: int) -> Any:
        checkpoint = attrs.evolve(checkpoint, attempts=attempts)
        progress = attrs.evolve(self._progress, checkpoint=checkpoint)
        return await self._run_blocking(lambda: pack_progress(progress, self._secrets))

    # The job's end.

    async def _conclude(self, order: Order) -> None:
        handle = self._handle
        if handle is None or handle.outcome is None:
            await self._conclude_unstarted(order)
            return
        outcome = self.outcome = handle.outcome
        if self._processes.expired and outcome.status != "interrupted":
            # Its processes were ended under it, so how they exited says nothing of the job.
            cause = self._lost().cause
            self.outcome = attrs.evolve(outcome, status="interrupted", cause=cause)
            await persist(partial(self._task.hand_back, self._packed, cause.message))
            return
        checkpoint = await handle.checkpoint()
        is_capped = outcome.status == "interrupted" and _kind(outcome) == "cap"
        if is_capped or outcome.status == "cancelled":
            # Only the submitter knows whether it will go on, so it keeps its checkpoint.
            await self._remove(self._progress.marker)
            self._progress = attrs.evolve(self._progress, marker=None)
            await self._complete(
                Completion(outcome, await self._pack(checkpoint, checkpoint.attempts))
            )
        elif outcome.status == "interrupted":
            progress = await self._pack(checkpoint, checkpoint.attempts)
            why = outcome.cause.message if outcome.cause else ""
            await persist(partial(self._task.hand_back, progress, why))
        elif blames_surroundings(outcome) and (outcome.calls or outcome.text or outcome.result):
            progress = await self._pack(checkpoint, checkpoint.attempts)
            await self._complete(Completion(outcome, progress))
        elif await self._complete(Completion(outcome)):
            await self._remove(self._progress.marker)

    async def _conclude_unstarted(self, order: Order) -> None:
        task = self._task
        if self._abort == _CANCELLED:
            checkpoint = self._progress.checkpoint
            self.outcome = outcome_so_far(order.id, "cancelled", _CANCELLED.cause, checkpoint)
            await self._complete(Completion(self.outcome, task.progress or order.progress))
        else:
            await persist(partial(task.hand_back, task.progress, "its worker did not start it"))
        await self._remove(self._progress.marker)

    async def _fail_to_launch(
        self, order: Order, before: Progress | None, carried: Any, error: InputError
    ) -> None:
        checkpoint = before.checkpoint if before else Checkpoint(order.id, "")
        cause = Cause("launch", f"on its worker: {error}")
        self.outcome = outcome_so_far(order.id, "failed", cause, checkpoint)
        await self._complete(Completion(self.outcome, carried))

    async def _complete(self, result: Completion) -> bool:
        packed = await self._run_blocking(lambda: pack_completion(result, self._secrets))
        return await persist(partial(self._task.complete, packed))

    async def _remove(self, marker: str | None) -> None:
        await self._run_blocking(partial(workspace.remove_marker, self._cwd, marker))


def _kind(outcome: Outcome) -> str | None:
    return outcome.cause.kind if outcome.cause else None
