"""The jobs of MCP clients. They are read from the store, so a later server can answer for them."""

import secrets
from contextlib import suppress
from functools import partial
from sqlite3 import Connection

import attrs
import trio

from .._batch.settings import BatchSettings
from .._core.checkpoint import Checkpoint
from .._core.errors import InputError, StoreError
from .._core.outcome import Cause, Outcome
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.runner import Runner
from .._runtime.jobs.spec import Job
from .._store import history, queries
from .._store.history import JobRow
from .._store.log import JobLog, JobPlace
from .._work.worktree import check_repository, open_worktree
from .grant import LABELS, Grant, Order

POLL_SECONDS = 0.5
CANCEL_SECONDS = 30.0


@attrs.define(eq=False)
class _OwnJob:
    """A job that this server runs. It has no `handle` while its worktree is being made."""

    job: Job
    place: JobPlace
    so_far: Outcome
    """What earlier servers have spent on it, which stands if no agent starts here."""
    checkpoint: Checkpoint | None = None
    handle: JobHandle | None = None
    preparing: trio.CancelScope = attrs.Factory(trio.CancelScope)
    ended: trio.Event = attrs.Factory(trio.Event)

    @property
    def id(self) -> str:
        return self.so_far.id


def is_cut_off(row: JobRow) -> bool:
    """Whether the job's server ended before the job did."""
    return row.state is None and row.outcome.status in history.UNFINISHED


