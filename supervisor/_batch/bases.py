"""The one commit from which all the worktrees of a batch's run start, in each repository."""

import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import attrs
import trio

from .._core.errors import InputError
from .._core.names import slug
from .._runtime.jobs.spec import Job
from .._work.repository import Repository, find_repository
from .recall import Memory, Recalled

RELEASE_SECONDS = 2.0


class Bases:
    """The user may switch branches while a batch runs, so it looks at their checkout only once."""

    def __init__(self, batch: str) -> None:
        self._batch = slug(batch, os.path.basename(batch))
        self._repositories: dict[str | None, Repository] = {}
        self._commits: dict[tuple[str, str | None], str] = {}
        self._memories: dict[tuple[str, str | None], Memory] = {}

    async def choose(
        self, jobs: Iterable[Job], say: Callable[[str], object], *, is_required: bool
    ) -> None:
        """Jobs that run on other machines may have no repository here, so none `is_required`."""
        for job in jobs:
            try:
                await self._choose_for(job, say)
            except InputError:
                # An earlier job may make its repository.
                if is_required and (not job.after or job.cwd in self._repositories):
                    raise

    async def _choose_for(self, job: Job, say: Callable[[str], object]) -> None:
        if job.worktree is None:
            return
        if job.cwd not in self._repositories:
            self._repositories[job.cwd] = await find_repository(job.cwd or os.getcwd())
        repository = self._repositories[job.cwd]
        base = job.worktree.base
        if (repository.root, base) not in self._commits:
            self._commits[repository.root, base] = await repository.commit_named(base)
            if base is None and (warning := await _uncommitted_changes(repository)):
                say(warning)

    async def recall(
        self, job: Job, say: Callable[[str], object], *, is_rerun: bool
    ) -> Recalled | None:
        """Return what has become of the job's task, if its repository knows."""
        repository = self._repositories.get(job.cwd)
        # One of several tries at a task is there to be measured.
        if job.worktree is None or repository is None or job.trial_of:
            return None
        key = repository.root, job.worktree.base
        if key not in self._commits:
            return None
        if key not in self._memories:
            self._memories[key] = await Memory.read(repository, self._commits[key])
        return await self._memories[key].recall(job, say, is_rerun=is_rerun)

    def pinned(self, job: Job) -> Job:
        repository = self._repositories.get(job.cwd)
        if job.worktree is None or repository is None:
            return job
        commit = self._commits.get((repository.root, job.worktree.base), job.worktree.base)
        return attrs.evolve(job, worktree=attrs.evolve(job.worktree, base=commit))

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Keep each by a ref, since the user may amend it and collect their garbage meanwhile."""
        by_root = {repository.root: repository for repository in self._repositories.values()}
        refs = [
            (by_root[root], f"refs/supervisor/starts/{self._batch}/{number}", commit)
            for number, ((root, _), commit) in enumerate(self._commits.items())
        ]
        try:
            for repository, ref, commit in refs:
                await repository.set_ref(ref, commit)
            yield
        finally:
            with trio.move_on_after(RELEASE_SECONDS, shield=True), suppress(InputError):
                for repository, ref, _ in refs:
                    await repository.git.run("update-ref", "-d", ref)


async def _uncommitted_changes(repository: Repository) -> str | None:
    """Return a warning if the checkout has changes that its worktrees will lack."""
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    if not (await repository.git.attempt(*status, on_files=True)).stdout:
        return None
    return f"worktrees start from HEAD, without the uncommitted changes in {repository.root}"
