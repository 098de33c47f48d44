"""Fill a worktree, and run the user's commands in it: the post-checkout hook, setup and checks."""

import os
from collections.abc import Callable

import attrs
import trio

from ..._core.text import one_line
from ..._work import submodules
from ..._work.checkout import Checkout
from ...agents._interface import WorktreePaths
from ..services import Services
from .check import CheckResult, SetupError, run_check
from .spec import Command, Job, launch_for


@attrs.frozen
class Commands:
    """Runs commands in one worktree as a job's check is run, with its environment and limit."""

    services: Services
    job: Job
    checkout: Checkout

    @property
    def paths(self) -> WorktreePaths:
        repository = self.checkout.repository
        return WorktreePaths(self.checkout.path, repository.root, repository.common_dir)

    async def run(self, command: Command, name: str, *, cwd: str | None = None) -> CheckResult:
        """By default the command runs at the worktree's root. `name` is for messages."""
        launch = launch_for(self.job, self.paths)
        launch = attrs.evolve(launch, cwd=cwd or self.checkout.path, mark=self.checkout.mark)
        return await run_check(self.services, self.job, command, launch, name)

    async def check_out(
        self, origin: str, commit: str, branch: str | None, say: Callable[[str], object]
    ) -> bool:
        """Make the worktree as `git worktree add` would. Return whether a hook has run in it.

        A sparse one also gets the files in which `commit` differs from the user's `origin`.
        """
        checkout = self.checkout
        repository = checkout.repository
        shown = await repository.git.changed_paths(origin, commit) if repository.is_sparse else []
        await checkout.create(commit, branch, shown)
        await submodules.fill(checkout, commit, say)

        settings = repository.own_settings, repository.settings.items()
        is_declared = any(
            key.startswith("hook.") and value == "post-checkout"
            for some in settings
            for key, value in some
        )
        folder = os.path.expanduser(repository.settings.get("core.hookspath", ".git/hooks"))  # noqa: ASYNC240
        if not (is_declared or await trio.Path(checkout.path, folder, "post-checkout").is_file()):
            return False
        hook = ["git", "hook", "run", "--ignore-missing", "post-checkout", "--"]
        done = await self.run([*hook, "0" * len(commit), commit, "1"], "post-checkout hook")
        if done.cause:
            say(f"{self.describe(done)}; going on without it")
        return True

    async def set_up(self, setup: Command) -> None:
        done = await self.run(setup, "setup command")
        if done.cause:
            raise SetupError(self.describe(done), done.output)

    def describe(self, failure: CheckResult) -> str:
        assert failure.cause is not None
        return one_line(self.services.store.secrets.mask(failure.cause.message), 600)
