"""The branch that results are merged into, and the trial of one result on it."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import attrs
import trio

from .._core.errors import InputError
from .._os.git import GitError
from .._runtime.jobs.spec import Job
from .._runtime.services import Services
from .checkout import Checkout, create_checkout, remove_checkout, remove_empty_parents
from .commands import Command, Commands, SetupError
from .conflicts import quote_names
from .repository import InUseError, Repository, slug
from .worktree import matching_folder

TIDY_SECONDS = 3.0  # after a stop; the next run removes whatever is left


@attrs.frozen
class Refusal:
    """Why a result cannot go on the branch."""

    reason: str
    output: str = ""
    """The end of what the command that failed had printed."""
    is_conflict: bool = False
    is_fixable: bool = False
    """Whether the fault is in the merged files, so that an agent could mend it."""


@attrs.frozen(kw_only=True)
class Checks:
    """What a merged tree must pass."""

    jobs: Sequence[Job]
    """The jobs whose work it gains. The first says how `setup` and `whole` are confined."""
    setup: Command | None
    whole: Command | None


class TargetBranch:
    """A branch of one repository, which moves only to a commit that has passed its checks.

    That move is a single update of a ref, and each trial has a new worktree. So a merge that was
    killed has nothing to recover from.
    """

    def __init__(
        self, services: Services, repository: Repository, name: str, say: Callable[[str], object]
    ) -> None:
        self.repository = repository
        self.name = name
        self.tip = ""
        self._services = services
        self._say = say
        self._ref = f"refs/heads/{name}"
        self._worktree = f"merge.queue/{slug(name)}"  # No batch's folder has a dot in its name.
        self._path = os.path.join(repository.worktrees_folder, self._worktree)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["TargetBranch"]:
        """Take the branch for this merge, and make it from HEAD if it does not exist."""
        repository = self.repository
        checked = await repository.git.attempt("check-ref-format", "--branch", self.name)
        if checked.code or checked.checked() != self.name:
            raise InputError(f"git does not allow a branch to be named {self.name!r}")
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(repository.lock(self._worktree, wait=0))
            except InUseError:
                raise InputError(f"a merge into {self.name} is running already") from None
            await self._refuse_if_checked_out()
            self.tip = await repository.git.resolve(self._ref) or await self._create()
            try:
                yield self
                await remove_checkout(self.repository, self._path)
                await remove_empty_parents(self._path)
            finally:
                with trio.move_on_after(TIDY_SECONDS, shield=True), suppress(InputError):
                    await remove_checkout(self.repository, self._path)

    async def has(self, commit: str) -> bool:
        return await self.repository.git.contains(self.tip, commit)

    async def merge(
        self, commit: str, message: str, checks: Checks, *, fast_forward: bool = False
    ) -> Refusal | None:
        """Put `commit` on the branch if it merges and passes `checks`. If not, return why."""
        await remove_checkout(self.repository, self._path)
        checkout = await create_checkout(self.repository, self._path, self.tip)
        await checkout.reset(self.tip)
        try:
            if files := await checkout.merge(commit, message, fast_forward=fast_forward):
                reason = f"it conflicts with {self.name} in {quote_names(files)}"
                return Refusal(reason, is_conflict=True, is_fixable=True)
            # This is read now, so that nothing which a check writes or commits is merged.
            merged = await checkout.git.run("rev-parse", "HEAD")
            if refusal := await self._check(checkout, checks):
                return refusal
        except SetupError as error:
            return Refusal(f"once it is merged, {error}", error.output)
        except GitError as error:
            return Refusal(str(error))
        await self._refuse_if_checked_out()
        try:
            await self.repository.set_ref(self._ref, merged, expected=self.tip)
        except GitError as error:
            raise InputError(f"cannot move {self.name}, so merge again; {error}") from None
        self.tip = merged
        return None

    async def _check(self, checkout: Checkout, checks: Checks) -> Refusal | None:
        if not (checks.whole or any(job.check for job in checks.jobs)):
            return None
        first = Commands(self._services, checks.jobs[0], checkout)
        await checkout.fill_submodules(self._say)
        await first.run_checkout_hook(self._say)
        if checks.setup:
            await first.set_up(checks.setup)

        runs = []
        for job in checks.jobs:
            if job.check:
                commands = Commands(self._services, job, checkout)
                name = "check" if job is checks.jobs[0] else f"check of {job.id}"
                folder = await matching_folder(checkout, job.cwd or self.repository.root)
                runs.append((commands, job.check, name, folder))
        if checks.whole:
            runs.append((first, checks.whole, "check of the whole", checkout.path))
        for commands, command, name, folder in runs:
            done = await commands.run(command, name, cwd=folder)
            if done.cause:
                reason = f"once it is merged, {commands.describe(done)}"
                return Refusal(reason, done.output, is_fixable=done.cause.kind == "check")
        return None

    async def _create(self) -> str:
        head = await self.repository.head()
        try:
            await self.repository.set_ref(self._ref, head, expected="")
        except GitError as error:
            raise InputError(f"cannot make the branch {self.name}; {error}") from None
        self._say(f"the new branch {self.name} starts at HEAD of {self.repository.root}")
        return head

    async def _refuse_if_checked_out(self) -> None:
        """Moving such a branch would make the files of its checkout look changed."""
        columns = "--format=%(refname)%00%(symref)%00%(worktreepath)"
        async with self.repository.lock("worktrees"):  # Git reads every worktree's entry for this.
            listed = await self.repository.git.run("for-each-ref", columns, self._ref)
        if not listed.startswith(f"{self._ref}\0"):
            return
        _, alias, folder = listed.split("\0")
        if alias:
            raise InputError(f"{self.name} is only another name for {alias}")
        if folder:
            raise InputError(
                f"the branch {self.name} is checked out in {folder}, whose files a merge never "
                "touches; give another branch, or switch that checkout to another"
            )
