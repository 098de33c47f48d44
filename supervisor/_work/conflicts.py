"""Bring earlier results into a worktree, and hand what conflicts to the agent."""

from collections.abc import Callable, Mapping, Sequence

import attrs
import trio

from .._core.checkpoint import quote_output
from .checkout import Checkout

_MARKER = "^(<{7,}|>{7,}) "
_MOST_NAMED = 50


@attrs.frozen
class Conflict:
    """A merge that was left in a worktree for its agent to finish."""

    ours: str
    """The commit that the others are being merged into."""
    commits: tuple[str, ...]
    jobs: tuple[str, ...]
    """The ids of the jobs whose results those are."""
    files: tuple[str, ...]
    marked: str
    """A commit of the files as the agent got them, with git's conflict markers."""

    @property
    def task(self) -> str:
        """What to put before the agent's prompt."""
        return (
            "Your first task is to resolve a merge conflict. The work of the earlier jobs "
            f"{quote_names(self.jobs)} is being merged into your directory, and git found "
            f"conflicts in these files, named from the repository's root: "
            f"{quote_names(self.files)}. Edit each so that it keeps the intent of both sides and "
            "has no conflict markers, and `git add` it if you can. Do not abort the merge. You "
            "need not commit. Then do this:"
        )


async def merge_results(
    checkout: Checkout, results: Mapping[str, str], say: Callable[[str], object]
) -> Conflict | None:
    """Merge commits, which are given by their jobs' ids. Those that conflict stay uncommitted."""
    git = checkout.git
    conflicting = {}
    for id, commit in results.items():
        if await checkout.merge(commit, merge_message(id)):
            conflicting[id] = commit
            await checkout.reset("HEAD")
    if not conflicting:
        return None

    # Git merges nothing more while there is a conflict, so each is committed with its markers.
    ours = marked = await git.run("rev-parse", "HEAD")
    files: list[str] = []
    for id, commit in conflicting.items():
        await checkout.reset(marked)
        files += await checkout.merge(commit, merge_message(id))
        await checkout.fill_submodules(say)
        tree = await checkout.snapshot(marked)
        marked = await git.commit(tree, [marked, commit], merge_message(id))
    if not files:
        return None  # A result that came later has settled it.

    # Those commits are taken back, so that no branch ever has the markers in its history.
    commits = tuple(conflicting.values())
    await git.run("update-ref", "HEAD", ours)
    await trio.Path(checkout.git_dir, "MERGE_HEAD").write_text("\n".join(commits) + "\n")
    return Conflict(ours, commits, tuple(conflicting), tuple(dict.fromkeys(files)), marked)


async def what_is_unresolved(checkout: Checkout, conflict: Conflict, tree: str) -> str | None:
    """Say what is left to do about a conflict, given the worktree's present `tree`."""
    git = checkout.git
    merging = await checkout.merging()
    for id, commit in zip(conflict.jobs, conflict.commits, strict=True):
        if commit not in merging and not await git.contains("HEAD", commit):
            return (
                f"the merge of the job {quote_names([id])} was abandoned; "
                f"run `git merge --ff {commit}` and resolve its conflicts"
            )

    markers = await _markers(checkout, tree, conflict.files)
    for side in (conflict.ours, *conflict.commits):
        markers -= await _markers(checkout, side, conflict.files)  # A page about git may have some.
    if markers:
        files = sorted({path for path, _ in markers})
        return f"these files still have conflict markers: {quote_names(files)}"

    # A conflict over a binary or a deleted file has no markers.
    edited = await git.changed_paths(conflict.marked, tree)
    if untouched := [path for path in await checkout.unmerged() if path not in edited]:
        return (
            f"these files are still in conflict: {quote_names(untouched)}; "
            "settle each with `git add` or `git rm`"
        )
    return None


def merge_message(id: str) -> str:
    return f"Merge the result of {id}"


def quote_names(names: Sequence[str]) -> str:
    """List names as data, since a file's name can hold anything."""
    listed = ", ".join(quote_output(printable(name), 300) for name in names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        return f"{listed} and {len(names) - _MOST_NAMED:,} more"
    return listed


def printable(path: str) -> str:
    """Replace the bytes of a name that are not UTF-8."""
    return path.encode(errors="replace").decode()


async def _markers(checkout: Checkout, tree: str, files: Sequence[str]) -> set[tuple[str, str]]:
    options = ("-I", "-z", "-E", "--no-color", "--no-line-number", "--no-column", "--no-textconv")
    reply = await checkout.git.attempt("grep", *options, _MARKER, tree, "--", *files)
    if reply.code == 1:
        return set()
    lines = (line.removeprefix(f"{tree}:").partition("\0") for line in reply.checked().split("\n"))
    return {(path, text) for path, _, text in lines}
