"""Tell whether what a job did in an earlier run still counts."""

import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from .._os.environment import child_environment
from .._runtime.jobs.spec import Job
from .._store.basis import Basis
from .._store.log import digest

GIT_SECONDS = 10.0


class Surroundings:
    """Where a batch's jobs would run now: their real directories, and the repositories there.

    A repository is known by a commit that it holds. So new commits do not change it, and another
    repository in its place does.
    """

    def __init__(self, jobs: Iterable[Job], commits: Mapping[str, str], worktrees: bool) -> None:
        """`commits` has, by a job's id, a commit that its repository once held. This blocks."""
        self._worktrees = worktrees
        self._started_in = os.getcwd()
        self._directories: dict[str | None, str] = {}
        self._checkouts: dict[str | None, str | None] = {}
        self._heads: dict[str | None, str | None] = {}
        self._lost: set[str | None] = set()
        sought = defaultdict[str | None, dict[str | None, str | None]](dict)
        for job in jobs:
            if job.cwd not in self._directories:
                self._directories[job.cwd] = os.path.realpath(job.cwd or self._started_in)
                self._checkouts[job.cwd] = _checkout_of(self._directories[job.cwd])
            # An earlier job may have yet to make the directory, or a later one may have removed it.
            if self._checkouts[job.cwd] != "":
                sought[self._checkouts[job.cwd]][job.id] = commits.get(job.id or "")
        for checkout, by_job in sought.items():
            found = _find_commits(checkout, {"HEAD", *filter(None, by_job.values())})
            if found is not None:
                self._heads[checkout] = found.get("HEAD")
                self._lost.update(id for id, old in by_job.items() if old and old not in found)

    def terms(self, job: Job, after: Mapping[str, str]) -> Basis:
        return Basis(
            check=_check_digest(job),
            directory=self._directories[job.cwd],
            started_in=self._started_in,
            worktree=self._worktrees,
            commit=self._heads.get(self._checkouts[job.cwd]),
            after=after,
        )

    def slip(self, job: Job, old: Basis) -> str | None:
        """If the job's place has changed as a forgotten `cd` or flag would change it, say so."""
        is_elsewhere = old.started_in != self._started_in and os.path.isdir(old.started_in)
        if is_elsewhere and self._has_moved(job, old):
            directory = self._directories[job.cwd]
            where = f"{job.id} ran in {old.directory}, and would now run in {directory}"
            return f"{where}; run the batch from {old.started_in}"
        if old.worktree and not self._worktrees:
            return f"{job.id} ran in a worktree; turn worktrees on again"
        return None

    def what_changed(self, job: Job, old: Basis, *, is_over: bool) -> str | None:
        """Return why a job must start again, if it must."""
        if self._has_moved(job, old):
            return f"its directory is no longer {old.directory}"
        if self._worktrees != old.worktree:
            return "it ran in a worktree" if old.worktree else "it ran without a worktree"
        if job.id in self._lost and _works_here(job):
            return "its repository has changed, and lacks the commit that the job had"
        # A job that is not over has yet to be judged, and so it simply gets the new check.
        if is_over and old.check != _check_digest(job):
            return "its check has changed"
        return None

    def may_be_in(self, job: Job, directory: str | None) -> bool:
        """Whether a job that once ran in `directory`, if that is known, would run there today."""
        if directory is None:
            return True
        if self._worktrees:
            return directory.startswith(f"{self._checkouts[job.cwd]}.worktrees{os.sep}")
        return os.path.realpath(directory) == self._directories[job.cwd]

    def _has_moved(self, job: Job, old: Basis) -> bool:
        directory = self._directories[job.cwd]
        is_same = old.directory == directory or os.path.realpath(old.directory) == directory
        return not is_same and _works_here(job)


def _works_here(job: Job) -> bool:
    """A remote agent never sees the job's directory, although a check does."""
    return job.agent.kind != "remote" or bool(job.check)


def _check_digest(job: Job) -> str:
    return digest(json.dumps(job.check)) if job.check else ""


def _checkout_of(directory: str) -> str | None:
    """Return the checkout that holds a directory, None if none does, or "" if it is missing."""
    if not os.path.isdir(directory):
        return ""
    folders = (Path(directory), *Path(directory).parents)
    return next((str(folder) for folder in folders if os.path.exists(folder / ".git")), None)


def _find_commits(checkout: str | None, names: set[str]) -> dict[str, str] | None:
    """Return the id for each of `names` that the repository has, or None if git cannot say."""
    if checkout is None:
        return {}
    ordered = list(names)
    try:
        answer = subprocess.run(
            ["git", "cat-file", "--batch-check=%(objectname)"],
            input="".join(f"{name}\n" for name in ordered),
            cwd=checkout,
            env=child_environment({}, drop=("GIT_DIR", "GIT_WORK_TREE")),
            capture_output=True,
            text=True,
            timeout=GIT_SECONDS,
            check=True,
        )
        lines = zip(ordered, answer.stdout.splitlines(), strict=True)
        return {name: line for name, line in lines if not line.endswith(" missing")}
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