class ClientJobs:
    """Starts, finds and ends the jobs that a `Grant` covers. They run in the given nursery."""

    def __init__(
        self, runner: Runner, nursery: trio.Nursery, grant: Grant, worktrees: BatchSettings
    ) -> None:
        self.grant = grant
        self.store = runner.services.store
        self._runner = runner
        self._nursery = nursery
        self._worktrees = worktrees
        self._run_blocking = runner.services.clock.run_blocking
        self._own: dict[str, _OwnJob] = {}
        self._starting = trio.Lock()
        # A prompt is stored before its agent starts, and may hold one of that agent's secrets.
        for agent in grant.agents.values():
            for each in (agent, *agent.fallback):
                self.store.secrets.add(each.secrets)

    async def start(self, prompt: str, agent: str, directory: str, *, worktree: bool) -> str:
        """Return the id of the new job."""
        id = f"job-{secrets.token_hex(4)}"
        order = await self._run_blocking(
            partial(self.grant.order, agent, directory, worktree=worktree)
        )
        job = await self._run_blocking(partial(self.grant.job, id, prompt, order))
        if worktree:
            await check_repository(order.directory)
        async with self._starting:
            self._check_room()
            own = _OwnJob(job, JobPlace(), Outcome(id, "pending"))
            # The row comes before the worktree, so that the id means something from the start.
            log = JobLog(self.store, own.place)
            log.open(id, prompt, job.agent.kind, labels=job.labels)
            try:
                await self.store.flush()
            except BaseException:
                # The row is still queued for the store, and must not show a job that never runs.
                log.finish(history.cancelled(own.so_far))
                raise
            self._spawn(own)
        return id

    async def see_through(self, id: str, seconds: float) -> None:
        """Wait up to `seconds` for a job to end, and resume it whenever it is found cut off."""
        await self._resume_if_cut_off(id)
        with trio.move_on_after(seconds):
            # The server that runs it may end while we wait.
            while is_cut_off(await self._wait_while_live(id)):
                await trio.sleep(POLL_SECONDS)
                await self._resume_if_cut_off(id)

    async def find(self, id: str) -> JobRow:
        rows = await self.store.read(
            lambda db: list(history.select_jobs(db, id=id, labels=LABELS, single=True, limit=1))
        )
        if not rows or not self._covers(rows[0]):
            raise InputError(f"you have no job named {id!r:.80}; list_jobs shows yours")
        return rows[0]

    async def latest(self, count: int) -> list[tuple[JobRow, str]]:
        """Return the latest jobs with their prompts, newest first."""

        def load(db: Connection) -> list[tuple[JobRow, str]]:
            found: list[tuple[JobRow, str]] = []
            for row in history.select_jobs(db, labels=LABELS, single=True, answers=False):
                if len(found) == count:
                    break
                if self._covers(row):
                    found.append((row, history.prompt(db, row.key)))
            return found

        return await self.store.read(load)

    async def cancel(self, id: str) -> None:
        row = await self.find(id)
        own = self._own.get(id)
        if own is None:
            await self.store.transact(lambda db: history.request_cancel(db, row.key))
        elif own.handle:
            own.handle.cancel()
        else:
            own.preparing.cancel()
        with trio.move_on_after(CANCEL_SECONDS):
            await self._wait_while_live(id)

    async def _resume_if_cut_off(self, id: str) -> None:
        """Carry a job on from its checkpoint, with what the config gives its client now."""
        store = self.store
        async with self._starting:
            row = await self.find(id)
            if not is_cut_off(row):
                return
            self._check_room()
            prompt = await store.read(lambda db: queries.prompt_to_run(db, row.key, store.secrets))
            order = Order.from_labels(row.labels)
            job = await self._run_blocking(partial(self.grant.job, id, prompt, order))

            def claim(db: Connection) -> _OwnJob | None:
                latest = history.find_jobs(db, row.key)[0]
                if not is_cut_off(latest):
                    return None  # Another server has got there first.
                history.claim_job(db, row.key, store.owner)
                checkpoint = queries.checkpoint(db, row.key)
                return _OwnJob(job, JobPlace(row.key), latest.outcome, checkpoint)

            if own := await store.transact(claim):
                self._spawn(own)

    async def _wait_while_live(self, id: str) -> JobRow:
        """Return a job's row once no server runs it, neither this one nor another."""
        if own := self._own.get(id):
            await own.ended.wait()
        while (row := await self.find(id)).state is not None:  # noqa: ASYNC110
            await trio.sleep(POLL_SECONDS)
        return row

    def _covers(self, row: JobRow) -> bool:
        return self.grant.covers(Order.from_labels(row.labels).directory)

    def _check_room(self) -> None:
        if len(self._own) >= self.grant.jobs:
            raise InputError(
                f"the config lets you run {self.grant.jobs} jobs at once, so first wait for one of "
                f"these, or cancel it: {', '.join(self._own)}"
            )

    def _spawn(self, own: _OwnJob) -> None:
        self._own[own.id] = own
        self._nursery.start_soon(self._run, own)

    async def _run(self, own: _OwnJob) -> None:
        # This is the outcome if no agent is ever started, and so no handle gives one.
        closed = Cause("cancelled", "its server was closed")
        unstarted = attrs.evolve(own.so_far, status="interrupted", cause=closed)
        try:
            with own.preparing:
                await self._run_in_place(own)
            unstarted = history.cancelled(unstarted)
        except InputError as error:
            unstarted = attrs.evolve(own.so_far, status="failed", cause=Cause("launch", str(error)))
        finally:
            if own.handle is None:
                JobLog(self.store, own.place).finish(unstarted)
            del self._own[own.id]
            own.ended.set()

    async def _run_in_place(self, own: _OwnJob) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        if not Order.from_labels(own.job.labels).worktree:
            own.handle = self._runner.start(own.job, checkpoint=own.checkpoint, place=own.place)
            await own.handle.finish(resumable=True)
            return
        self._nursery.start_soon(self._watch_for_cancel, own)
        async with open_worktree(
            self._runner,
            own.job,
            run=own.place.key,
            resumes=own.checkpoint is not None,
            setup=self._worktrees.setup,
            protect=self._worktrees.protect,
        ) as worktree:
            await trio.lowlevel.checkpoint_if_cancelled()
            own.handle = worktree.start(checkpoint=own.checkpoint, place=own.place)
            await own.handle.finish(resumable=True)

    async def _watch_for_cancel(self, own: _OwnJob) -> None:
        """Obey another process's cancel while the worktree is made. After that, the runner does."""
        while own.handle is None and not own.ended.is_set():
            with suppress(InputError, StoreError):
                row = await self.find(own.id)
                if row.cancel_requested and own.handle is None:
                    own.preparing.cancel()
            await trio.sleep(POLL_SECONDS)
