"""Apply results to a commit, three-way. This needs no checkout, and changes no ref.

A result is a change: a base and a tree. Its commit has that base as its only parent, so the history
behind a result is ours alone, back to the commit of the user's at which the work began.
"""

import re
from collections.abc import Collection, Mapping

import attrs

from .._core.errors import InputError
from .._core.result import Result
from .._os.git import Git

TASK_TRAILER = "Supervisor-Task"
RESULT_TRAILER = "Supervisor-Result"
SEARCH_FOR_RESULTS = ("--fixed-strings", f"--grep={RESULT_TRAILER}: ", "--format=%B")
# A squash keeps the lines of the messages that it joins, but they are no longer its trailers.
_NAMES_A_RESULT = re.compile(rf"^\s*{RESULT_TRAILER}: ([0-9a-f]{{40,64}})\s*$", re.MULTILINE)
_USAGE = 129


class TooOldError(InputError):
    """This git cannot merge without a checkout."""


@attrs.frozen
class Merged:
    tree: str
    """Where there are conflicts, its files have git's markers."""
    stages: tuple[str, ...] = ()
    """The entries that an index has for the conflicts."""

    @property
    def conflicts(self) -> list[str]:
        return list(dict.fromkeys(entry.partition("\t")[2] for entry in self.stages))


@attrs.frozen
class Conflict:
    """What is left in a worktree for its agent to resolve."""

    jobs: tuple[str, ...]
    """The ids of the jobs whose results conflict with what came before them."""
    files: tuple[str, ...]
    sides: tuple[str, ...]
    """The commits that were merged, none of which has our markers."""
    stages: tuple[str, ...] = ()


async def apply(git: Git, onto: str, base: str, commit: str) -> Merged:
    """Apply the change from `base` to `commit`, as `git cherry-pick` would."""
    if await git.tree_of(onto) == await git.tree_of(base):
        return Merged(await git.tree_of(commit))
    # Only git 2.40 can be told the base of a merge, so both sides are made to descend from it.
    sides = [await git.commit(f"{each}^{{tree}}", [base], "A side") for each in (onto, commit)]
    return await merge(git, *sides)


async def merge(git: Git, ours: str, theirs: str) -> Merged:
    reply = await git.attempt("merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs)
    if reply.code == _USAGE:
        raise TooOldError("to merge results, git must be version 2.38 or later")
    if reply.code != 1 or not reply.stdout:
        reply.checked()
    tree, *stages = filter(None, reply.stdout.split("\0"))
    return Merged(tree, tuple(stages))


async def results_in(git: Git, *revisions: str) -> set[str]:
    """Return the commits of the results that a merge of ours has put in this history."""
    return results_named_in(await git.run("log", *SEARCH_FOR_RESULTS, *revisions, "--"))


def results_named_in(messages: str) -> set[str]:
    return set(_NAMES_A_RESULT.findall(messages))


async def latest_merged(git: Git, result: Result, merged: Collection[str]) -> str | None:
    """Return the latest commit behind a result that is among the `merged` ones, if any is."""
    if not merged:
        return None
    behind = await git.run("rev-list", "--topo-order", result.commit, f"^{result.origin}")
    return next((commit for commit in behind.split() if commit in merged), None)


async def combine(
    git: Git, start: str, results: Mapping[str, Result]
) -> tuple[str, Conflict | None]:
    """Return a commit that has `start` and the work of each result, and what conflicts in it."""
    current = start
    sides = [start]
    jobs: list[str] = []
    stages: list[str] = []
    for id, result in results.items():
        theirs = result.commit
        if not await git.contains(theirs, result.base):  # A person may have rewritten its branch.
            theirs = await git.commit(f"{theirs}^{{tree}}", [result.base], f"The result of {id}")
        if await git.contains(current, theirs):
            continue
        parents = [current]
        merged = await results_in(git, start, f"^{result.origin}")
        if taken := await latest_merged(git, result, merged):
            outcome = await apply(git, current, taken, theirs)
        elif not await git.contains(current, result.origin):
            # The user has rewritten their history since, and what they took out must stay out.
            outcome = await apply(git, current, result.origin, theirs)
        elif await git.contains(theirs, current):
            current = theirs
            sides.append(theirs)
            continue
        else:
            outcome = await merge(git, current, theirs)
            parents.append(theirs)
        sides.append(theirs)
        if outcome.stages:
            jobs.append(id)
            stages = [e for e in stages if e.partition("\t")[2] not in outcome.conflicts]
            stages += outcome.stages
        if outcome.stages or len(parents) > 1 or outcome.tree != await git.tree_of(current):
            current = await git.commit(outcome.tree, parents, f"Take in the work of {id}")
    if not jobs:
        return current, None
    files = Merged(current, tuple(stages)).conflicts
    return current, Conflict(tuple(jobs), tuple(files), tuple(sides), tuple(stages))
