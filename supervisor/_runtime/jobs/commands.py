"""Fill a worktree, and run the user's commands in it: hooks, setup, checks and teardown."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress

import attrs
import trio

from ..._core.errors import InputError
from ..._core.text import one_line
from ..._work import editable, results, submodules
from ..._work.checkout import Checkout, on_disk
from ..._work.repository import InUseError
from ...agents._interface import WorktreePaths
from ..services import Services
from .check import CheckResult, SetupError, run_check
from .spec import Command, Job, Worktree, as_script, check_command, launch_for

Waiting = Callable[[str], AbstractContextManager[object]]

TURN_POLL = 0.05
TEARDOWN_WHEN_STOPPING = 30.0


@attrs.frozen
class Commands:
    """Runs commands in one worktree as a job's check is run, with its environment and limit."""

    services: Services
    job: Job
    checkout: Checkout
    variables: Mapping[str, str] = attrs.Factory(dict)
    """Ours, which say whose worktree it is."""
    waiting: Waiting = nullcontext
    """It is entered, with the reason, while a check waits for its turn."""
    on_output: Callable[[], object] = attrs.field(default=lambda: None)

    @property
    def paths(self) -> WorktreePaths:
        repository = self.checkout.repository
        return WorktreePaths(self.checkout.path, repository.root, repository.common_dir)

    @property
    def _wanted(self) -> Worktree:
        return self.job.worktree or Worktree()

    async def job_here(self, *commands: Command) -> Job:
        """Return the job with the variables that its programs need in this worktree."""
        job = self.job
        scripts = [as_script(c) for c in (*commands, check_command(job), self._wanted.check) if c]
        env = {**os.environ, **job.env}
        found = await on_disk(lambda: editable.python_path(self.checkout, env, scripts))
        return attrs.evolve(job, env={**self.variables, **job.env, **found})

    async def run(self, command: Command, name: str, *, cwd: str | None = None) -> CheckResult:
        """By default the command runs at the worktree's root. `name` is for messages."""
        job = await self.job_here(command)
        launch = launch_for(job, self.paths)
        launch = attrs.evolve(launch, cwd=cwd or self.checkout.path, mark=self.checkout.mark)
        return await run_check(self.services, job, command, launch, name, self.on_output)

    async def check(
        self,
        command: Command,
        name: str,
        folder: str,
        *,
        is_no_flake: Callable[[CheckResult], bool] = lambda failure: False,
    ) -> tuple[CheckResult, bool]:
        """Run a check in its turn, and once more if it fails. Say whether it ran twice."""
        await self.checkout.note_folders()
        async with self._turn():
            done = await self.run(command, name, cwd=await self.checkout.folder_for(folder))
            has_failed = done.cause is not None and done.cause.kind == "check"
            if not has_failed or done.is_timed_out or is_no_flake(done):
                return done, False
            await results.undo(self.checkout)  # It may have mended what it found fault with.
            return await self.run(command, name, cwd=await self.checkout.folder_for(folder)), True

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Checks may share a database or a port, also with those of another supervisor."""
        repository = self.checkout.repository
        queue = self.services.baselines.queues[repository.common_dir]
        lock = None
        with self.waiting("its check waits for its turn"):
            async with queue:
                while lock is None:
                    for number in range(self._wanted.checks or 1):
                        with suppress(InUseError):
                            lock = lock or await repository.lock(f"check.{number}")
                    if lock is None:
                        await trio.sleep(TURN_POLL)
        with lock:
            yield

    async def has_hook(self, name: str) -> bool:
        """This is about the user's hooks, whatever an agent has done to its copies of them."""
        repository = self.checkout.repository
        settings = (*repository.own_settings, *repository.settings.items())
        if any(key.startswith("hook.") and value == name for key, value in settings):
            return True
        folder = repository.settings.get("core.hookspath", f"{repository.common_dir}/hooks")
        hook = os.path.join(os.path.expanduser(folder), name)  # noqa: ASYNC240
        roots = (self.checkout.path, repository.root)
        return any([await trio.Path(root, hook).is_file() for root in roots])

    async def check_out(
        self, origin: str, commit: str, branch: str | None, say: Callable[[str], object]
    ) -> bool:
        """Make the worktree as `git worktree add` would. Return whether it may have more files.

        A sparse one also gets the files in which `commit` differs from the user's `origin`.
        """
        checkout = self.checkout
        repository = checkout.repository
        shown = await repository.git.changed_paths(origin, commit) if repository.is_sparse else []
        await checkout.create(commit, branch, shown)
        await submodules.fill(checkout, commit, say)
        is_redirected = (await self.job_here()).env.get("PYTHONPATH", "").startswith(checkout.path)
        has_copies = is_redirected and await editable.copy_generated_modules(checkout)
        if not await self.has_hook("post-checkout"):
            return has_copies
        hook = ["git", "hook", "run", "--ignore-missing", "post-checkout", "--"]
        done = await self.run([*hook, "0" * len(commit), commit, "1"], "post-checkout hook")
        if done.cause:
            say(f"{self.describe(done)}; going on without it")
        return True

    async def set_up(self, setup: Command) -> None:
        done = await self.run(setup, "setup command")
        if done.cause:
            raise SetupError(self.describe(done), done.output)
        checkout = self.checkout
        await on_disk(
            lambda: editable.refuse_linked_workspaces(checkout.repository.root, checkout.path)
        )

    async def tear_down(self, say: Callable[[str], object], *, is_stopping: bool = False) -> None:
        """Run the job's `teardown`, even if we are cancelled. Its failure changes no outcome."""
        if (teardown := self._wanted.teardown) is None:
            return
        is_stopping = is_stopping or trio.current_effective_deadline() < trio.current_time()
        with trio.CancelScope(shield=True) as scope, suppress(InputError):
            if is_stopping:  # Otherwise it has the limit of a check.
                scope.relative_deadline = TEARDOWN_WHEN_STOPPING
            if await self.checkout.exists():
                done = await self.run(teardown, "teardown command")
                if done.cause:
                    say(self.describe(done))
        if scope.cancelled_caught:
            say(f"the teardown command did not finish in {TEARDOWN_WHEN_STOPPING:g} s")

    def describe(self, failure: CheckResult) -> str:
        assert failure.cause is not None
        return one_line(self.services.store.secrets.mask(failure.cause.message), 600)
