"""Write all that is in a worktree as a tree, as `git add --all` would. It changes nothing there."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import attrs
import trio

from .._os.git import GITLINK, Git, PathChange, joined
from . import borrowing, submodules
from .checkout import Checkout, on_disk

_LIST_FILES = ("ls-files", "-z", "-v", "--stage", "--others", "--exclude-standard")
# These are the tags with which that command begins an entry.
_UNTRACKED = "?"
_SKIPPED = "Ss"
_CANNOT_READ = re.compile(
    r"^(?:error: unable to (?:index file|add|stat) '(.+)'|warning: could not open directory '(.+)':"
    r"|error: invalid path '(.+)'|error: '(.+)' does not have a commit)",
    re.MULTILINE,
)


@attrs.frozen
class FileTree:
    tree: str
    unreadable: tuple[str, ...] = ()
    """The paths that the tree lacks, or has as they were before, since git could not read them."""


async def take(checkout: Checkout, base: str, not_work: Sequence[PathChange] = ()) -> FileTree:
    """Return the tree of everything that git does not ignore, and note the files in the view.

    `base` is the commit at which the work began. A change that is `not_work` is left out, unless
    the agent has staged it.
    """
    await checkout.connect(base)
    await checkout.exclude()
    index = checkout.view_dir / "next"
    git = checkout.view.with_env(GIT_INDEX_FILE=str(index), LC_ALL="C")
    entries = await _start_from_index(checkout, git)
    staged = {
        _path(entry): " ".join(entry.split()[1:3]) for entry in entries if entry[0] != _UNTRACKED
    }
    await _reveal_hidden_changes(checkout, git, entries)
    inner, unreadable = await _add_inner_repositories(checkout, git, entries, base)

    added = await git.attempt("add", "--all", "--ignore-errors", on_files=True)
    unreadable += ["".join(groups) for groups in _CANNOT_READ.findall(added.stderr)]
    if added.code != 1 or not unreadable:
        added.checked()
    await _flag(git, "--no-assume-unchanged", inner)
    whole = await git.run("write-tree")
    await on_disk(lambda: index.replace(checkout.view_dir / "index"))

    changes = await git.changes(base, whole)
    present = {change.path: change.new for change in changes}
    undone = [c for c in not_work if present.get(c.path) == c.new != staged.get(c.path, _absent(c))]
    undone += await _untouched(checkout, changes, staged)
    tree = await _without(checkout, whole, undone) if undone else whole
    return FileTree(tree, tuple(dict.fromkeys(unreadable)))


def _absent(change: PathChange) -> str:
    """Return the entry that git shows for a path that is not there."""
    return re.sub(r"\S", "0", change.new)


async def _start_from_index(checkout: Checkout, git: Git) -> list[str]:
    """Copy the agent's index, and list the files.

    It spares git from reading every file, and says which ignored files the agent has added, and
    which it has stopped tracking. If the agent has ruined it, our own will do.
    """
    copy = git.env["GIT_INDEX_FILE"]
    await trio.Path(f"{copy}.lock").unlink(missing_ok=True)
    with suppress(OSError):
        # The copy keeps the time of the original, by which git knows which entries to distrust.
        await trio.to_thread.run_sync(
            lambda: shutil.copy2(borrowing.git_dir_of(checkout.path) / "index", copy)
        )
        listed = await git.attempt(*_LIST_FILES)
        if not listed.code:
            return listed.stdout.split("\0")[:-1]
    await trio.Path(copy).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        await trio.to_thread.run_sync(shutil.copy2, checkout.view_dir / "index", copy)
    return await git.fields(*_LIST_FILES)


async def _reveal_hidden_changes(checkout: Checkout, git: Git, entries: list[str]) -> None:
    """Git overlooks a file that is flagged as unchanged, or as outside a sparse checkout."""
    await _flag(git, "--no-assume-unchanged", [_path(e) for e in entries if e[0].islower()])
    skipped = [_path(entry) for entry in entries if entry[0] in _SKIPPED]

    def not_left_out() -> list[str]:
        if not (borrowing.git_dir_of(checkout.path) / "info/sparse-checkout").exists():
            return [] if checkout.repository.is_sparse else skipped
        return [path for path in skipped if os.path.lexists(os.path.join(checkout.path, path))]

    if skipped:
        await _flag(git, "--no-skip-worktree", await on_disk(not_left_out))


async def _flag(git: Git, flag: str, paths: Sequence[str]) -> None:
    if paths:
        await git.run("update-index", flag, "-z", "--stdin", stdin=joined(paths))


async def _add_inner_repositories(
    checkout: Checkout, git: Git, entries: list[str], base: str
) -> tuple[list[str], list[str]]:
    """Return the paths of the submodules, and of what could not be read in them."""
    found = _repositories(entries)
    modules = await submodules.checked_out(checkout) if found else {}
    paths, unreadable, seen = [], [], set(found)
    while found:
        others = []
        for path in found:
            if path in modules and (head := await modules[path].head()):
                inner_base = await submodules.commit_at(git, base, path)
                commit, missed = await _commit_submodule(modules[path], inner_base, head)
                await git.set_entries([f"{GITLINK} {commit}\t{path}"])
                paths.append(path)
                unreadable += [f"{path}/{name}" for name in missed]
            elif await on_disk(partial(_is_linked_worktree, checkout, path)):
                # It is a second copy of all the files, which an agent has made to work in.
                await checkout.exclude([f"{path}/"])
                await git.run("update-index", "--force-remove", "--", path)
            elif await submodules.is_checked_out(os.path.join(checkout.path, path)):
                others.append(path)
        found = [path for path in await _open_up(git, others) if path not in seen]
        seen.update(found)
    # Without this flag, `git add` would run `git status` in each, and so obey its config.
    await _flag(git, "--assume-unchanged", paths)
    return paths, unreadable


def _is_linked_worktree(checkout: Checkout, path: str) -> bool:
    git_dir = borrowing.git_dir_of(os.path.join(checkout.path, path))
    return git_dir.parent == borrowing.git_dir_of(checkout.path).resolve() / "worktrees"


async def _commit_submodule(
    inner: Checkout, base: str | None, head: str
) -> tuple[str, tuple[str, ...]]:
    """Return a commit of all that a submodule holds, and what could not be read in it."""
    await inner.connect(head)
    git = inner.view
    files = await take(inner, base if base and await git.resolve(base) else head)
    if files.tree == await git.tree_of(head):
        return head, files.unreadable
    dated = await git.dated_as(head)
    return await dated.commit(files.tree, [head], "Keep a job's uncommitted work"), files.unreadable


async def _open_up(git: Git, folders: list[str]) -> list[str]:
    """Have git take the files of repositories that were made inside, as `cargo new` makes one.

    It would record only the id of their commit. But it treats a folder as an ordinary one once the
    index has a file in it, and `git add` then drops that entry, since no such file exists.
    Return the repositories that are inside those.
    """
    if not folders:
        return []
    empty = await git.run("hash-object", "-w", "--stdin")
    await git.set_entries(f"100644 {empty}\t{folder}/.supervisor-placeholder" for folder in folders)
    return _repositories(await git.fields(*_LIST_FILES, "--", *folders))


async def _untouched(
    checkout: Checkout, changes: Sequence[PathChange], staged: dict[str, str]
) -> list[PathChange]:
    """Return the files that git takes for changed, although they are as we checked them out.

    That befalls a file which was committed before its attributes were, as with old line ends.
    """
    edited = [c for c in changes if c.old[:6] == c.new[:6] and c.old.startswith("100")]
    if not edited:
        return []
    folder = checkout.view_dir / "originals"
    git = await _scratch_index(checkout)
    await git.set_entries(f"{change.old}\t{change.path}" for change in edited)

    def is_same(change: PathChange) -> bool:
        with suppress(OSError):
            return filecmp.cmp(
                folder / change.path, f"{checkout.path}/{change.path}", shallow=False
            )
        return False

    await git.attempt("checkout-index", "--all", "--force", f"--prefix={folder}/", on_files=True)
    same = await on_disk(lambda: list(filter(is_same, edited)))
    await on_disk(lambda: borrowing.remove_path(folder))
    # To mend such files may be the task, and then the agent has staged them.
    has_new_attributes = any(change.path.endswith(".gitattributes") for change in changes)
    if has_new_attributes or len(same) == len(changes):
        return [change for change in same if staged.get(change.path) != change.new]
    return same


async def _without(checkout: Checkout, tree: str, changes: Iterable[PathChange]) -> str:
    git = await _scratch_index(checkout)
    await git.run("read-tree", tree)
    await git.set_entries(f"{change.old}\t{change.path}" for change in changes)
    return await git.run("write-tree")


async def _scratch_index(checkout: Checkout) -> Git:
    for name in ("scratch", "scratch.lock"):
        await trio.Path(checkout.view_dir, name).unlink(missing_ok=True)
    return checkout.view.with_env(GIT_INDEX_FILE=str(checkout.view_dir / "scratch"))


def _repositories(entries: list[str]) -> list[str]:
    """Git lists an untracked repository as a folder, and a tracked one with a mode of its own."""
    untracked = [e[2:-1] for e in entries if e[0] == _UNTRACKED and e.endswith("/")]
    tracked = [_path(e) for e in entries if e[0] != _UNTRACKED and e[2:].startswith(GITLINK)]
    return list(dict.fromkeys(untracked + tracked))


def _path(entry: str) -> str:
    return entry.partition("\t")[2]
