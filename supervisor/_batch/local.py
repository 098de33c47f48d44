"""Run a batch's jobs on this machine."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress

import attrs
import trio

from .._core import retry
from .._core.checkpoint import Checkpoint
from .._core.errors import InputError, StoreError
from .._core.outcome import Cause, Outcome
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.place import refuse_on_host
from .._runtime.jobs.runner import RESTARTED, Runner
from .._runtime.jobs.spec import Job, preflight, with_fallbacks
from .._store import history, queries
from .._store.log import JobLog
from .._watchdog.nursery import open_quiet_nursery
from .._work.carrying import carried_on
from .._work.commands import SetupError
from .._work.repository import find_repository
from .._work.warnings import shared_checkouts, uncommitted_changes
from .._work.worktree import open_worktree
from .executor import Ticket
from .headroom import wait_for_headroom
from .settings import BatchSettings

LOGIN_SHOWS = 30.0  # an agent that is logged out says so within this


class Local:
    """Runs the jobs of one `Batch`, which owns it."""

    def __init__(
        self,
        runner: Runner,
        name: str,
        settings: BatchSettings,
        *,
        aside: Callable[[str], AbstractAsyncContextManager[None]],
        hold: Callable[[str | None], None],
        say: Callable[[str], object],
        watch: Callable[[JobHandle], AbstractContextManager[None]],
    ) -> None:
        """`watch` is entered round each job that has started, and may interrupt it."""
        self._runner = runner
        self._store = runner.services.store
        self._clock = runner.services.clock
        self._settings = settings
        self._watch = watch
        self._aside = aside
        self._hold = hold
        self._say = say
        self._name = name
        self._folders: list[str] = []
        self._login_in_doubt_until = -math.inf
        self._logged_out = trio.Event()

    async def check(self, jobs: Sequence[Job]) -> None:
        """Raise `InputError` now for what would fail a job in the night."""
        if self._settings.worktrees:
            await self._check_repositories(jobs)
        elif self._settings.setup or self._settings.protect:
            self._say("setup and protect apply only in worktrees, which --worktrees turns on")
        self._folders = await self._clock.run_blocking(lambda: _preflight(jobs, self._store.path))
        if self._settings.jobs > 1 and not self._settings.worktrees:
            for warning in await self._clock.run_blocking(lambda: shared_checkouts(jobs)):
                self._say(warning)

    async def _check_repositories(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            for each in with_fallbacks(job):
                refuse_on_host(each.agent, "worktrees")
        folders = dict.fromkeys(job.cwd or os.getcwd() for job in jobs if not job.after)
        repositories = [await find_repository(cwd) for cwd in folders]
        for repository in {each.root: each for each in repositories}.values():
            if warning := await uncommitted_changes(repository):
                self._say(warning)

    async def admit(self) -> None:
        await wait_for_headroom(self._clock, self._settings, self._folders, self._hold)
        await trio.sleep_until(self._login_in_doubt_until)

    async def __call__(self, ticket: Ticket) -> Outcome:
        try:
            outcome = await self._run(ticket, ticket.earlier)
            if retry.may_have_lost_login_race(outcome) and await self._may_try_login_again():
                outcome = await self._run(ticket, outcome)
                if retry.may_have_lost_login_race(outcome):
                    self._logged_out.set()
        except (InputError, StoreError) as error:  # from its worktree, or its checkpoint
            so_far = ticket.earlier or Outcome(ticket.id, "failed")
            outcome = attrs.evolve(so_far, status="failed", cause=Cause("launch", str(error)))
            if isinstance(error, SetupError):
                outcome = attrs.evolve(outcome, check_output=error.output)
            JobLog(self._store, ticket.place).finish(outcome)
        return outcome

    async def _may_try_login_again(self) -> bool:
        """Agents that refresh one token at once can lose a race. One finds out for them all."""
        until = self._login_in_doubt_until
        if trio.current_time() >= until:
            until = trio.current_time() + self._runner.services.retry.backoff
            self._login_in_doubt_until = until + LOGIN_SHOWS
            self._say("an agent is not logged in; one job will try again")
        with trio.move_on_at(until):
            await self._logged_out.wait()
        return not self._logged_out.is_set()

    async def _run(self, ticket: Ticket, earlier: Outcome | None) -> Outcome:
        handle: JobHandle | None = None
        starting = trio.CancelScope()

        async def follow_cancel() -> None:
            await ticket.cancelled.wait()
            starting.cancel()  # Making its worktree may take minutes.
            if handle:
                handle.cancel()

        async with AsyncExitStack() as stack, open_quiet_nursery() as nursery:
            nursery.start_soon(follow_cancel)
            with starting:
                handle = await self._start(ticket, earlier, stack)
            if handle:
                if ticket.cancelled.is_set():
                    handle.cancel()
                with self._watch(handle):
                    outcome = await handle.finish(resumable=True)
            else:
                outcome = history.cancelled(earlier or Outcome(ticket.id, "pending"))
                JobLog(self._store, ticket.place).finish(outcome)
            nursery.cancel_scope.cancel()
        return outcome

    async def _start(
        self, ticket: Ticket, earlier: Outcome | None, stack: AsyncExitStack
    ) -> JobHandle:
        """`stack` holds the job's worktree, if it has one."""
        job = ticket.job
        checkpoint = await self._checkpoint(ticket, earlier)
        why = RESTARTED if checkpoint and _has_begun(checkpoint) else ""
        start: Callable[..., JobHandle] = functools.partial(self._runner.start, job)
        if self._settings.worktrees:
            opening = open_worktree(
                self._runner,
                job,
                batch=self._name,
                run=ticket.place.key,
                resumes=checkpoint is not None,
                after=ticket.after,
                setup=self._settings.setup,
                protect=self._settings.protect,
                say=self._say,
            )
            start = (await stack.enter_async_context(opening)).start
        elif checkpoint and job.cwd not in (None, checkpoint.cwd):
            # An agent keeps its conversations by directory. The hand-over note is whole anyway.
            checkpoint = attrs.evolve(checkpoint, conversation_id=None)
        while_paused = functools.partial(self._aside, ticket.id)
        return start(checkpoint=checkpoint, place=ticket.place, why=why, while_paused=while_paused)

    async def _checkpoint(self, ticket: Ticket, earlier: Outcome | None) -> Checkpoint | None:
        if earlier is None:
            return None
        checkpoint = await self._store.read(lambda db: queries.checkpoint(db, ticket.place.key))
        if checkpoint is None:
            return None
        return carried_on(checkpoint, earlier, ticket.job, self._runner.services)


def _has_begun(checkpoint: Checkpoint) -> bool:
    if checkpoint.state is not None:
        return True
    return bool(checkpoint.conversation_id or checkpoint.text or checkpoint.tally.calls)


def _preflight(jobs: Sequence[Job], store_path: str | None) -> list[str]:
    """Return a folder on each disk that the batch writes to."""
    seen, folders = set(), {os.path.dirname(store_path)} if store_path else set()
    for job in jobs:
        if (launch := (id(job.agent), job.cwd, job.model, job.images, *job.env.items())) in seen:
            continue
        if job.after and job.cwd and not os.path.isdir(job.cwd):
            continue  # an earlier job may make it
        try:
            preflight(job)
        except InputError as error:
            raise InputError(f"job {job.id}: {error}") from None
        seen.add(launch)
        folders.add(job.cwd or os.getcwd())
    disks = {}
    for folder in sorted(folders):
        with suppress(OSError):
            disks[os.stat(folder).st_dev] = folder
    return list(disks.values())
