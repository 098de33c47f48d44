"""Run a batch's jobs on this machine."""

import functools
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress

import trio

from .._core import retry
from .._core.errors import InputError
from .._core.outcome import Outcome
from .._os.project import checkout_of
from .._runtime.jobs.caller import Caller
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.place import refuse_on_host
from .._runtime.jobs.runner import Runner
from .._runtime.jobs.spec import Job, limits_for, name_of, preflight, with_fallbacks
from .._watchdog.nursery import open_quiet_nursery
from ..agents import ProcessAgent
from .executor import Ticket
from .headroom import wait_for_headroom
from .settings import BatchSettings

LOGIN_SHOWS = 30.0  # an agent that is logged out says so within this


class Local:
    """Runs the jobs of one `Batch`, which owns it."""

    def __init__(
        self,
        runner: Runner,
        settings: BatchSettings,
        *,
        aside: Callable[[str], AbstractAsyncContextManager[None]],
        hold: Callable[[str | None], None],
        say: Callable[[str], object],
        warn: Callable[[str], object],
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
        self._warn = warn
        self._checkouts: dict[str | None, str | None] = {}
        self._folders: list[str] = []
        self._login_in_doubt_until = -math.inf
        self._logged_out = trio.Event()

    async def check(self, jobs: Sequence[Job]) -> None:
        """Raise `InputError` now for what would fail a job in the night."""
        for job in filter(lambda job: job.worktree, jobs):
            for each in with_fallbacks(job):
                refuse_on_host(each.agent, "worktrees")
        for job in jobs if self._settings.allowance else ():
            if not job.agent.reports_allowance:
                name = name_of(job.agent)
                raise InputError(f"a cap on the allowance cannot hold, since {name} reports none")
        in_place = [job for job in jobs if not job.worktree]
        if in_place and (self._settings.setup or self._settings.protect):
            self._warn("setup and protect apply only in worktrees, which --worktrees turns on")
        self._folders = await self._clock.run_blocking(
            lambda: _preflight(jobs, self._has_cost_cap, self._store.path)
        )
        if self._settings.jobs is None:
            folders = {job.cwd for job in in_place}
            self._checkouts = await self._clock.run_blocking(
                lambda: {cwd: checkout_of(cwd or os.getcwd()) for cwd in folders}
            )
        for checkout, sharing in Counter(map(self.checkout_to_itself, in_place)).items():
            if checkout and sharing > 1:
                self._say(
                    f"jobs run one at a time in {checkout}, so that none undoes another's changes; "
                    "to run several, give --worktrees or --jobs"
                )

    def _has_cost_cap(self, job: Job) -> bool:
        shared = self._runner.budget
        is_shared = shared is not None and shared.left("cost") is not None
        own = limits_for(job, self._runner.services.limits).cost
        return is_shared or bool(self._settings.cost or own)

    def checkout_to_itself(self, job: Job) -> str | None:
        """Return the checkout in which no other job may run beside this one."""
        edits_here = isinstance(job.agent, ProcessAgent) and not (job.agent.ssh or job.worktree)
        return self._checkouts.get(job.cwd) if edits_here else None

    async def admit(self) -> None:
        await wait_for_headroom(self._clock, self._settings, self._folders, self._hold)
        await trio.sleep_until(self._login_in_doubt_until)

    async def __call__(self, ticket: Ticket) -> Outcome:
        outcome = await self._run(ticket, has_begun=ticket.earlier is not None)
        if retry.may_have_lost_login_race(outcome) and await self._may_try_login_again():
            outcome = await self._run(ticket, has_begun=True)
            if retry.may_have_lost_login_race(outcome):
                self._logged_out.set()
        return outcome

    async def _may_try_login_again(self) -> bool:
        """Agents that refresh one token at once can lose a race. One finds out for them all."""
        until = self._login_in_doubt_until
        if trio.current_time() >= until:
            until = trio.current_time() + self._runner.services.retry.backoff
            self._login_in_doubt_until = until + LOGIN_SHOWS
            self._warn("an agent is not logged in; one job will try again")
        with trio.move_on_at(until):
            await self._logged_out.wait()
        return not self._logged_out.is_set()

    async def _run(self, ticket: Ticket, *, has_begun: bool) -> Outcome:
        caller = Caller(
            has_admitted=True,
            while_paused=functools.partial(self._aside, ticket.id),
            say=lambda text: self._say(f"{ticket.id}: {text}"),
        )
        if has_begun:
            handle = await self._runner.resume(ticket.place.key, ticket.job, caller=caller)
        else:
            handle = self._runner.start(ticket.job, place=ticket.place, caller=caller)

        async def follow_cancel() -> None:
            await ticket.cancelled.wait()
            handle.cancel()

        if ticket.cancelled.is_set():
            handle.cancel()
        with self._watch(handle):
            async with open_quiet_nursery() as nursery:
                nursery.start_soon(follow_cancel)
                outcome = await handle.finish(resumable=True)
                nursery.cancel_scope.cancel()
        return outcome


def _preflight(
    jobs: Sequence[Job], has_cost_cap: Callable[[Job], bool], store_path: str | None
) -> list[str]:
    """Return a folder on each disk that the batch writes to."""
    seen, folders = set(), {os.path.dirname(store_path)} if store_path else set()
    for job in jobs:
        is_capped = has_cost_cap(job)
        launch = id(job.agent), job.cwd, job.model, job.images, job.env.get("PATH"), is_capped
        if launch in seen:
            continue
        if job.after and job.cwd and not os.path.isdir(job.cwd):
            continue  # an earlier job may make it
        try:
            preflight(job, has_cost_cap=is_capped)
        except InputError as error:
            raise InputError(f"job {job.id}: {error}") from None
        seen.add(launch)
        folders.add(job.cwd or os.getcwd())
    disks = {}
    for folder in sorted(folders):
        with suppress(OSError):
            disks[os.stat(folder).st_dev] = folder
    return list(disks.values())
