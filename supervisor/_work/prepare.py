"""Make a job's worktree ready for its agent.

Any step here may be killed. The worktree's record says that it is whole only after the last step,
and one that is not whole is deleted and made again, so no step has to be undone.
"""

import os
from collections.abc import Callable, Mapping

import attrs

from .._core.errors import InputError
from .._core.result import Result
from .._os.git import GitError
from .._runtime.jobs.spec import Job
from .._runtime.services import Services
from .checkout import Checkout, create_checkout, remove_checkout
from .commands import Command, Commands, SetupError
from .conflicts import merge_results
from .record import WorktreeRecord, write_record
from .repository import Repository
from .results import keep_work


@attrs.frozen(kw_only=True)
class Preparation:
    """The making of one worktree, whose lock the caller holds."""

    services: Services
    job: Job
    repository: Repository
    name: str
    run: str
    setup: Command | None
    say: Callable[[str], object]

    async def start_afresh(
        self, old: WorktreeRecord | None, commit: str, earlier: Mapping[str, str]
    ) -> WorktreeRecord:
        """Make a clean worktree from `commit` and the results of `earlier` jobs."""
        if old:
            old = await keep_work(self.repository, old)
        kept = old.result if old else None
        if kept and kept.changed:
            self.say(f"it starts in a clean worktree, and its earlier work is kept as {kept.ref}")
        path = os.path.join(self.repository.worktrees_folder, self.name)
        record = WorktreeRecord(name=self.name, run=self.run, path=path)
        checkout = await self._check_out(old, record, commit)
        conflict = await merge_results(checkout, earlier, self.say)
        if conflict:
            self.say(f"its agent first has to resolve a conflict with {', '.join(conflict.jobs)}")
            commit = conflict.marked
            # It is on no branch, so git's garbage collector would otherwise delete it.
            await self.repository.set_ref(f"refs/supervisor/bases/{self.name}/{self.run}", commit)
        elif earlier:
            commit = await checkout.git.run("rev-parse", "HEAD")
        record = attrs.evolve(record, base=commit, conflict=conflict)
        return await self._finish(checkout, record, commit, kept)

    async def restore(self, old: WorktreeRecord, result: Result) -> WorktreeRecord:
        """Bring back a worktree that was removed, for a run that goes on."""
        record = attrs.evolve(old, is_whole=False, from_setup=(), from_check=(), needs_setup=False)
        checkout = await self._check_out(old, record, result.commit)
        return await self._finish(checkout, record, result.commit, result)

    async def _check_out(
        self, old: WorktreeRecord | None, record: WorktreeRecord, commit: str
    ) -> Checkout:
        await write_record(self.repository, record)
        if old:
            await remove_checkout(self.repository, old.path, old.git_dir)
        checkout = await create_checkout(self.repository, record.path, commit)
        await checkout.reset(commit)
        return checkout

    async def _finish(
        self, checkout: Checkout, record: WorktreeRecord, commit: str, kept: Result | None
    ) -> WorktreeRecord:
        """`commit` has the files that the worktree has now."""
        branch = await self._attach_branch(checkout, kept)
        await checkout.fill_submodules(self.say)
        commands = Commands(self.services, self.job, checkout)
        has_hook = await commands.run_checkout_hook(self.say)
        if self.setup:
            try:
                await commands.set_up(self.setup)
            except SetupError as error:
                if record.conflict is None:
                    raise
                # The conflict may be in a file that it reads, such as a list of dependencies.
                self.say(f"{error}; it runs again once the conflict is resolved")
                record = attrs.evolve(record, needs_setup=True)
        if has_hook or self.setup:
            changes = await checkout.git.changes(commit, await checkout.snapshot(commit))
            record = attrs.evolve(record, from_setup=tuple(changes))
        record = attrs.evolve(record, git_dir=checkout.git_dir, branch=branch, is_whole=True)
        await write_record(self.repository, record)
        return record

    async def _attach_branch(self, checkout: Checkout, kept: Result | None) -> str:
        """Put the worktree on the job's branch, or on another if git refuses that name.

        It does so if the user has a branch named `supervisor`, or has checked the job's one out.
        """
        head = await checkout.git.run("rev-parse", "HEAD")
        names = (
            f"supervisor/{self.name}",
            f"supervisor-{self.name}",
            f"supervisor-{self.name.replace('/', '.')}.{self.run}",
        )
        for branch in names:
            try:
                await self._move_branch(branch, head, kept)
            except GitError as error:
                refusal = error
            else:
                await checkout.git.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
                return branch
        raise InputError(f"cannot make a branch for it: {refusal}")

    async def _move_branch(self, branch: str, commit: str, kept: Result | None) -> None:
        repository = self.repository
        git = repository.git
        ref = f"refs/heads/{branch}"
        tip = await git.resolve(ref)
        if tip is None:
            await repository.set_ref(ref, commit, expected="")
            return
        holders = [commit, kept.commit] if kept and await git.resolve(kept.commit) else [commit]
        if await git.run("rev-list", "-1", tip, "--not", *holders):
            await repository.set_ref(f"refs/supervisor/results/{self.name}/branch-{tip[:8]}", tip)
        await repository.clear_ref_lock(ref)
        async with repository.lock("worktrees"):  # Git reads every worktree's entry for this.
            await git.run("branch", "--force", "--no-track", branch, commit)
