"""Run a job in a git worktree of its own. `open_worktree` is the way in."""

import functools
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import attrs
import trio

from .._core import events
from .._core.checkpoint import Checkpoint
from .._core.decision import Decision
from .._core.errors import InputError
from .._core.outcome import Cause
from .._core.result import Result
from .._core.secrets import Secrets
from .._core.text import one_line
from .._runtime.jobs.check import CheckResult
from .._runtime.jobs.handle import JobHandle, WhilePaused
from .._runtime.jobs.place import refuse_on_host
from .._runtime.jobs.runner import RESTARTED, Runner
from .._runtime.jobs.spec import Job, with_fallbacks
from .._store.log import JobPlace
from .checkout import Checkout
from .commands import Command, Commands
from .conflicts import quote_names, what_is_unresolved
from .diff import shows_a_secret
from .prepare import Preparation
from .protect import protected
from .record import WorktreeRecord, write_record
from .repository import InUseError, Lock, Repository, find_repository, slug, worktree_name
from .results import current_tree, find_record, keep_work, save_result

LOCK_SECONDS = 10.0  # A supervisor that is stopping lets go of a worktree within this.
FILES_LOST = (
    "Your working directory is a new one, without the changes that you had made to files. "
    "Make them again, even where the record below says that a call finished."
)


@attrs.frozen(kw_only=True)
class Rules:
    """What a job's work is held to, besides its own check."""

    setup: Command | None = None
    protect: Sequence[str] = ()
    whole_check: Command | None = None


