"""The only two ways in: `Runner.start` for a new job, and `Runner.resume` for a stored one."""

import math
import os
import secrets
import sys
from collections import Counter
from contextlib import AbstractContextManager, ExitStack, nullcontext
from sqlite3 import Connection

import attrs
import trio

from ..._core.checkpoint import Checkpoint
from ..._core.errors import InputError
from ..._core.job_phase import JobPhase
from ..._core.settings import Caps
from ..._os.daemons import Daemons
from ..._store import history, job_rows, queries, reviews
from ..._store.job_rows import JobRow
from ..._store.log import JobLog, JobPlace
from ..record import Recorder
from ..services import Services
from .budget import Budget
from .caller import Caller
from .handle import JobHandle
from .loop import JobLoop
from .queue import SHUT_DOWN, JobQueue, already_running
from .slot import AgentSlot
from .spec import Job, limits_for, name_of, secrets_of
from .stored import Supplied, read_job, to_stored

RESTARTED = "It was stopped while you worked, and has been started again."
RETRIED = "Your last attempt did not succeed, and a person has asked for another."
REVISED = "You had ended your turn, and the user has sent your work back."
SINGLE = Caller()
NOTHING = Supplied()


class Runner:
    """Gives each job a task in the supervisor's nursery. The `Supervisor` owns it."""

    def __init__(
        self,
        services: Services,
        nursery: trio.Nursery,
        concurrency: int | None = None,
        caps: Caps | None = None,
    ) -> None:
        self.services = services
        self.running: dict[str, JobHandle] = {}
        """The jobs that have not finished, by their key in the store."""
        self.closing: trio.Event = trio.Event()
        """Set when a shutdown begins, after which no more jobs are taken."""
        self.queue: JobQueue = JobQueue(services.store, concurrency or math.inf)
        self.budget: Budget | None = (
            Budget(caps, services.watcher.timer, "supervisor") if caps else None
        )
        self._nursery = nursery
        self._daemons = Daemons(nursery)
        self._ids_made = Counter[int]()

    def start(
        self,
        job: Job,
        *,
        place: JobPlace | None = None,
        caller: Caller = SINGLE,
        checkpoint: Checkpoint | None = None,
        why: str = RESTARTED,
    ) -> JobHandle:
        """Start a job in a new row. A `checkpoint` has the work that was done on it elsewhere.

        Raises `BusyError` if its id is running, and `trio.ClosedResourceError` after a shutdown.
        """
        has_chosen_id = bool(job.id or checkpoint)
        handle = self._run(
            job, place or JobPlace(), caller, checkpoint, why, check_id=has_chosen_id
        )
        if checkpoint:
            handle.record.import_history(checkpoint)
        return handle

    async def resume(
        self,
        key: str,
        job: Job | Supplied = NOTHING,
        *,
        caller: Caller = SINGLE,
        is_retry: bool = False,
        feedback: str | None = None,
    ) -> JobHandle:
        """Carry on the job of a row, in the phase where it stopped, or raise `InputError`.

        The job is read from the row, unless the caller has it as it is to run now. With
        `is_retry` it may have failed, and gets its attempts and its time again. So it does
        with `feedback`, which sends it back to its agent however it had ended.
        """
        self.check_open()
        store = self.services.store
        if not isinstance(job, Job):  # Its stored prompt may hold one.
            stored = await store.read(lambda db: job_rows.by_key(db, key))
            await self.services.learn_secrets(stored.cwd, is_thorough=stored.has_worktree)

        def take(db: Connection) -> tuple[JobRow, Job, Checkpoint | None]:
            row = job_rows.by_key(db, key)
            if feedback:
                reviews.begin_revision(db, row)
            elif not caller.has_admitted:
                _check_resumable(db, row, is_retry=is_retry)
            whole = job if isinstance(job, Job) else read_job(db, row, store.secrets, job)
            if not caller.has_admitted:
                history.claim_job(db, key, store.owner)
            return row, whole, queries.checkpoint(db, key)

        # Of two processes that resume one job, the transaction lets only one have it.
        row, whole, checkpoint = await (store.read if caller.has_admitted else store.transact)(take)
        why = REVISED if feedback else RETRIED if is_retry else ""
        if checkpoint:
            has_new_agent = isinstance(job, Supplied) and job.agent is not None
            whole, checkpoint = self._carried_on(whole, checkpoint, has_new_agent=has_new_agent)
            if feedback:
                said = (*(text for text in checkpoint.feedback if text != feedback), feedback)
                checkpoint = attrs.evolve(
                    checkpoint, feedback=said, answer=None, phase=JobPhase.ATTEMPT, refusals=()
                )
            if is_retry or feedback:  # What it has spent still counts against its caps.
                checkpoint = attrs.evolve(checkpoint, attempts=0, elapsed=0.0)
            elif not row.batch or _has_begun(checkpoint):
                why = RESTARTED
        try:
            handle = self._run(
                attrs.evolve(whole, id=row.id), row.place, caller, checkpoint, why, is_old=True
            )
        except Exception:  # It may have been shut down meanwhile, and the row must not stay ours.
            if not caller.has_admitted:
                JobLog(store, row.place).finish(row.outcome)
            raise
        if checkpoint or not row.batch:
            handle.record.number_after(row.resumes + 1)
        return handle

    def _carried_on(
        self, job: Job, checkpoint: Checkpoint, *, has_new_agent: bool
    ) -> tuple[Job, Checkpoint]:
        agents = (job.agent, *job.agent.fallback)
        # Each agent has attempts of its own, and a job that is carried on always has one left.
        allowed = (job.attempts or self.services.retry.attempts) * len(agents)
        checkpoint = attrs.evolve(checkpoint, attempts=min(checkpoint.attempts, allowed - 1))
        if has_new_agent and checkpoint.agent not in [*map(name_of, agents)]:
            # A model, arguments and a conversation mean something only to the agent that had them.
            job = attrs.evolve(job, model=None, args=(), resume=None)
            checkpoint = attrs.evolve(checkpoint, conversation_id=None)
        if not job.worktree and job.cwd not in (None, checkpoint.cwd) and checkpoint.cwd:
            # An agent keeps its conversations by directory. The hand-over note is whole anyway.
            checkpoint = attrs.evolve(checkpoint, conversation_id=None)
        return job, checkpoint

    def handle_for(
        self, job: Job, place: JobPlace, caller: Caller, checkpoint: Checkpoint | None = None
    ) -> JobHandle:
        """Give a job its id, its directory and its record. This starts and stores nothing."""
        self.check_open()
        start = checkpoint or Checkpoint("", "")
        id = job.id or start.job or self._new_id(job.prompt)
        # This is fixed now, since the app may change its directory before the job's next attempt.
        cwd = job.cwd or (None if job.worktree else start.cwd) or os.getcwd()
        job = attrs.evolve(job, id=id, cwd=cwd)
        start = attrs.evolve(start, job=id, task=job.prompt, cwd=start.cwd if job.worktree else cwd)
        for variables in secrets_of(job):
            self.services.store.secrets.add(variables)
        limits = limits_for(job, self.services.limits)
        return JobHandle(
            job, Recorder(self.services, place, limits, start, job.trial_of), caller.forward
        )

    def _run(
        self,
        job: Job,
        place: JobPlace,
        caller: Caller,
        checkpoint: Checkpoint | None,
        why: str,
        *,
        check_id: bool = False,
        is_old: bool = False,
    ) -> JobHandle:
        handle = self.handle_for(job, place, caller, checkpoint)
        job = handle.job
        key = place.key
        is_queued = not caller.has_admitted and place.batch is None
        if is_queued and handle.id in self.queue:
            raise already_running(handle.id)

        async def admit() -> None:
            if is_queued:
                await self.queue.wait_for_turn(handle, check_id=check_id)
            if self.budget:
                self.budget.refuse_if_spent(handle)

        def let_go() -> None:
            if is_queued:
                self.queue.remove(handle)
            if self.running.get(key) is handle:
                del self.running[key]

        async def work() -> None:
            with ExitStack() as stack:
                stack.callback(self._end_events_if_shut_down)
                if not caller.slot:  # A conversation's agent outlives the nursery of jobs.
                    stack.enter_context(self._daemons.covering())
                stack.enter_context(self._telemetry(handle))
                if self.budget:
                    stack.enter_context(self.budget.watch(handle))
                async with trio.open_nursery() as nursery:
                    slot = caller.slot or AgentSlot(
                        self.services,
                        nursery,
                        key,
                        conversation_id=(checkpoint and checkpoint.conversation_id) or job.resume,
                        may_have_leftovers=bool(checkpoint and is_old),
                    )
                    loop = JobLoop(self.services, slot, handle, caller, why if checkpoint else "")
                    try:
                        await loop.run(admit)
                    finally:
                        let_go()

        # A conversation's own row has the settings of all its turns.
        spec = None if place.conversation else to_stored(job)
        try:
            self._nursery.start_soon(work, name=f"supervisor job {handle.id}")
        except RuntimeError:
            raise trio.ClosedResourceError("this supervisor's block has ended") from None
        self.running[key] = handle
        if is_queued:
            self.queue.add(handle)
        handle.record.log.open(handle.id, job.prompt, job.agent.kind, labels=job.labels, spec=spec)
        return handle

    def check_open(self) -> None:
        if self.closing.is_set() or self.services.bus.ended:
            raise trio.ClosedResourceError(
                "this supervisor has been shut down, or its block has ended"
            )

    async def shutdown(self, grace: float) -> None:
        """Take no more jobs, and after `grace` seconds interrupt those that have not finished."""
        self.closing.set()
        self.queue.close()
        handles = list(self.running.values())
        spacing = self.services.spacing
        try:
            with self.services.watcher.timer.move_on_after(grace + spacing.most_drift):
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
            agent=name_of(job.agent),
            kind=job.agent.kind,
            model=job.model or job.agent.model,
            labels=job.labels,
            batch=handle.place.batch,
            conversation=handle.place.conversation,
        )
        listener = listener_for(subject, self.services.store.secrets)
        return handle.observe(listener) if listener else nullcontext()

    def _new_id(self, prompt: str) -> str:
        store = self.services.store
        if not store.inline:  # Other processes may share the store, and have the same seed.
            return f"job-{secrets.token_hex(6)}"
        # With the prompt in it, it does not matter which of an app's tasks starts its job first.
        key = hash(prompt)
        while True:
            self._ids_made[key] += 1
            number = self.services.jitter("id", prompt, self._ids_made[key])
            id = f"job-{int(number * 16**12):012x}"
            # A supervisor that ran before, with the same seed, has made the same ids.
            if id not in self.queue and not self._is_stored(id):
                return id

    def _is_stored(self, id: str) -> bool:
        store = self.services.store
        return bool(store.path and store.database.read(lambda db: job_rows.latest_run(db, id)))


def _check_resumable(db: Connection, row: JobRow, *, is_retry: bool) -> None:
    others = job_rows.select_jobs(db, id=row.id, single=True, may_be="", answers=False)
    if row.state or any(other.state for other in others):
        raise already_running(row.id)
    if row.batch is not None:
        raise InputError(f"the job {row.id} is part of the batch {row.batch}, so run that again")
    if (name := row.place.conversation) is not None:
        raise InputError(f"the job {row.id} is a turn of {name}, so send a new message")
    if not (row.may_go_on or (is_retry and row.standing != "succeeded")):
        raise InputError(f"the job {row.id} was not interrupted: its status is {row.standing}")


def _has_begun(checkpoint: Checkpoint) -> bool:
    if checkpoint.state is not None or checkpoint.feedback:
        return True
    return bool(checkpoint.conversation_id or checkpoint.text or checkpoint.tally.calls)
