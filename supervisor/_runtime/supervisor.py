"""The object that an app holds."""

import logging
import os
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from sqlite3 import Connection
from typing import TYPE_CHECKING, NoReturn

import trio

from .._core.checkpoint import Checkpoint
from .._core.deadlines.policy import MAX_KEYS, Policy
from .._core.errors import (
    InputError,
    StoreError,
    check_async,
    check_plain,
    check_strings,
    check_takes_one,
    check_type,
)
from .._core.events import State
from .._core.outcome import Outcome, Status
from .._core.secrets import Secrets
from .._core.settings import (
    Caps,
    Limits,
    Mode,
    PoolSettings,
    Profile,
    Retry,
    check_mode,
    check_tools,
)
from .._core.tiebreak import Tiebreaker
from .._store import estimates, job_rows, queries, reviews
from .._store.engine.store import open_store
from .._store.job_rows import JobRow
from .._watchdog.clock import Clock
from .._watchdog.logs import logging_listener
from .._watchdog.nursery import open_quiet_nursery, open_services
from .._watchdog.tiebreak import BoundedTiebreaker
from .._watchdog.timer import Timer
from .._watchdog.watch import Watcher
from ..agents._interface import as_agent, check_variables
from .bus import Subscription
from .conversations.conversation import Conversation, Directory
from .conversations.pooled_slot import ConversationStatus
from .jobs import records
from .jobs.caller import Caller
from .jobs.handle import JobHandle
from .jobs.records import JobRecord
from .jobs.run import Run
from .jobs.runner import SINGLE, Runner
from .jobs.spec import AgentLike, CheckFunction, Command, Job, Path, Worktree
from .jobs.stored import Supplied
from .pending import Ask, PendingRequests
from .services import CheckpointHook, Services
from .spacing import Spacing

if TYPE_CHECKING:
    from .._work.clean import Cleaned
    from .merging.candidate import MergeStep

CANCEL_POLL = 1.0

logger = logging.getLogger("supervisor")