class Worktree:
    """One job's worktree, inside the block of `open_worktree`. It is the job's `Workspace`."""

    def __init__(
        self,
        runner: Runner,
        job: Job,
        checkout: Checkout,
        record: WorktreeRecord,
        rules: Rules,
        stack: AsyncExitStack,
        lock: Lock,
        *,
        is_new: bool,
    ) -> None:
        """`job` has its directory in the worktree. `stack` is closed when the block ends."""
        self.id = job.id or ""
        self.cwd = job.cwd or checkout.path
        self.branch = record.branch
        self._runner = runner
        self._job = job
        self._checkout = checkout
        self._record = record
        self._rules = rules
        self._stack = stack
        self._lock = lock
        self._is_new = is_new
        self._tree_before_check: str | None = None
        self._commands = Commands(runner.services, job, checkout)

    def start(
        self,
        *,
        checkpoint: Checkpoint | None = None,
        place: JobPlace | None = None,
        why: str = RESTARTED,
        while_paused: WhilePaused = nullcontext,
    ) -> JobHandle:
        """Start the job here, as `Runner.start` does. Wait for its end before leaving the block."""
        job = self._job
        if conflict := self._record.conflict:
            job = attrs.evolve(job, prompt=f"{conflict.task}\n\n{job.prompt}")
        if checkpoint and checkpoint.cwd != self.cwd:
            # An agent keeps its conversations by directory. The hand-over note is whole anyway.
            checkpoint = attrs.evolve(checkpoint, conversation_id=None)
        if checkpoint and self._is_new:
            checkpoint = attrs.evolve(checkpoint, answer=None)
            why = why and f"{why} {FILES_LOST}"
        handle = self._runner.start(
            job,
            checkpoint=checkpoint,
            place=place,
            why=why,
            while_paused=while_paused,
            workspace=self,
        )
        self._stack.enter_context(handle.observe(functools.partial(self._before_retry, handle)))
        return handle

    def _before_retry(self, handle: JobHandle, event: events.Event) -> None:
        is_retry = isinstance(event, Decision) and event.action in ("retry", "fall_back")
        if is_retry and handle.has_no_process:
            self._checkout.clear_locks()

    async def check(self) -> CheckResult | None:
        rules = self._rules
        if failure := await self._check_files():
            return failure
        if failure := await self._set_up_late():
            return failure
        if rules.whole_check or self._job.check:
            self._tree_before_check = await current_tree(self._checkout, self._record)
        if rules.whole_check:
            done = await self._commands.run(rules.whole_check, "check of the whole")
            if done.cause:
                return done
        return None

    async def after_check(self) -> None:
        """Note the files that the checks have made.

        Taken for work, they would break `protect` in the next attempt, and conflict with the same
        files in every other result. A check's edits, such as a formatter's, do count as work.
        """
        before = self._tree_before_check
        if before is None:
            return
        checkout = self._checkout
        changes = await checkout.git.changes(before, await checkout.snapshot(self._record.base))
        made = tuple(change for change in changes if change.is_addition)
        if made != self._record.from_check:
            self._record = attrs.evolve(self._record, from_check=made)
            await write_record(checkout.repository, self._record)
        self._tree_before_check = None

    async def collect(self) -> Result:
        if await self._lock.was_broken():
            raise InputError("another worker has taken its worktree over")
        await self.after_check()  # A stop may have cut the check short.
        mask = self._runner.services.store.secrets.mask
        first_line = mask(self._job.prompt).strip().partition("\n")[0]
        message = one_line(f"{self.id}: {first_line}", 72)
        self._record = await save_result(self._checkout, self._record, message)
        result = self._record.result
        assert result is not None
        return attrs.evolve(result, holds_secret=await self._shows_own_secret(result))

    async def _shows_own_secret(self, result: Result) -> bool:
        """A report is made by another process, which does not know these and cannot mask them."""
        own = Secrets()
        for each in with_fallbacks(self._job):
            own.add(each.agent.secrets)
            own.add(each.env)
        if own.is_empty or not result.changed:
            return False
        return await trio.to_thread.run_sync(shows_a_secret, result, own)

    async def _check_files(self) -> CheckResult | None:
        record = self._record
        conflict = record.conflict
        if not (conflict or self._rules.protect):
            return None
        tree = await current_tree(self._checkout, record)
        if conflict and (problem := await what_is_unresolved(self._checkout, conflict, tree)):
            return _failure(problem)
        changed = await self._checkout.git.changed_paths(record.base, tree)
        # The agent was asked to edit the files that conflict, protected or not.
        own = [path for path in changed if not (conflict and path in conflict.files)]
        if files := protected(own, self._rules.protect):
            return _failure(
                f"protected files were changed: {quote_names(files)}",
                f"Put each back as it is in the commit {record.base[:12]}, or delete it if it is "
                "new, and do the task without changing them.",
            )
        return None

    async def _set_up_late(self) -> CheckResult | None:
        """Run a `setup` that the conflict had broken, and return its failure if it has one."""
        setup = self._rules.setup
        if not (setup and self._record.needs_setup):
            return None
        checkout = self._checkout
        before = await current_tree(checkout, self._record)
        done = await self._commands.run(setup, "setup command")
        if done.cause:
            return done
        changes = await checkout.git.changes(before, await checkout.snapshot(self._record.base))
        self._record = attrs.evolve(self._record, from_setup=tuple(changes), needs_setup=False)
        await write_record(checkout.repository, self._record)
        return None


def _failure(problem: str, advice: str = "") -> CheckResult:
    report = f"You ended your turn, but {problem}. {advice}".strip()
    return CheckResult(Cause("check", problem), problem, report)


