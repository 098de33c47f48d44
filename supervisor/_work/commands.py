"""Run the user's commands in a worktree: the post-checkout hook, `setup`, and checks."""

import os
from collections.abc import Callable, Sequence

import attrs
import trio

from .._core.errors import InputError
from .._core.text import one_line
from .._runtime.jobs.check import CheckResult, run_check
from .._runtime.jobs.spec import Job, launch_for, limits_for
from .._runtime.services import Services
from .checkout import Checkout, mark_of

Command = str | Sequence[str]


class SetupError(InputError):
    """`setup` failed. `output` is the end of what it printed."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


@attrs.frozen
class Commands:
    """Runs commands in one worktree as a job's check is run, with its environment and limit."""

    services: Services
    job: Job
    checkout: Checkout

    async def run(self, command: Command, name: str, *, cwd: str | None = None) -> CheckResult:
        """By default the command runs at the worktree's root. `name` is for messages."""
        env = {**self.job.env, "SUPERVISOR_CHECKOUT": self.checkout.repository.root}
        job = attrs.evolve(self.job, check=command, cwd=cwd or self.checkout.path, env=env)
        launch = attrs.evolve(launch_for(job), mark=mark_of(self.checkout.path))
        limits = limits_for(job, self.services.limits)
        timer = self.services.watcher.timer
        return await run_check(
            job, launch, timer, limits.check, name=name, memory_mb=limits.memory_mb
        )

    async def set_up(self, setup: Command) -> None:
        done = await self.run(setup, "setup command")
        if done.cause:
            raise SetupError(self.describe(done), done.output)

    async def run_checkout_hook(self, say: Callable[[str], object]) -> bool:
        """Run the post-checkout hook as `git worktree add` does. Return whether there is one."""
        # Our usual settings turn hooks off, so this asks the user's own.
        git = attrs.evolve(self.checkout.git, with_hooks=True)
        found = await git.run("rev-parse", "--git-path", "hooks/post-checkout", "HEAD")
        path, head = found.rsplit("\n", 1)
        hook = os.path.join(self.checkout.path, path)
        if not await trio.to_thread.run_sync(os.access, hook, os.X_OK):
            return False
        # Through a shell, since git also runs a hook that has no `#!` line.
        argv = ["/bin/sh", "-c", '"$0" "$@"', hook, "0" * len(head), head, "1"]
        done = await self.run(argv, "post-checkout hook")
        if done.cause:
            say(f"{self.describe(done)}; going on without it")
        return True

    def describe(self, failure: CheckResult) -> str:
        assert failure.cause is not None
        return one_line(self.services.store.secrets.mask(failure.cause.message), 600)
