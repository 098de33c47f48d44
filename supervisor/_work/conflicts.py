"""Hand a conflict between earlier results to an agent, and tell whether it has been resolved."""

from collections.abc import Sequence

from .._core.checkpoint import quote_output
from .._os.git import Git
from .changes import Conflict
from .checkout import Checkout

_MARKER = "^(<{7,}|>{7,}) "
_MOST_NAMED = 50


def as_task(conflict: Conflict) -> str:
    """Return what to put before the agent's prompt."""
    return (
        "Your first task is to resolve a merge conflict. The work of the earlier jobs "
        f"{quote_names(conflict.jobs)} has been merged into your directory, and git found "
        f"conflicts in these files, named from the repository's root: "
        f"{quote_names(conflict.files)}. Edit each so that it keeps the intent of both sides and "
        "has no conflict markers, and `git add` it if you can. You need not commit. Then do this:"
    )


async def show_in_index(checkout: Checkout, conflict: Conflict) -> None:
    """With these entries, `git status` and `git checkout --ours` work as after any merge."""
    nothing = "0" * len(conflict.sides[0])
    removals = [f"0 {nothing}\t{path}" for path in conflict.files]
    await checkout.own_git.set_entries([*removals, *conflict.stages])


async def what_is_unresolved(
    checkout: Checkout, conflict: Conflict, base: str, commit: str
) -> str | None:
    """Say what is left to do about a conflict. `base` has it, and `commit` has the files now."""
    git = checkout.repository.git
    markers = await _markers(git, commit, conflict.files)
    for side in conflict.sides if markers else ():
        markers -= await _markers(git, side, conflict.files)  # A page about git may have some.
    if markers:
        files = sorted({path for path, _ in markers})
        return f"these files still have conflict markers: {quote_names(files)}"

    # A conflict over a binary or a deleted file has no markers.
    edited = await git.changed_paths(base, commit)
    agents_index = checkout.view.with_env(GIT_INDEX_FILE=f"{checkout.path}/.git/index")
    entries = (await agents_index.attempt("ls-files", "-z", "--unmerged")).stdout.split("\0")[:-1]
    unmerged = dict.fromkeys(entry.partition("\t")[2] for entry in entries)
    if untouched := [path for path in unmerged if path not in edited]:
        return (
            f"these files are still in conflict: {quote_names(untouched)}; "
            "settle each with `git add` or `git rm`"
        )
    return None


def quote_names(names: Sequence[str]) -> str:
    """List names as data, since a file's name can hold anything."""
    listed = ", ".join(quote_output(printable(name), 300) for name in names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        return f"{listed} and {len(names) - _MOST_NAMED:,} more"
    return listed


def printable(path: str) -> str:
    """Replace the bytes of a name that are not UTF-8."""
    return path.encode(errors="replace").decode()


async def _markers(git: Git, tree: str, files: Sequence[str]) -> set[tuple[str, str]]:
    options = ("-I", "-z", "-E", "--no-color", "--no-line-number", "--no-column", "--no-textconv")
    reply = await git.attempt("grep", *options, _MARKER, tree, "--", *files)
    if reply.code == 1:
        return set()
    lines = (line.removeprefix(f"{tree}:").partition("\0") for line in reply.checked().split("\n"))
    return {(path, text) for path, _, text in lines}
