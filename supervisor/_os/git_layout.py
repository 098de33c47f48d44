"""Which of a repository's files a commit writes, and which make git run programs.

It follows gitrepository-layout(5), and reads the files itself. Everything here blocks.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import attrs

# A worktree shares these with the main checkout, and a commit or a fetch writes to them.
_SHARED = ("objects", "refs", "logs", "reftable", "lfs", "rr-cache")
# These say what git runs, or where it finds the files that say so.
_SETTINGS = ("hooks", "config", "config.worktree", "commondir", "gitdir")
# We keep the results of other jobs here.
_OURS = ("supervisor", "refs/supervisor")


@attrs.frozen
class GitPaths:
    writable: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    """These may lie inside the writable ones, or inside the directory that was asked about."""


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
    if entry.is_file():
        read_only.append(entry)
    if (own / "commondir").is_file():
        common = _follow(own / "commondir")
        (common / "logs").mkdir(exist_ok=True)
        if not _has_reftable(common):
            (common / "refs" / "supervisor").mkdir(exist_ok=True)
        writable += [common / name for name in _SHARED]
        read_only += [common / name for name in _OURS]
        # The user's own branches stay as they are, if the job's branch is in a folder below them.
        branches = common / "refs" / "heads"
        folder = _folder_of_branch(own, common)
        if folder != branches:
            read_only.append(branches)
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
            writable.append(folder)
    return GitPaths(tuple(writable), tuple(read_only))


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
