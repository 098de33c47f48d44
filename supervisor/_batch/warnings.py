"""What a user should hear about a repository before a batch begins in it."""

import graphlib
import itertools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

from .._os.project import checkout_of
from .._runtime.jobs.place import host_of
from .._runtime.jobs.spec import Job
from .._work.repository import Repository


def shared_checkouts(jobs: Sequence[Job]) -> list[str]:
    """Return a warning for each checkout in which two of `jobs` could run at once. This blocks."""
    local = {job.id or "": job for job in jobs if not (host_of(job.agent) or job.worktree)}
    checkouts = {cwd: checkout_of(cwd or os.getcwd()) for cwd in {j.cwd for j in local.values()}}
    if not any(checkouts.values()):
        return []
    after = {job.id or "": job.after for job in jobs}
    order = {id: n for n, id in enumerate(graphlib.TopologicalSorter(after).static_order())}
    sharing = defaultdict(list)
    for id in order:
        if id in local and (checkout := checkouts[local[id].cwd]):
            sharing[checkout].append(id)
    return [
        f"several jobs will run at once in {checkout}, and may undo each other's changes; "
        "give each a worktree with --worktrees, or use --jobs 1"
        for checkout, ids in sharing.items()
        if not all(_waits_for(*pair, after, order) for pair in itertools.pairwise(reversed(ids)))
    ]


async def uncommitted_changes(repository: Repository) -> str | None:
    """Return a warning if the checkout has changes that its worktrees will lack."""
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    if not (await repository.git.attempt(*status, on_files=True)).stdout:
        return None
    return f"worktrees start from HEAD, without the uncommitted changes in {repository.root}"


def _waits_for(
    later: str, earlier: str, after: Mapping[str, Sequence[str]], order: Mapping[str, int]
) -> bool:
    seen = set()
    unvisited = [later]
    while unvisited:
        for id in after.get(unvisited.pop(), ()):
            if id == earlier:
                return True
            if id not in seen and order[id] > order[earlier]:
                seen.add(id)
                unvisited.append(id)
    return False
