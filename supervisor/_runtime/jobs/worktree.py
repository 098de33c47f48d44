"""One job's worktree: making it, saving what is in it, and checking that."""

import os
from collections.abc import Callable

import attrs
import trio

from ..._core.errors import InputError
from ..._core.outcome import Cause
from ..._core.result import Result
from ..._core.secrets import Secrets
from ..._os.file_lock import FileLock
from ..._work import changes, conflicts, results, submodules
from ..._work.adoption import find_record
from ..._work.checkout import Checkout
from ..._work.diff import shows_a_secret
from ..._work.message import message_of
from ..._work.protect import protected
from ..._work.record import WorktreeRecord, name_and_run, write_record
from ..._work.repository import Repository, find_repository
from ..services import Services
from .check import CheckResult, SetupError
from .commands import Commands
from .place import refuse_on_host
from .spec import Job, secrets_of, with_fallbacks

LOCK_SECONDS = 10.0  # A supervisor that is stopping lets go of a worktree within this.


class JobWorktree:
    """A `JobLoop` owns it, calls `prepare` first, and always calls `release` last.

    Any step may be killed. The worktree's record says that it is whole only after the last step of
    making it, and one that is not whole is deleted and made again, so no step has to be undone.
    """

    checkout: Checkout
    _record: WorktreeRecord

    def __init__(
        self, services: Services, job: Job, name: str, say: Callable[[str], object]
    ) -> None:
        """`name` is BATCH/ID/RUN. A worktree that the same run has left is taken up as it is."""
        assert job.worktree is not None
        self.is_new = True
        """Whether it lacks whatever an earlier part of this run had done."""
        self._services = services
        self._job = job
        self._wanted = job.worktree
        self._name, self._run = name_and_run(name)
        self._say = say
        self._lock: FileLock | None = None
        self._is_ready = False
        self._is_saved = False

    # Preparing.

    async def prepare(self, *, takes_over: bool) -> Job:
        """Make it ready, and return the job as it is to run here. This may raise `InputError`."""
        job = self._job
        cwd = job.cwd or os.getcwd()
        if self._services.clock.jumps:
            raise InputError(
                "a worktree needs real time, and cannot be made under a jumping MockClock"
            )
        for each in with_fallbacks(job):
            refuse_on_host(each.agent, "worktrees")
        if not (self._wanted.builds_on or await trio.Path(cwd).is_dir()):
            raise InputError(f"no such directory: {cwd}")
        repository = await find_repository(cwd)
        inside = os.path.relpath(await trio.Path(cwd).resolve(), repository.root)  # noqa: ASYNC240
        if takes_over:
            await repository.break_lock(self._name)
        self._lock = await repository.lock(self._name, wait=LOCK_SECONDS)

        old = await find_record(repository, self._name)
        if old:
            self.checkout = Checkout(repository, old.path)
            await self.checkout.end_leftovers()
            self.checkout.clear_locks()
        if old and old.run == self._run and await self._take_up(old, inside):
            self.is_new = False
        else:
            await self._start_afresh(repository, old, inside)
        self._is_ready = True

        prompt = job.prompt
        if conflict := self._record.conflict:
            prompt = f"{conflicts.as_task(conflict)}\n\n{prompt}"
        job = attrs.evolve(job, prompt=prompt, cwd=await self.checkout.folder_for(inside))
        self._say(f"on the branch {self._record.branch}, in {job.cwd}")
        return job

    async def _take_up(self, old: WorktreeRecord, inside: str) -> bool:
        """Go on in what this run has left, or in a new copy of its result. False if neither is."""
        checkout = self.checkout
        repository = checkout.repository
        result = old.result
        if result and not await repository.git.resolve(result.commit):
            result = None
        if result:
            result = await results.with_persons_commits(repository, result)
        if old.is_whole and await checkout.exists():
            await checkout.connect(old.base)
            record = await results.undo_check(checkout, old)
            if result and old.is_settled and result.commit != await checkout.head():
                # A person has added commits to its branch in their own repository.
                before = await checkout.head() or old.base
                await results.bring_in(checkout, record, before, result.commit)
            await self._write(attrs.evolve(record, result=result, is_settled=False))
            return True
        if result is None:
            return False
        record = attrs.evolve(old, result=result, is_checking=False, is_settled=False)
        await self._make(record, result.commit, inside)
        return True

    async def _start_afresh(
        self, repository: Repository, old: WorktreeRecord | None, inside: str
    ) -> None:
        origin = await repository.commit_named(self._wanted.base)
        base, conflict = await changes.combine(
            repository.git, origin, await self._earlier(repository)
        )
        kept = None
        if old:
            kept = (await results.keep_work(self.checkout, old)).result
            await self.checkout.remove()
        if kept and kept.changed:
            self._say(f"it starts in a clean worktree, and its earlier work is kept as {kept.ref}")
        if conflict:
            self._say(f"its agent first has to resolve a conflict with {', '.join(conflict.jobs)}")
        path = os.path.join(await repository.worktrees_folder(), self._name)
        self.checkout = Checkout(repository, path)
        record = WorktreeRecord(
            name=self._name, run=self._run, path=path, origin=origin, base=base, conflict=conflict
        )
        # The worktree borrows these objects, which live only as long as a ref keeps them.
        await repository.set_ref(record.ref, base)
        branch = await results.put_on_branch(repository, record, base, kept)
        await self._make(attrs.evolve(record, branch=branch), base, inside)

    async def _earlier(self, repository: Repository) -> dict[str, Result]:
        """Return the results to start with. One in another repository is not among them."""
        found = {}
        for id, result in self._wanted.builds_on.items():
            if await repository.git.resolve(result.commit):
                if (
                    result := await results.with_persons_commits(repository, result)
                ).changed or result.base != result.origin:
                    found[id] = result
            elif result.commit in await changes.results_in(
                repository.git, self._wanted.base or "HEAD"
            ):
                continue
            elif result.repository == repository.root:
                raise InputError(
                    f"the result of {id}, which it comes after, is not in {repository.root}: "
                    "it was deleted, or made on a machine that does not share this repository"
                )
        return found

    async def _make(self, record: WorktreeRecord, commit: str, inside: str) -> None:
        checkout = self.checkout
        record = attrs.evolve(
            record, is_whole=False, from_setup=(), from_tools=(), needs_setup=False
        )
        await self._write(record)
        await checkout.remove()
        commands = self.commands(self._job)
        has_written = await commands.check_out(record.origin, commit, record.branch, self._say)
        if record.conflict and commit == record.base:
            await conflicts.show_in_index(checkout, record.conflict)
        if rules := await checkout.copy_local_rules(inside):
            await checkout.exclude(rules)
        if setup := self._wanted.setup:
            try:
                await commands.set_up(setup)
            except SetupError as error:
                if record.conflict is None:
                    raise
                # The conflict may be in a file that it reads, such as a list of dependencies.
                self._say(f"{error}; it runs again once the conflict is resolved")
                record = attrs.evolve(record, needs_setup=True)
        if has_written or setup or rules:
            record = await results.note_setup(checkout, record, commit)
        await self._write(attrs.evolve(record, is_whole=True))

    async def _write(self, record: WorktreeRecord) -> None:
        self._record = await write_record(self.checkout.repository, record)

    def commands(self, job: Job) -> Commands:
        return Commands(self._services, job, self.checkout)

    # Attempts, and what follows each.

    async def hand_to_agent(self, *, is_new_process: bool) -> None:
        self._is_saved = False
        if is_new_process:
            await trio.to_thread.run_sync(self.checkout.clear_locks)

    async def save(self) -> None:
        """Make the files the job's result, or raise `InputError`."""
        self._refuse_if_taken_over()
        job = self._job
        masked = self._services.store.secrets.mask(job.prompt)
        record = await results.save(
            self.checkout, self._record, message_of(job.id or "", job.prompt, masked)
        )
        assert record.result is not None
        result = attrs.evolve(
            record.result, holds_secret=await self._shows_own_secret(record.result)
        )
        await self._write(attrs.evolve(record, result=result))
        self._is_saved = True

    async def _shows_own_secret(self, result: Result) -> bool:
        """A report is made by another process, which does not know these and cannot mask them."""
        own = Secrets()
        for variables in secrets_of(self._job):
            own.add(variables)
        if own.is_empty or not result.changed:
            return False
        return await trio.to_thread.run_sync(shows_a_secret, result, own)

    async def check(self, job: Job) -> CheckResult:
        """Judge the result, and leave the files as they were. `job` has the agent that made it."""
        if not self._is_saved:  # It was resumed, and a person may have been here meanwhile.
            await self.save()
        done = await self._check_files()
        wanted = self._wanted
        root = self.checkout.path
        runs = [
            (wanted.setup if self._record.needs_setup else None, "setup command", root),
            (wanted.check, "check of the whole", root),
            (job.check, "check", job.cwd),
        ]
        for command, name, cwd in runs:
            if command and not done.cause:
                await self._write(attrs.evolve(self._record, is_checking=True))
                done = await self.commands(job).run(command, name, cwd=cwd)
                if command is not wanted.setup:
                    self._record = await results.undo_check(self.checkout, self._record)
        self._record = await results.undo_check(self.checkout, self._record)
        return done

    async def _check_files(self) -> CheckResult:
        record = self._record
        assert record.result is not None
        conflict = record.conflict
        commit = record.result.commit
        if conflict and (
            problem := await conflicts.what_is_unresolved(
                self.checkout, conflict, record.base, commit
            )
        ):
            return _failure(problem)
        if not self._wanted.protect:
            return CheckResult()
        changed = await submodules.changed_files(self.checkout.repository, record.base, commit)
        # The agent was asked to edit the files that conflict, protected or not.
        own = [path for path in changed if not (conflict and path in conflict.files)]
        if files := protected(own, self._wanted.protect):
            return _failure(
                f"protected files were changed: {conflicts.quote_names(files)}",
                f"Put each back as it is in the commit {record.base[:12]}, or delete it if it is "
                "new, and do the task without changing them.",
            )
        return CheckResult()

    # The job's end.

    @property
    def result(self) -> Result | None:
        return self._record.result if self._is_ready else None

    async def conclude(self, *, may_save: bool, is_over: bool) -> None:
        """Call this once the job's processes are gone. A job that `is_over` will not go on here."""
        if not self._is_ready:
            return
        self._refuse_if_taken_over()
        self._record = await results.undo_check(self.checkout, self._record)
        if may_save and not self._is_saved:
            await self.save()
        if is_over and self._is_saved and (result := self._record.result):
            await results.settle(self.checkout, result.commit, self._record.branch)
            await self._write(attrs.evolve(self._record, is_settled=True))

    def _refuse_if_taken_over(self) -> None:
        if self._lock and self._lock.is_broken:
            raise InputError("another worker has taken its worktree over")

    def release(self) -> None:
        if self._lock:
            self._lock.release()


def _failure(problem: str, advice: str = "") -> CheckResult:
    report = f"You ended your turn, but {problem}. {advice}".strip()
    return CheckResult(Cause("check", problem), problem, report)
