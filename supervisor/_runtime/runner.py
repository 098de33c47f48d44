"""Start jobs. Single jobs, batches, conversations, teams and workers all come through here."""

import os
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

import attrs
import trio

from .._core.checkpoint import Checkpoint
from .._store.log import JobPlace
from .handle import JobHandle, WhilePaused, Workspace
from .job import JobLoop
from .job_spec import Job, limits_for, with_fallbacks
from .pending import Ask
from .record import Recorder
from .services import Services
from .slot import AgentSlot

RESTARTED = "It was stopped while you worked, and has been started again."


class ClosedError(trio.ClosedResourceError, RuntimeError):
    """The supervisor's block has been left. Programs may catch this as either of its bases."""


class Runner:
    """Gives each job a task in the supervisor's nursery. The `Supervisor` owns it."""

    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self.services = services
        self.running: dict[str, JobHandle] = {}
        """The jobs that have not finished, by their key in the store."""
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
    ) -> JobHandle:
        """Start a job in a slot of its own.

        With a `place`, the `checkpoint` is taken to have come from the rows that are stored there.
        `why` tells the agent why it starts from a checkpoint.
        """
        handle = self.prepare(
            job, place or JobPlace(), checkpoint, while_paused=while_paused, workspace=workspace
        )

        async def work() -> None:
            async with trio.open_nursery() as nursery:
                slot = AgentSlot(
                    self.services,
                    nursery,
                    handle.place.key,
                    conversation_id=(checkpoint and checkpoint.conversation_id) or job.resume,
                    may_have_leftovers=bool(checkpoint and place),
                )
                await JobLoop(self.services, slot, handle, why if checkpoint else "").run()

        self.spawn(handle, work)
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
        id = job.id or (checkpoint and checkpoint.job) or f"job-{self._ids.getrandbits(32):08x}"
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
        key = handle.place.key

        async def tracked() -> None:
            try:
                await work()
            finally:
                if self.running.get(key) is handle:
                    del self.running[key]

        try:
            self._nursery.start_soon(tracked, name=f"supervisor job {handle.id}")
        except RuntimeError:
            raise ClosedError("this supervisor's block has ended") from None
        self.running[key] = handle
        handle.record.log.open(handle.id, handle.job.prompt, handle.job.agent.kind)
