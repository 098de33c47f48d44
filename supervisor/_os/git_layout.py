"""Which of a repository's files a commit writes, and which make git run programs.

It follows gitrepository-layout(5), and reads the files itself. Everything here blocks.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import attrs

# A worktree shares these with the main checkout, and a commit or a fetch writes to them.
_SHARED = ("objects", "refs", "logs", "reftable", "lfs", "rr-cache")
# These say what git runs, or where it finds the files that say so.
_SETTINGS = ("hooks", "config", "config.worktree", "commondir", "gitdir")
# We keep the results of other jobs here.
_OURS = ("supervisor", "refs/supervisor")
# A shallow fetch would keep its objects and lose the file that explains them, and `git gc` would
# not see that another is running. Neither starts if its lock is there already.
HELD_LOCKS = ("shallow.lock", "gc.pid.lock")
_SUBMODULE_PATH = re.compile(r'^\s*path\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)
_NO_PACKED_REFS = "# pack-refs with: peeled fully-peeled sorted \n"


@attrs.frozen
class GitPaths:
    writable: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    """These may lie inside the writable ones, or inside the directory that was asked about."""
    shared: Path | None = None
    """A worktree's common folder. Git locks `packed-refs` there to delete any ref, even one of the
    worktree's own such as CHERRY_PICK_HEAD, so new files must be possible in it."""


def paths_for_commits(directory: str) -> GitPaths:
    """Return what it takes to commit in `directory`. Folders that git makes on demand are made."""
    start = Path(directory).resolve()
    top = next((folder for folder in (start, *start.parents) if _is_checkout(folder)), None)
    if top is None:
        return GitPaths()
    entry = top / ".git"
    own = entry if entry.is_dir() else _follow(entry)
    writable = [own]
    read_only = [*_settings(own), own / "worktrees", *(own / name for name in _OURS)]
    read_only += _settings_of_submodules(top)
    if entry.is_file():
        read_only.append(entry)
    if not (own / "commondir").is_file():
        return GitPaths(tuple(writable), tuple(read_only))

    common = _follow(own / "commondir")
    # If git made these in a sandbox, they would be lost with it, and a large file's content too.
    for name in ("logs", "lfs"):
        (common / name).mkdir(exist_ok=True)
    if not _has_reftable(common):
        (common / "refs" / "supervisor").mkdir(exist_ok=True)
        # If git could make this file in a sandbox, it would move refs into it, and they would be
        # lost with the sandbox.
        with suppress(FileExistsError), open(common / "packed-refs", "x") as file:
            file.write(_NO_PACKED_REFS)
    writable += [common / name for name in _SHARED]
    read_only += [common / name for name in (*_OURS, *_SETTINGS)]
    # The user's own branches stay as they are, if the job's branch is in a folder below them.
    branches = common / "refs" / "heads"
    folder = _folder_of_branch(own, common)
    if folder != branches:
        read_only.append(branches)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        writable.append(folder)
    return GitPaths(tuple(writable), tuple(read_only), common)


def _is_checkout(folder: Path) -> bool:
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").is_file()


def _follow(link: Path) -> Path:
    target = os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
    return (link.parent / target).resolve()


def _folder_of_branch(own: Path, common: Path) -> Path | None:
    """Return the folder that holds the branch which is checked out, if one is."""
    # A rebase that is under way has detached HEAD, and will move its branch at the end.
    for name in ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name"):
        if (own / name).is_file():
            ref = os.fsdecode((own / name).read_bytes()).removeprefix("ref:").strip()
            if ref.startswith("refs/heads/") and ".." not in ref and not _has_reftable(common):
                return (common / ref).parent
    return None


def _has_reftable(common: Path) -> bool:
    return (common / "reftable").is_dir()


def _settings_of_submodules(checkout: Path) -> Iterator[Path]:
    """A submodule's `.git` is its whole repository, or else a file that says where that is."""
    if not (checkout / ".gitmodules").is_file():
        return
    for path in _SUBMODULE_PATH.findall(os.fsdecode((checkout / ".gitmodules").read_bytes())):
        inner = (checkout / path).resolve()
        if checkout in inner.parents and _is_checkout(inner):
            entry = inner / ".git"
            yield from _settings(entry) if entry.is_dir() else [entry]
            yield from _settings_of_submodules(inner)


def _settings(git_dir: Path) -> Iterator[Path]:
    """Yield the hooks and config of a repository, and those of its submodules."""
    if (git_dir / "config").is_file():
        (git_dir / "hooks").mkdir(exist_ok=True)  # Only what exists can be made read-only.
    for name in _SETTINGS:
        yield git_dir / name
    for folder, inner, files in os.walk(git_dir / "modules"):
        if "HEAD" in files:
            inner.clear()
            yield from _settings(Path(folder))
