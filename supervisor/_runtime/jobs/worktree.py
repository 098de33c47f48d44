"""One job's worktree: making it, saving what is in it, and checking that."""

import os
from collections.abc import Callable, Container

import attrs
import trio

from ..._core import holds
from ..._core.errors import InputError
from ..._core.names import UNRECORDED_RUN
from ..._core.outcome import Cause
from ..._core.result import Result
from ..._os.file_lock import FileLock
from ..._os.ports import Ports
from ..._work import changes, conflicts, results, snapshot, submodules
from ..._work.adoption import find_record
from ..._work.checkout import Checkout
from ..._work.conflicts import quote_names
from ..._work.leaks import note_secrets
from ..._work.message import message_of
from ..._work.record import WorktreeRecord, name_and_run, write_record
from ..._work.repository import Repository, find_repository
from ..services import Services
from . import variables
from .baselines import RedStreak
from .check import CheckResult, SetupError, call_check
from .commands import Commands, Waiting
from .judging import COMMIT_HOOK, Check, Judging
from .place import refuse_on_host
from .spec import Job, check_command, secrets_of, with_fallbacks

LOCK_SECONDS = 10.0  # A supervisor that is stopping lets go of a worktree within this.


class JobWorktree:
    """A `JobLoop` owns it, calls `prepare` first, and always calls `release` last.

    Any step may be killed. The worktree's record says that it is whole only after the last step of
    making it, and one that is not whole is deleted and made again, so no step has to be undone.
    """

    checkout: Checkout
    _record: WorktreeRecord

    def __init__(
        self,
        services: Services,
        job: Job,
        name: str,
        *,
        say: Callable[[str], object],
        waiting: Waiting,
        on_output: Callable[[], object],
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
        self._waiting = waiting
        self._on_output = on_output
        self._ports = Ports()
        self._inside = "."
        self._leaks: list[str] = []
        self._streak: RedStreak | None = None
        self._is_set_up = False
        self._lock: FileLock | None = None
        self._is_ready = False
        self._is_saved = False

    # Preparing.

    async def prepare(self, *, takes_over: bool, is_revision: bool) -> Job:
        """Make it ready, and return the job as it is to run here. This may raise `InputError`."""
        job = self._job
        cwd = job.cwd or os.getcwd()
        self._services.clock.need_real_time("a worktree")
        for each in with_fallbacks(job):
            refuse_on_host(each.agent, "worktrees")
        if not (self._wanted.builds_on or await trio.Path(cwd).is_dir()):
            raise InputError(f"no such directory: {cwd}")
        repository = await find_repository(cwd)
        self._inside = os.path.relpath(await trio.Path(cwd).resolve(), repository.root)  # noqa: ASYNC240
        if takes_over:
            await repository.break_lock(self._name)
        self._lock = await repository.lock(self._name, wait=LOCK_SECONDS)

        old = await find_record(repository, self._name)
        self._ports.reserve(old.port if old else None)
        if old:
            self.checkout = Checkout(repository, old.path)
            self._record = old
            await self.checkout.end_leftovers()
            self.checkout.clear_locks()
            await self._keep_what_will_be_undone()
            if self._run == UNRECORDED_RUN:
                self._run = old.run
        if old and old.run == self._run and await self._take_up(old, is_revision):
            self.is_new = False
        else:
            await self._start_afresh(repository, old)
        self._is_ready = True

        prompt = job.prompt
        if conflict := self._record.conflict:
            prompt = f"{conflicts.as_task(conflict)}\n\n{prompt}"
        job = attrs.evolve(job, prompt=prompt, cwd=await self.checkout.folder_for(self._inside))
        self._say(f"on the branch {self._record.branch}, in {job.cwd}")
        return job

    async def _keep_what_will_be_undone(self) -> None:
        """After a kill in a check, we cannot tell the check's files from a person's edits."""
        checkout = self.checkout
        if self._record.is_checking and self._record.is_whole and await checkout.exists():
            await checkout.connect(self._record.base)
            if files := await results.unsaved_files(checkout):
                self._say(
                    f"what has changed since its check began is undone: {quote_names(files)}; "
                    f"there are copies in {await checkout.set_aside(files)}"
                )

    @property
    def name(self) -> str:
        return f"{self._name}/{self._run}"

    async def _take_up(self, old: WorktreeRecord, is_revision: bool) -> bool:
        """Go on in what this run has left, or in a new copy of its result. False if neither is."""
        checkout = self.checkout
        repository = checkout.repository
        result = old.result
        if result and not await repository.git.resolve(result.commit):
            result = None
        if result:
            result = await results.with_persons_commits(repository, result)
        if result and is_revision and old.is_settled:
            old = attrs.evolve(old, revises=result.commit)
        if result and old.fails_as_base:
            origin = await repository.commit_named(self._wanted.base)
            if origin != old.origin:
                return await self._move_to(origin, old)
        if old.is_whole and await checkout.exists():
            await checkout.connect(old.base)
            record = await results.undo_check(checkout, old)
            if result and old.is_settled and result.commit != await checkout.head():
                # A person has added commits to its branch in their own repository.
                before = await checkout.head() or old.base
                await results.bring_in(checkout, record, before, result.commit)
            await self._write(attrs.evolve(record, result=result, is_settled=False))
            self._is_set_up = True
            if old.is_torn_down or old.port not in (None, self._ports.first):
                await self._set_up_again()
            return True
        if result is None:
            return False
        record = attrs.evolve(old, result=result, is_checking=False, is_settled=False)
        await self._make(record, result.commit)
        return True

    async def _move_to(self, origin: str, old: WorktreeRecord) -> bool:
        """Put the work on a base that may have been mended. False if it does not fit there."""
        repository = self.checkout.repository
        git = repository.git
        result = (await results.keep_work(self.checkout, old)).result
        assert result is not None
        base, conflict = await changes.combine(git, origin, await self._earlier(repository))
        merged = await changes.apply(git, base, result.base, result.commit)
        if conflict or merged.conflicts:
            return False
        commit = await git.commit(merged.tree, [base], self._message())
        await repository.set_ref(old.ref, commit)
        await results.put_on_branch(repository, old, commit, result)
        await self._tear_down_what_a_crash_left()
        self._say("its check failed just as the base did, so its work moves to the newer base")
        result = attrs.evolve(result, commit=commit, base=base, origin=origin)
        fresh = WorktreeRecord(name=old.name, run=old.run, path=old.path, origin=origin, base=base)
        await self._make(attrs.evolve(fresh, branch=old.branch, result=result), commit)
        return True

    async def _set_up_again(self) -> None:
        checkout = self.checkout
        record = self._record
        if setup := self._wanted.setup:
            before = await snapshot.take(checkout, record.base, record.from_setup)
            await self.commands(self._job).set_up(setup)
            record = await results.note_setup(checkout, record, before.tree)
        await self._write(attrs.evolve(record, is_torn_down=False, port=self._ports.first))

    async def _tear_down_what_a_crash_left(self) -> None:
        if not self._record.is_torn_down:
            await self.commands(self._job).tear_down(self._say)

    async def _start_afresh(self, repository: Repository, old: WorktreeRecord | None) -> None:
        origin = await repository.commit_named(self._wanted.base)
        base, conflict = await changes.combine(
            repository.git, origin, await self._earlier(repository)
        )
        kept = None
        if old:
            kept = (await results.keep_work(self.checkout, old)).result
            await self._tear_down_what_a_crash_left()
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
        await self._make(attrs.evolve(record, branch=branch), base)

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

    async def _make(self, record: WorktreeRecord, commit: str) -> None:
        checkout = self.checkout
        record = attrs.evolve(
            record, is_whole=False, from_setup=(), from_tools=(), needs_setup=False
        )
        record = attrs.evolve(record, is_torn_down=False, port=self._ports.first)
        await self._write(record)
        await checkout.remove()
        commands = self.commands(self._job)
        has_written = await commands.check_out(record.origin, commit, record.branch, self._say)
        if record.conflict and commit == record.base:
            await conflicts.show_in_index(checkout, record.conflict)
        if rules := await checkout.copy_local_rules(self._inside):
            await checkout.exclude(rules)
        self._is_set_up = True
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

    def commands(self, job: Job, **more: str) -> Commands:
        named = variables.of_job(job.id, self._ports, self._record.base)
        return Commands(
            self._services, job, self.checkout, named | more, self._waiting, self._on_output
        )

    # Attempts, and what follows each.

    async def hand_to_agent(self, *, is_new_process: bool) -> None:
        self._is_saved = False
        if is_new_process:
            await trio.to_thread.run_sync(self.checkout.clear_locks)

    async def save(self) -> None:
        """Make the files the job's result, or raise `InputError`."""
        self._refuse_if_taken_over()
        record = await results.save(self.checkout, self._record, self._message())
        assert record.result is not None
        result, self._leaks = await note_secrets(
            self.checkout.repository,
            record.result,
            self._services.store.secrets,
            secrets_of(self._job),
        )
        await self._write(attrs.evolve(record, result=result))
        self._is_saved = True

    def _message(self) -> str:
        job = self._job
        return message_of(job.id or "", job.prompt, self._services.store.secrets.mask(job.prompt))

    async def judge(
        self, job: Job, answer: str, *, declined: str | None, is_last_attempt: bool
    ) -> CheckResult:
        """Judge the result, and leave the files as they were. `job` has the agent that made it."""
        is_resumed = not self._is_saved
        had_failed_as_base = self._record.fails_as_base
        commands = self.commands(job, **variables.for_review(job.prompt, answer))
        for may_tidy in (True, False):
            if not self._is_saved:  # A person or the hook may have changed it since.
                await self.save()
            result = self._record.result
            assert result is not None
            repository = self.checkout.repository
            changed = await submodules.changed_files(repository, result.base, result.commit)
            judging = Judging(commands=commands, result=result, changed=changed, say=self._say)
            done = CheckResult() if declined else await self._run_checks(judging, answer, may_tidy)
            if self._is_saved:
                break
        result = judging.result
        if declined and had_failed_as_base:  # The base is then the likely reason.
            judging.streak = self._streak
        if branches := await self.checkout.side_work():
            judging.remarks.append(f"its result lacks what is on {quote_names(branches)}")
        tests = results.named(p for p, existed in changed.items() if existed and holds.is_test(p))
        result = attrs.evolve(result, changed_tests=tests, remarks=tuple(judging.remarks))
        await self._write(
            attrs.evolve(self._record, result=result, fails_as_base=judging.streak is not None)
        )

        if judging.streak is not self._streak:
            self.let_others_carry_on()
        if streak := judging.streak:
            self._streak = streak
            with self._waiting(
                "its check fails just as the base does, and another job tries first"
            ):
                is_last = is_last_attempt or bool(declined)
                await streak.join(self, job.trial_of or self._name, is_last_attempt=is_last)
            # A job that a broken base has left with no attempt waits for that to be mended.
            if streak.is_hopeless or (is_resumed and had_failed_as_base and is_last_attempt):
                last_line = holds.telling_line(done.output)
                why = f"the base, {result.origin[:12]}, fails its check in just the same way"
                return attrs.evolve(done, cause=Cause("base", f"{why}: {last_line}".rstrip(": ")))
        leak = self._leaks and f"its change holds a secret, in {quote_names(self._leaks)}"
        if not done.cause and (
            doubts := [each for each in (declined, leak) if each] + judging.doubts
        ):
            return attrs.evolve(done, cause=Cause("held", "; ".join(doubts)))
        return done

    def let_others_carry_on(self) -> None:
        if self._streak:
            self._streak.leave(self)

    async def _run_checks(self, judging: Judging, answer: str, may_tidy: bool) -> CheckResult:
        commands = judging.commands
        job = commands.job
        wanted = self._wanted
        checks = [COMMIT_HOOK] if judging.changed and await commands.has_hook("pre-commit") else []
        if wanted.check:
            checks.append(Check(wanted.check, "check of the whole"))
        if own := check_command(job):
            checks.append(Check(own, "check", self._inside))

        done = await judging.look_at_files(self._record.conflict, wanted.protect)
        if wanted.setup and self._record.needs_setup and not done.cause:
            await self._write(attrs.evolve(self._record, is_checking=True))
            done = await commands.run(wanted.setup, "setup command")
        for check in checks:
            if self._is_saved and not done.cause:
                await self._write(attrs.evolve(self._record, is_checking=True))
                done = await judging.run(check)
                if check.is_hook and may_tidy:
                    await self._keep_hooks_edits(judging.changed)
                self._record = await results.undo_check(self.checkout, self._record)
        if callable(job.check) and self._is_saved and not done.cause:
            await self._write(attrs.evolve(self._record, is_checking=True))
            done = await call_check(self._services, job, job.check, answer)
        self._record = await results.undo_check(self.checkout, self._record)
        return done

    async def _keep_hooks_edits(self, own: Container[str]) -> None:
        """A hook may format the job's files. A person would add those, and commit again."""
        checkout = self.checkout
        if edited := [path for path in await results.unsaved_files(checkout) if path in own]:
            copies = await checkout.set_aside(edited)
            self._record = await results.undo_check(checkout, self._record)
            self._is_saved = False
            await checkout.take_back(copies)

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

    async def tear_down(self, say: Callable[[str], object], *, is_stopping: bool) -> None:
        if not (self._is_set_up and self._wanted.teardown):
            return
        self._refuse_if_taken_over()
        try:
            # What it writes is undone, unless that could take work that is not saved with it.
            record = attrs.evolve(self._record, is_torn_down=True, is_checking=self._is_saved)
            await self._write(record)
        finally:
            await self.commands(self._job).tear_down(say, is_stopping=is_stopping)
        self._record = await results.undo_check(self.checkout, self._record)

    def _refuse_if_taken_over(self) -> None:
        if self._lock and self._lock.is_broken:
            raise InputError("another worker has taken its worktree over")

    def release(self) -> None:
        self.let_others_carry_on()
        self._ports.release()
        if self._lock:
            self._lock.release()
