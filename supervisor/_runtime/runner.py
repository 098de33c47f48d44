"""Start runs. Jobs, batches, conversations, teams and workers all come through here."""

import os
import random
from collections.abc import Awaitable, Callable

import attrs
import trio

from .._core.checkpoint import Checkpoint
from .._core.outcome import Cause, Outcome
from .._store.log import Filing
from .desk import Ask
from .job import Job, limits_for
from .journal import Journal
from .run import Run
from .seat import Seat
from .services import Services
from .turn import Turn

RESTARTED = "It was stopped while you worked, and has been started again."


class Runner:
    def __init__(self, services: Services, nursery: trio.Nursery) -> None:
        self.services = services
        self.runs: dict[str, Run] = {}
        """Those that have not finished, by their key in the store."""
        self._nursery = nursery
        self._ids = random.Random(services.seed)

    def start(
        self,
        job: Job,
        *,
        checkpoint: Checkpoint | None = None,
        filing: Filing | None = None,
        why: str = RESTARTED,
        forward: Ask | None = None,
    ) -> Run:
        """With a `filing`, a `checkpoint` is taken to have come from the rows under its key."""
        run = self.prepare(job, filing or Filing(), checkpoint)
        if checkpoint and not filing:
            run._journal.import_history(checkpoint)

        async def work() -> None:
            async with trio.open_nursery() as nursery:
                seat = Seat(self.services, nursery, run._journal.log.filing.key)
                seat.conversation_id = (checkpoint and checkpoint.conversation_id) or job.resume
                seat.may_have_leftovers = bool(checkpoint and filing)
                seat.forward = forward
                await Turn(self.services, seat, run, why if checkpoint else "").take()

        self.spawn(run, work)
        return run

    def prepare(self, job: Job, filing: Filing, checkpoint: Checkpoint | None = None) -> Run:
        id = job.id or (checkpoint and checkpoint.job) or f"job-{self._ids.getrandbits(32):08x}"
        # Fixed now, since the app may change its directory before the job's next attempt.
        cwd = job.cwd or (checkpoint and checkpoint.cwd) or os.getcwd()
        job = attrs.evolve(job, id=id, cwd=cwd)
        start = attrs.evolve(checkpoint or Checkpoint("", ""), job=id, task=job.prompt, cwd=cwd)
        for variables in (job.env, job.agent.secrets):
            self.services.store.secrets.add(variables)
        limits = limits_for(job, self.services.limits)
        return Run(job, Journal(self.services, filing, limits, start))

    def spawn(self, run: Run, work: Callable[[], Awaitable[None]]) -> None:
        """Raises `RuntimeError` once the supervisor's block has been left."""
        log = run._journal.log

        async def tracked() -> None:
            try:
                await work()
            finally:
                if self.runs.get(log.filing.key) is run:
                    del self.runs[log.filing.key]

        self._nursery.start_soon(tracked, name=f"supervisor job {run.id}")
        self.runs[log.filing.key] = run
        log.open(run.id, run.job.prompt, run.job.agent.kind)

    async def finish(self, run: Run, *, resumable: bool = False) -> Outcome:
        """Wait for a run, and end it if we are cancelled: as interrupted, if it is `resumable`."""
        try:
            return await run.wait()
        except BaseException:
            run._abort(Cause("cancelled", "its caller was cancelled"), resumable=resumable)
            with trio.CancelScope(shield=True):  # the run bounds its own clean-up
                await run.wait()
            raise
