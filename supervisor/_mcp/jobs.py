"""The jobs of MCP clients. They are read from the store, so a later server can answer for them."""

from contextlib import suppress
from functools import partial
from sqlite3 import Connection

import trio

from .._batch.settings import BatchSettings, in_worktree
from .._core.errors import BusyError, InputError
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.runner import Runner
from .._runtime.jobs.spec import Job
from .._store import history, job_rows, queries
from .._store.job_rows import JobRow
from .._store.log import JobPlace
from .._work.repository import find_repository
from .grant import Grant

POLL_SECONDS = 0.5
CANCEL_SECONDS = 30.0


def is_cut_off(row: JobRow) -> bool:
    """Whether the job's server ended before the job did."""
    return row.state is None and row.outcome.status in job_rows.UNFINISHED


class ClientJobs:
    """Starts, finds and ends the jobs that a `Grant` covers. They end with the given nursery."""

    def __init__(
        self, runner: Runner, nursery: trio.Nursery, grant: Grant, worktrees: BatchSettings
    ) -> None:
        self.grant = grant
        self.store = runner.services.store
        self._runner = runner
        self._nursery = nursery
        self._worktrees = worktrees
        self._run_blocking = runner.services.clock.run_blocking
        self._own: dict[str, JobHandle] = {}
        self._starting = trio.Lock()
        # A prompt is stored before its agent starts, and may hold one of that agent's secrets.
        for agent in grant.agents.values():
            for each in (agent, *agent.fallback):
                self.store.secrets.add(each.secrets)

    async def start(self, prompt: str, agent: str, directory: str, *, worktree: bool) -> str:
        """Return the id of the new job."""
        job = await self._job(prompt, agent, directory, worktree=worktree)
        if job.worktree:
            await (await find_repository(job.cwd or "")).commit_named(job.worktree.base)
        async with self._starting:
            self._check_room()
            handle = self._runner.start(job, place=JobPlace(started_by="mcp"))
            self._follow(handle)
            try:
                await self.store.flush()  # The id must mean something to a later server.
            except BaseException:
                handle.cancel()
                raise
        return handle.id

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
            lambda db: list(job_rows.select_jobs(db, id=id, started_by="mcp", single=True, limit=1))
        )
        if not rows or not self._covers(rows[0]):
            raise InputError(f"you have no job named {id!r:.80}; list_jobs shows yours")
        return rows[0]

    async def latest(self, count: int) -> list[tuple[JobRow, str]]:
        """Return the latest jobs with their prompts, newest first."""

        def load(db: Connection) -> list[tuple[JobRow, str]]:
            found: list[tuple[JobRow, str]] = []
            for row in job_rows.select_jobs(db, started_by="mcp", single=True, answers=False):
                if len(found) == count:
                    break
                if self._covers(row):
                    found.append((row, history.prompt(db, row.key)))
            return found

        return await self.store.read(load)

    async def cancel(self, id: str) -> None:
        row = await self.find(id)
        if own := self._own.get(id):
            own.cancel()
        else:
            await self.store.transact(lambda db: history.request_cancel(db, row.key))
        with trio.move_on_after(CANCEL_SECONDS):
            await self._wait_while_live(id)

    async def _job(self, prompt: str, agent: str, directory: str, *, worktree: bool) -> Job:
        job = await self._run_blocking(
            partial(self.grant.job, prompt, agent, directory, worktree=worktree)
        )
        return in_worktree(job, self._worktrees) if worktree else job

    async def _resume_if_cut_off(self, id: str) -> None:
        """Carry a job on from its checkpoint, with what the config gives its client now."""
        store = self.store
        async with self._starting:
            row = await self.find(id)
            if not is_cut_off(row):
                return
            self._check_room()
            prompt = await store.read(lambda db: queries.prompt_to_run(db, row.key, store.secrets))
            job = await self._job(
                prompt, row.asked_agent or "", row.cwd or "", worktree=row.has_worktree
            )
            with suppress(BusyError):  # Another server has got there first.
                self._follow(await self._runner.resume(row.key, job))

    async def _wait_while_live(self, id: str) -> JobRow:
        """Return a job's row once no server runs it, neither this one nor another."""
        if own := self._own.get(id):
            await own.wait()
        while (row := await self.find(id)).state is not None:  # noqa: ASYNC110
            await trio.sleep(POLL_SECONDS)
        return row

    def _covers(self, row: JobRow) -> bool:
        return self.grant.covers(row.cwd or "")

    def _check_room(self) -> None:
        running = [id for id, handle in self._own.items() if handle.outcome is None]
        if len(running) >= self.grant.jobs:
            raise InputError(
                f"the config lets you run {self.grant.jobs} jobs at once, so first wait for one of "
                f"these, or cancel it: {', '.join(running)}"
            )

    def _follow(self, handle: JobHandle) -> None:
        async def follow() -> None:
            try:
                await handle.finish(resumable=True)
            finally:
                if self._own.get(handle.id) is handle:
                    del self._own[handle.id]

        self._own[handle.id] = handle
        self._nursery.start_soon(follow)
