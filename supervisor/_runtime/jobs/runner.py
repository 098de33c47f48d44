"""Start jobs. Single jobs, batches, conversations, teams and workers all come through here."""

import math
import os
import random
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import attrs
import trio

from ..._core.checkpoint import Checkpoint
from ..._store.log import JobPlace
from ..pending import Ask
from ..record import Recorder
from ..services import Services
from .handle import JobHandle, WhilePaused, Workspace
from .loop import JobLoop
from .queue import SHUT_DOWN, AlreadyRunningError, JobQueue, QueuedSlot
from .slot import AgentSlot
from .spec import Job, limits_for, with_fallbacks
from .stored import spec_of

RESTARTED = "It was stopped while you worked, and has been started again."


class ClosedError(trio.ClosedResourceError, RuntimeError):
    """The supervisor takes no more jobs. Programs may catch this as either of its bases."""


class Runner:
    """Gives each job a task in the supervisor's nursery. The `Supervisor` owns it."""

    def __init__(
        self, services: Services, nursery: trio.Nursery, concurrency: int | None = None
    ) -> None:
        self.services = services
        self.running: dict[str, JobHandle] = {}
        """The jobs that have not finished, by their key in the store."""
        self.closing = trio.Event()
        """Set when a shutdown begins, after which no more jobs are taken."""
        self._queue = JobQueue(services.store, concurrency or math.inf)
        self._nursery = nursery
        self._ids = random.Random(services.seed)

    def start(
        self,
        job: Job,
        *,
        checkpoint: Checkpoint | None = None,
        place: JobPlace | None = None,
        why: str = RESTARTED,
        while_paused: WhilePaused = nullcontext,
        workspace: Workspace | None = None,
        queued: bool = False,
    ) -> JobHandle:
        """Start a job in a slot of its own.

        With a `place`, the `checkpoint` is taken to have come from the rows that are stored there.
        `why` tells the agent why it starts from a checkpoint. A `queued` job waits for those that
        it comes `after` and for a free place, and is refused if its id is running.
        """
        handle = self.prepare(
            job, place or JobPlace(), checkpoint, while_paused=while_paused, workspace=workspace
        )
        make_slot: Callable[..., AgentSlot] = AgentSlot
        if queued:
            if handle.id in self._queue:
                raise AlreadyRunningError(handle.id)
            is_new_row_of_a_chosen_id = bool(job.id or checkpoint) and not place
            make_slot = partial(QueuedSlot, queue=self._queue, check_id=is_new_row_of_a_chosen_id)

        async def work() -> None:
            async with trio.open_nursery() as nursery:
                slot = make_slot(
                    self.services,
                    nursery,
                    handle.place.key,
                    conversation_id=(checkpoint and checkpoint.conversation_id) or job.resume,
                    may_have_leftovers=bool(checkpoint and place),
                )
                await JobLoop(self.services, slot, handle, why if checkpoint else "").run()

        self.spawn(handle, work)
        if queued:
            self._queue.add(handle)
        if checkpoint and not place:
            handle.record.import_history(checkpoint)
        return handle

    def prepare(
        self,
        job: Job,
        place: JobPlace,
        checkpoint: Checkpoint | None = None,
        *,
        forward: Ask | None = None,
        while_paused: WhilePaused = nullcontext,
        workspace: Workspace | None = None,
    ) -> JobHandle:
        """Give a job its id, its directory and its record, without starting it."""
        self.check_open()
        id = job.id or (checkpoint and checkpoint.job) or self._new_id()
        # This is fixed now, since the app may change its directory before the job's next attempt.
        cwd = job.cwd or (checkpoint and checkpoint.cwd) or os.getcwd()
        job = attrs.evolve(job, id=id, cwd=cwd)
        start = attrs.evolve(checkpoint or Checkpoint("", ""), job=id, task=job.prompt, cwd=cwd)
        for variables in (job.env, *(each.agent.secrets for each in with_fallbacks(job))):
            self.services.store.secrets.add(variables)
        record = Recorder(self.services, place, limits_for(job, self.services.limits), start)
        return JobHandle(
            job, record, forward=forward, while_paused=while_paused, workspace=workspace
        )

    def spawn(self, handle: JobHandle, work: Callable[[], Awaitable[None]]) -> None:
        """Run a prepared job, or raise `trio.ClosedResourceError` if the supervisor has closed."""
        self.check_open()
        job = handle.job
        place = handle.place
        key = place.key

        async def tracked() -> None:
            try:
                with self._telemetry(handle):
                    await work()
            finally:
                if self.running.get(key) is handle:
                    del self.running[key]
                self._end_events_if_shut_down()

        try:
            self._nursery.start_soon(tracked, name=f"supervisor job {handle.id}")
        except RuntimeError:
            raise ClosedError("this supervisor's block has ended") from None
        self.running[key] = handle
        # A batch and a conversation have their own ways to go on.
        spec = None if place.batch or place.conversation else spec_of(job)
        handle.record.log.open(handle.id, job.prompt, job.agent.kind, labels=job.labels, spec=spec)

    def check_open(self) -> None:
        if self.closing.is_set() or self.services.bus.ended:
            raise ClosedError("this supervisor has been shut down, or its block has ended")

    async def shutdown(self, grace: float) -> None:
        """Take no more jobs, and after `grace` seconds interrupt those that have not finished."""
        self.closing.set()
        self._queue.close()
        handles = list(self.running.values())
        try:
            with self.services.watcher.timer.move_on_after(grace):
                for handle in handles:
                    await handle.wait()
        finally:
            for handle in handles:
                handle.abort(SHUT_DOWN, resumable=True)
            self._end_events_if_shut_down()
        # This is not shielded, since the caller may be one of these jobs' own agents or hooks.
        for handle in handles:
            await handle.wait()
        self.services.bus.end()

    def _end_events_if_shut_down(self) -> None:
        if self.closing.is_set() and not self.running:
            self.services.bus.end()

    def _telemetry(self, handle: JobHandle) -> AbstractContextManager[None]:
        # Nobody can have set a provider without importing this, so until then it costs nothing.
        if "opentelemetry.trace" not in sys.modules:
            return nullcontext()
        from ..._otel.hooks import listener_for
        from ..._otel.subject import Subject

        job = handle.job
        subject = Subject(
            id=handle.id,
            agent=job.agent.name or job.agent.kind,
            kind=job.agent.kind,
            model=job.model or job.agent.model,
            labels=job.labels,
            batch=handle.place.batch,
            conversation=handle.place.conversation,
        )
        listener = listener_for(subject, self.services.store.secrets)
        return handle.observe(listener) if listener else nullcontext()

    def _new_id(self) -> str:
        while True:
            id = f"job-{self._ids.getrandbits(32):08x}"
            # With a fixed seed, a job that was resumed can have the id that comes next.
            if id not in self._queue:
                return id
