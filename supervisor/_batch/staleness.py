"""Tell whether what a job did in an earlier run still counts."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .._core.names import digest
from .._core.task import task_digest
from .._os.git import Git
from .._os.project import checkout_of
from .._runtime.jobs.spec import CheckFunction, Command, Job
from .._store.basis import Basis
from .._work.changes import SEARCH_FOR_RESULTS, results_named_in

GIT_SECONDS = 10.0


class Surroundings:
    """Where a batch's jobs would run now: their real directories, and the repositories there.

    A repository is known by a commit that it holds. So new commits do not change it, and another
    repository in its place does.
    """

    def __init__(self, jobs: Iterable[Job], commits: Mapping[str, str]) -> None:
        """`commits` has, by a job's id, a commit that its repository once held. This blocks."""
        self._started_in = os.getcwd()
        self._directories: dict[str | None, str] = {}
        self._checkouts: dict[str | None, str | None] = {}
        self._heads: dict[str | None, str | None] = {}
        self._lost: set[str | None] = set()
        sought = defaultdict[str | None, dict[str | None, str | None]](dict)
        for job in jobs:
            if job.cwd not in self._directories:
                folder = self._directories[job.cwd] = os.path.realpath(job.cwd or self._started_in)
                self._checkouts[job.cwd] = checkout_of(folder) if os.path.isdir(folder) else ""
            # An earlier job may have yet to make the directory, or a later one may have removed it.
            if self._checkouts[job.cwd] != "":
                sought[self._checkouts[job.cwd]][job.id] = commits.get(job.id or "")
        for checkout, by_job in sought.items():
            if found := _look_for(checkout, set(filter(None, by_job.values()))):
                self._heads[checkout], lost = found
                self._lost.update(id for id, old in by_job.items() if old in lost)

    def basis(self, job: Job, after: Mapping[str, str]) -> Basis:
        return Basis(
            check=check_digest(job.check),
            directory=self._directories[job.cwd],
            started_in=self._started_in,
            worktree=bool(job.worktree),
            commit=self._heads.get(self._checkouts[job.cwd]),
            after=after,
            has_details=True,
        )

    def slip(self, job: Job, old: Basis) -> str | None:
        """If the job's place has changed as a forgotten `cd` or flag would change it, say so."""
        is_elsewhere = old.started_in != self._started_in and os.path.isdir(old.started_in or "")
        if is_elsewhere and self._has_moved(job, old):
            directory = self._directories[job.cwd]
            where = f"{job.id} ran in {old.directory}, and would now run in {directory}"
            return f"{where}; run the batch from {old.started_in}"
        if old.worktree and not job.worktree:
            return f"{job.id} ran in a worktree; turn worktrees on again"
        return None

    def what_changed(self, job: Job, old: Basis, *, is_over: bool) -> str | None:
        """Return why a job must start again, if it must."""
        if self._has_moved(job, old):
            return f"its directory is no longer {old.directory}"
        if old.worktree not in (None, bool(job.worktree)):
            return "it ran in a worktree" if old.worktree else "it ran without a worktree"
        if job.id in self._lost and _works_here(job):
            return "its repository has changed, and lacks the commit that the job had"
        # A job that is not over has yet to be judged, and so it simply gets the new check.
        if is_over and old.check not in (None, check_digest(job.check)):
            return "its check has changed"
        return None

    def _has_moved(self, job: Job, old: Basis) -> bool:
        if old.directory is None:
            return False
        # The checkout has been renamed, and still has the job's work.
        if old.worktree and job.id not in self._lost and not os.path.isdir(old.directory):
            inside = os.path.relpath(self._directories[job.cwd], self._checkouts[job.cwd] or os.sep)
            if inside == os.curdir or old.directory.endswith(os.sep + inside):
                return False
        directory = self._directories[job.cwd]
        is_same = old.directory == directory or os.path.realpath(old.directory) == directory
        return not is_same and _works_here(job)


def _works_here(job: Job) -> bool:
    """A remote agent never sees the job's directory, although a check does."""
    return job.agent.kind != "remote" or bool(job.check)


def check_digest(check: Command | CheckFunction | None) -> str:
    if callable(check):  # Whether a function has changed cannot be told, so it counts as the same.
        return digest("a function")
    return digest(json.dumps(check)) if check else ""


def is_done(job: Job) -> bool:
    """Whether its file marks it as done. Whatever has changed, it then never runs again."""
    return bool(job.source and job.source.is_done)


def may_ignore(job: Job, other: Job) -> bool:
    """Whether a finished job still counts, although it now comes after `other` too.

    To insert a step in a plan is not to ask for all the later steps again.
    """
    return is_done(other) or bool(job.source and job.source.is_order_inferred)


def digests_of(job: Job) -> list[str] | None:
    """Return what a merge holds the job's result to."""
    return None if is_done(job) else [task_digest(job.prompt), check_digest(job.check)]


def _look_for(checkout: str | None, commits: set[str]) -> tuple[str | None, set[str]] | None:
    """Return HEAD, and those of `commits` that are surely lost. None if git cannot say."""
    if checkout is None:
        return None, commits
    git = Git(checkout)
    names = ["HEAD", *commits]
    asked = "".join(f"{name}\n" for name in names)
    try:
        lines = list(
            git.stream("cat-file", "--batch-check=%(objectname)", stdin=asked, seconds=GIT_SECONDS)
        )
        lost = {
            name for name, line in zip(names, lines, strict=True) if line.endswith(" missing\n")
        }
        head = None if "HEAD" in lost else lines[0].strip()
        lost.discard("HEAD")
        # A fresh shallow clone lacks every older commit, and is still the same repository.
        if lost and list(git.stream("rev-parse", "--is-shallow-repository")) == ["true\n"]:
            return head, set()
        # A result that was merged may since have been deleted.
        if lost:
            merges = "".join(git.stream("log", "--all", *SEARCH_FOR_RESULTS, seconds=GIT_SECONDS))
            lost -= results_named_in(merges)
    except ValueError:
        return None
    return head, lost