@asynccontextmanager
async def open_worktree(
    runner: Runner,
    job: Job,
    *,
    batch: str | None = None,
    run: str | None = None,
    resumes: bool = False,
    take_over: bool = False,
    start_from: str | None = None,
    after: Mapping[str, Result] | None = None,
    setup: Command | None = None,
    protect: Sequence[str] = (),
    whole_check: Command | None = None,
    say: Callable[[str], object] = lambda text: None,
) -> AsyncIterator[Worktree]:
    """Make a job's worktree ready, or raise `InputError`. Nobody else can use it in the block.

    The worktree that the same `run` of the job has left is taken up as it is. Otherwise its work is
    kept as a result, and the job gets a clean one from `start_from`, which is HEAD by default.
    `resumes` says that the job has a checkpoint. The results of the jobs in `job.after` are merged
    in, and any that `after` does not give are looked up in the repository. With `take_over`,
    whoever had the worktree is known to have stopped, and is not waited for.
    """
    id = job.id or f"job-{secrets.token_hex(4)}"
    cwd = job.cwd or os.getcwd()
    name = worktree_name(batch, id)
    run = slug(run or secrets.token_hex(8))
    for each in with_fallbacks(job):
        refuse_on_host(each.agent, "worktrees")
        runner.services.store.secrets.add({**each.agent.secrets, **job.env})  # Setup may print one.
    repository = await find_repository(await _nearest_folder(cwd))

    async with AsyncExitStack() as stack:
        if take_over:
            await repository.break_lock(name)
        try:
            lock = await stack.enter_async_context(repository.lock(name, wait=LOCK_SECONDS))
        except InUseError:
            raise InputError(f"another supervisor is using the worktree {name}") from None
        preparation = Preparation(
            services=runner.services,
            job=job,
            repository=repository,
            name=name,
            run=run,
            setup=setup,
            say=lambda text: say(f"{id}: {text}"),
        )
        old = await find_record(repository, name)
        record = old and await _take_up(preparation, old, resumes)
        is_new = record is None
        if record is None:
            earlier = await _earlier_results(repository, batch, job, after or {})
            commit = start_from or await repository.head()
            record = await preparation.start_afresh(old, commit, earlier)

        checkout = Checkout(repository, record.path, record.git_dir)
        job = attrs.evolve(job, id=id, cwd=await matching_folder(checkout, cwd))
        rules = Rules(setup=setup, protect=protect, whole_check=whole_check)
        preparation.say(f"on the branch {record.branch}, in {job.cwd}")
        yield Worktree(runner, job, checkout, record, rules, stack, lock, is_new=is_new)


async def check_repository(cwd: str) -> None:
    """Raise `InputError` now if a job in `cwd` could have no worktree."""
    await find_repository(cwd)


async def matching_folder(checkout: Checkout, cwd: str) -> str:
    """Return the folder of a worktree that stands for `cwd` in the user's checkout."""
    inside = (await trio.Path(cwd).resolve()).relative_to(checkout.repository.root)
    folder = trio.Path(checkout.path, inside)
    try:
        await folder.mkdir(parents=True, exist_ok=True)  # Git keeps no empty folder.
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    return str(folder)


async def _nearest_folder(cwd: str) -> str:
    """A job's folder may be one that an earlier job has made, and so exist only in a result."""
    folder = trio.Path(cwd)
    while not await folder.is_dir() and folder != folder.parent:
        folder = folder.parent
    return str(folder)


async def _take_up(
    preparation: Preparation, old: WorktreeRecord, resumes: bool
) -> WorktreeRecord | None:
    """Return the record of a worktree in which this run can go on, if there is one."""
    repository = preparation.repository
    if resumes and old.was_found:
        old = attrs.evolve(old, run=preparation.run)
        await write_record(repository, old)
    if old.run != preparation.run:
        return None
    checkout = Checkout(repository, old.path, old.git_dir)
    if old.is_whole and await checkout.exists():
        checkout.clear_locks()
        await repository.clear_ref_lock(f"refs/heads/{old.branch}")
        return old
    if old.result:
        return await preparation.restore(old, old.result)
    return None


async def _earlier_results(
    repository: Repository, batch: str | None, job: Job, given: Mapping[str, Result]
) -> dict[str, str]:
    """Return the commits to merge, by job. A result in another repository is not one of them."""
    commits = {}
    for id in dict.fromkeys((*job.after, *given)):
        result = given.get(id) or await _look_up(repository, worktree_name(batch, id))
        if result is None:
            continue
        if await repository.git.resolve(result.commit):
            commits[id] = result.commit
        elif result.repository == repository.root:
            raise InputError(
                f"the result of {id}, which it comes after, is not in {repository.root}: it was "
                "deleted, or made on a machine that does not share this repository"
            )
    return commits


async def _look_up(repository: Repository, name: str) -> Result | None:
    async with repository.lock(name, wait=LOCK_SECONDS):
        record = await find_record(repository, name)
        if record and record.result is None:
            record = await keep_work(repository, record)
    return record.result if record else None