class Supervisor:
    """Runs jobs and conversations inside the block of `open_supervisor`, which makes it."""

    def __init__(self, runner: Runner, directory: Directory) -> None:
        self._runner = runner
        self._services = runner.services
        self._directory = directory
        self._merging = defaultdict[str, trio.Lock](trio.Lock)

    def start(self, job: Job, *, checkpoint: Checkpoint | None = None) -> Run:
        """Start a job, or with `checkpoint` carry one on. This returns at once, and leaving the
        block waits for the job.

        The job's function agent, check and hooks run with the caller's context variables. The job
        is only queued for the store, so read it back with `job` before you tell a client that it
        exists.

        This raises `BusyError` if a job with its id is running, and `trio.ClosedResourceError`
        after `shutdown` or the end of the block. If the id is running in another process on the
        same store, the new job fails before it begins.
        """
        return Run(self._start(job, checkpoint))

    async def run(self, job: Job, *, checkpoint: Checkpoint | None = None) -> Outcome:
        """Run a job to its outcome. Cancelling this cancels the job, and waits for its end."""
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._start(job, checkpoint).finish()

    async def jobs(
        self,
        *,
        status: State | Status | None = None,
        labels: Mapping[str, str] | None = None,
        last: int | None = None,
    ) -> list[JobRecord]:
        """Return the stored jobs that have this status and all these labels, oldest first.

        `last` keeps only that many of the newest. The jobs of other processes that share the store
        are among them, and those of batches and conversations are not.
        """
        await trio.lowlevel.checkpoint()
        check_type("labels", labels, Mapping, optional=True)
        for name, value in (labels or {}).items():
            check_type("each label's name", name, str)
            check_type("each label's value", value, str)
        check_type("last", last, int, optional=True)
        return await self._services.store.read(lambda db: records.select(db, status, labels, last))

    async def job(self, id: str) -> JobRecord | None:
        """Return the latest run of the job with this id, or None if the store has none."""
        await trio.lowlevel.checkpoint()
        check_type("id", id, str)
        return await self._services.store.read(lambda db: records.find(db, id))

    async def resume(
        self,
        id: str,
        *,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
        check: CheckFunction | None = None,
    ) -> Run:
        """Carry on an ``interrupted`` job from the store, or one that failed for its launch,
        account or provider.

        It keeps its settings, its worktree and what it has spent, and uses up no attempt. The store
        holds no functions and no secrets, so pass those again: `agent` if that is a function or has
        a secret, `env` for the job's secret variables, and `check` if that is a function. If one is
        missing, `InputError` names it. If two processes resume one job, one of them gets
        `BusyError`.
        """
        await trio.lowlevel.checkpoint()
        check_type("id", id, str)
        return Run(await resume_by_id(self._runner, id, _supplied(agent, env, check)))

    async def diff(self, id: str) -> str:
        """Return what a job changed in its worktree, as a patch that `git apply` takes.

        Raises `InputError` if the job has no result, or if the patch would show a secret.
        """
        await trio.lowlevel.checkpoint()
        check_type("id", id, str)
        self._services.clock.need_real_time("a diff")
        from .._work import diff  # Most jobs have no worktree, and need not wait for this.

        store = self._services.store
        row = await store.read(lambda db: job_rows.find_jobs(db, id)[0])
        result = await diff.result_to_show(row)
        return await trio.to_thread.run_sync(
            lambda: "".join(diff.exact_patch(result, store.secrets))
        )

    async def accept(self, *ids: str) -> None:
        """Release jobs that are held, so that they count as successes and can be merged."""
        from .review import decisions

        await decisions.decide(self._services.store, ids, reviews.accept)

    async def reject(self, *ids: str) -> None:
        """Turn these jobs' results down. They are not merged, and no batch runs them again."""
        from .review import decisions

        await decisions.decide(self._services.store, ids, reviews.reject)

    async def revise(
        self,
        id: str,
        feedback: str,
        *,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
        check: CheckFunction | None = None,
    ) -> Run:
        """Send a job back to its agent with `feedback`, in its own conversation and worktree.

        The other arguments are as for `resume`. Jobs that were built on it become outdated.
        """
        from .review import decisions

        check_type("feedback", feedback, str)
        check_type("id", id, str)
        supplied = _supplied(agent, env, check)
        self._services.store.secrets.add(supplied.env)
        return Run(await decisions.revise(self._runner, id, feedback, supplied, SINGLE))

    async def merge(
        self,
        ids: str | Iterable[str],
        *,
        into: str,
        check: Command | None = None,
        fix: bool = False,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
    ) -> "list[MergeStep]":
        """Put these jobs' results on the branch `into`, as far as their checks pass there.

        The jobs that they come after are merged too. `check` is a check of the whole. With `fix`,
        a result that conflicts or fails goes back to its agent, or to `agent`. `env` has the jobs'
        secret variables, which the store does not hold. This returns a step for each job.

        This supervisor's merges into one branch take turns. While another process merges into it,
        `InputError` is raised.
        """
        await trio.lowlevel.checkpoint()
        names = check_strings("ids", ids)
        check_type("into", into, str)
        check_type("env", env, Mapping, optional=True)
        if not names:
            return []
        self._services.clock.need_real_time("a merge")
        from .merging import selection
        from .merging.queue import MergeOptions, MergeQueue

        store = self._services.store
        store.secrets.add(env or {})
        options = MergeOptions(
            into=into,
            check=Worktree(check=check).check,
            fix=fix,
            agent=None if agent is None else as_agent(agent),
            supplied=Supplied(secrets=env or {}),
        )
        chosen = await store.read(lambda db: selection.of_jobs(db, names))
        queue = MergeQueue(self._runner, options, say=lambda text: logger.info("%s", text))
        async with self._merging[into]:
            return await queue.run(chosen)

    async def clean(
        self,
        ids: str | Iterable[str] | None = None,
        *,
        cwd: Path | None = None,
        merged: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> "list[Cleaned]":
        """Remove the worktrees whose work is in a result, and say what was removed or kept.

        It looks at these jobs, or else at all in the repository of `cwd`. With `merged`, the
        branches and refs of merged work go too. `force` also removes a worktree whose result was
        left out of a merge, or lacks files that git ignores.
        """
        await trio.lowlevel.checkpoint()
        self._services.clock.need_real_time("cleaning")
        from .._work.clean import Cleaning

        names = None if ids is None else check_strings("ids", ids)
        seen: list[Cleaned] = []

        def read(db: Connection) -> tuple[list[JobRow], list[JobRow] | None]:
            chosen = None if names is None else [job_rows.find_jobs(db, id)[0] for id in names]
            return job_rows.with_worktrees(db), chosen

        rows, chosen = await self._services.store.read(read)
        cleaning = Cleaning(
            rows=rows, merged=merged, force=force, dry_run=dry_run, on_each=seen.append
        )
        if chosen is None:
            await cleaning.clean_folder(os.path.expanduser(cwd or os.getcwd()))  # noqa: ASYNC240
        else:
            await cleaning.clean_jobs(chosen)
        return sorted(seen, key=lambda cleaned: (cleaned.is_branch, cleaned.path))

    async def shutdown(self, *, grace: float = 0.0) -> None:
        """Take no more jobs, let the running ones go on for `grace` seconds, and stop the rest.

        Those that are stopped, or were still queued, end as ``interrupted`` and can be resumed.
        This returns when every job has its outcome, which can take a few seconds past the grace,
        and it ends each channel of `events`. Cancelling it cuts the grace short, and leaves the
        wait to the end of the block.
        """
        if not isinstance(grace, int | float) or not grace >= 0:
            raise InputError(f"grace must be a number of 0 or more, not {grace!r:.60}")
        await self._runner.shutdown(grace)
        await trio.lowlevel.checkpoint()

    def events(self) -> Subscription:
        """Subscribe to every job's events from now on. The channel ends with the supervisor."""
        return Subscription(self._services.bus)

    async def conversation(
        self,
        key: str | Sequence[str],
        *,
        agent: AgentLike | None = None,
        cwd: Path | None = None,
        model: str | None = None,
        env: Mapping[str, str] | None = None,
        limits: Limits | Mapping[str, float | None] | None = None,
    ) -> Conversation:
        """Find the conversation that has this key, or make it.

        What you leave out stays as it was stored, and a change reaches the agent's next process.
        The store cannot hold a function, a token or a variable that looks secret, so pass those
        again after a restart, or `InputError` is raised. With ``env={}`` it goes on without its
        variables. Only one supervisor at a time can have a conversation open.
        """
        given = {"agent": agent, "cwd": cwd, "model": model, "env": env, "limits": limits}
        given = {name: value for name, value in given.items() if value is not None}
        return await self._directory.conversation(key, given)

    async def conversations(self) -> list[ConversationStatus]:
        """Return the status of every conversation in the store."""
        return await self._directory.statuses()

    def _start(self, job: Job, checkpoint: Checkpoint | None) -> JobHandle:
        check_type("job", job, Job)
        check_type("checkpoint", checkpoint, Checkpoint, optional=True)
        return self._runner.start(job, checkpoint=checkpoint)


def _supplied(
    agent: AgentLike | None, env: Mapping[str, str] | None, check: CheckFunction | None
) -> Supplied:
    check_variables(env or {})
    check_async("check", check)
    return Supplied(env=env or {}, agent=None if agent is None else as_agent(agent), check=check)


async def resume_by_id(
    runner: Runner, id: str, supplied: Supplied, caller: Caller = SINGLE
) -> JobHandle:
    runner.check_open()
    store = runner.services.store
    # The stored prompt may hold one of these secrets, and needs it to be read back.
    store.secrets.add(supplied.env)
    store.secrets.add(supplied.agent.secrets if supplied.agent else {})
    row = await store.read(lambda db: job_rows.latest_run(db, id) or job_rows.find_jobs(db, id)[0])
    return await runner.resume(row.key, supplied, caller=caller)


def runner_of(supervisor: Supervisor) -> Runner:
    """The way in for batches, teams, workers and the live view. An attribute would be public."""
    if not isinstance(supervisor, Supervisor):
        raise InputError("this needs a supervisor from supervisor.open_supervisor, under Trio")
    return supervisor._runner  # noqa: SLF001


def directory_of(supervisor: Supervisor) -> Directory:
    return supervisor._directory  # noqa: SLF001


@asynccontextmanager
async def open_supervisor(
    *,
    store: Path | None = None,
    tools: Mapping[str, Profile] | None = None,
    limits: Limits | None = None,
    retry: Retry | None = None,
    pool: PoolSettings | None = None,
    tiebreaker: Tiebreaker | None = None,
    mode: Mode = "enforce",
    ask: Ask | None = None,
    on_checkpoint: CheckpointHook | None = None,
    seed: int | None = None,
    wall_clock: Callable[[], float] = time.time,
    concurrency: int | None = None,
    caps: Caps | None = None,
) -> AsyncIterator[Supervisor]:
    """Open a `Supervisor`, which runs jobs for as long as the ``async with`` block lasts.

    Leaving the block waits for the jobs that were started. An exception or a cancellation ends them
    as ``interrupted``, and a lone exception from the body comes out with no group round it. No
    signal handler is installed.

    :param store: The SQLite file that records the jobs. By default the record is kept in memory.
    :param tools: A `Profile` of deadlines for each kind of tool, tool name or glob.
    :param limits: The limits of each job, where it has none of its own.
    :param retry: How jobs are tried again.
    :param pool: How many conversations keep a live process.
    :param tiebreaker: It is asked before a doubtful call is stopped.
    :param mode: With ``"warn"``, each decision is recorded, and no call is stopped.
    :param ask: An async function that gets each `Request`. It returns True to allow a call, or a
        string to answer a question, and anything else refuses. It gets the calls of agents whose
        `~supervisor.agents.Agent.permissions` are ``"ask"`` or not set.
    :param on_checkpoint: A function, async or not, that gets a job's `Checkpoint` after each stop
        and each failed attempt. It has 2 s to return.
    :param seed: The source of jitter. Under a mock clock, or with no `store`, it is that of ids
        too. By default it is 0 under a mock clock, and else random.
    :param wall_clock: The source of the times in events and the store, and of the time against
        which a provider's ``resets_at`` is read.
    :param concurrency: How many jobs from `~Supervisor.start`, `~Supervisor.run` and
        `~Supervisor.resume` may run at once. By default there is no limit. The rest wait in order,
        and that time counts against no limit. Batches and conversations are not counted. A function
        agent keeps its place while it waits for a job that it has started.
    :param caps: What all its jobs may use between them.
    """
    check_mode(mode)
    check_type("limits", limits, Limits, optional=True)
    check_type("caps", caps, Caps, optional=True)
    check_type("retry", retry, Retry, optional=True)
    check_type("pool", pool, PoolSettings, optional=True)
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise InputError(f"concurrency must be a whole number above 0, not {concurrency!r:.60}")
    if not isinstance(store, str | os.PathLike | None):
        raise InputError(f"store must be a path, not {store!r:.60}")
    check_type("seed", seed, int, optional=True)
    check_async("ask", ask)
    check_async("tiebreaker", tiebreaker)
    check_plain("wall_clock", wall_clock)
    if not isinstance(now := wall_clock(), int | float):
        raise InputError(f"wall_clock must give seconds since the epoch, not {now!r:.60}")
    check_takes_one("on_checkpoint", on_checkpoint)
    clock = Clock()
    if check := getattr(tiebreaker, "check", None):
        check()  # This comes now, and not at the first hang, when nobody is watching.
    if getattr(tiebreaker, "asks_a_model", False):
        clock.need_real_time("a tiebreaker that asks a model")
    if seed is None:
        seed = 0 if clock.simulated else random.getrandbits(64)
    timer = Timer(clock)
    spacing = Spacing(clock, seed)
    policy = Policy(check_tools(tools))
    secrets = Secrets(os.environ)
    bounded = BoundedTiebreaker(tiebreaker, timer, secrets) if tiebreaker is not None else None
    secrets.add(getattr(tiebreaker, "secrets", {}))

    async with (
        open_store(store, secrets, wall_clock, clock) as db,
        open_services(timer.run, spacing.run) as helpers,
    ):
        policy.estimates.update(await db.read(lambda read: estimates.load(read, secrets)))
        watcher = Watcher(helpers.start_soon, timer, policy, secrets, mode, bounded)
        services = Services(
            clock,
            watcher,
            db,
            PendingRequests(ask),
            limits or Limits(),
            retry or Retry(),
            on_checkpoint,
            seed,
            getattr(tiebreaker, "key_variable", None),
            spacing,
        )
        services.bus.log = logging_listener(secrets)
        try:
            # Conversations keep their processes in the outer nursery, so only turns are waited for.
            async with open_quiet_nursery() as kept_agents:
                async with open_quiet_nursery() as jobs:
                    runner = Runner(services, jobs, concurrency, caps)
                    helpers.start_soon(partial(runner.queue.scheduler.run, forever=True))
                    directory = Directory(runner, kept_agents, pool or PoolSettings())
                    if not db.inline:
                        helpers.start_soon(_follow_cancel_requests, runner)
                    yield Supervisor(runner, directory)
                directory.close()
        finally:
            services.bus.end()
            if len(policy.estimates) >= MAX_KEYS:
                estimates.trim(db)


async def _follow_cancel_requests(runner: Runner) -> NoReturn:
    """Another process cancels one of our jobs by marking its row."""
    store = runner.services.store
    while True:
        await trio.sleep(CANCEL_POLL)
        if runner.running:
            with suppress(StoreError):
                for key in await store.read(lambda db: queries.jobs_to_cancel(db, store.owner[0])):
                    if handle := runner.running.get(key):
                        handle.cancel()
