"""The entries in `.git/worktrees`, by which git knows its worktrees. Everything here blocks.

gitrepository-layout(5) describes them. An entry's `gitdir` file names the worktree's `.git` file,
and that file names the entry. Whoever changes an entry holds the repository's `worktrees` lock.
"""

import itertools
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from .repository import Repository


def write_entry(repository: Repository, path: str, commit: str) -> None:
    """Do what `git worktree add --no-checkout --detach` does in an ordinary repository.

    That command first reads every other entry, which takes 50 ms when there are 1,000. It can also
    be killed half-way, where this entry appears whole or not at all.
    """
    folder = Path(path)
    folder.mkdir(parents=True, exist_ok=True)
    folder = folder.resolve()
    entries = Path(repository.common_dir, "worktrees")
    entries.mkdir(exist_ok=True)
    # The names are those that git would try, so an entry that it once made for `path` is found.
    for number in itertools.count():
        entry = entries / f"{folder.name}{number or ''}"
        remove_entry(repository, str(entry), path)
        if not entry.exists():
            break

    draft = Path(repository.records_folder, "entry.new")
    draft.mkdir(exist_ok=True)
    (draft / "HEAD").write_text(f"{commit}\n")
    (draft / "commondir").write_text("../..\n")
    (draft / "gitdir").write_bytes(os.fsencode(f"{folder / '.git'}\n"))
    (folder / ".git").write_bytes(os.fsencode(f"gitdir: {entry}\n"))
    draft.rename(entry)


def find_entry(repository: Repository, path: str) -> str | None:
    """Return the entry of the worktree at `path`, if that is one of this repository's."""
    with suppress(OSError, ValueError):
        link = os.fsdecode(Path(path, ".git").read_bytes()).removeprefix("gitdir:").strip()
        entry = Path(path, link).resolve()
        is_ours = entry.parent == Path(repository.common_dir, "worktrees")
        if is_ours and _folder_of(entry) == Path(path).resolve():
            return str(entry)
    return None


def remove_entry(repository: Repository, entry: str, path: str) -> None:
    # Git reuses the names of entries, so this one may by now be another worktree's.
    if _folder_of(Path(entry)) != Path(path).resolve():
        return
    # It is moved away first, so that a kill cannot leave half of an entry among the others.
    discarded = os.path.join(repository.records_folder, "entry.old")
    remove_folder(discarded)
    os.rename(entry, discarded)
    remove_folder(discarded)


def remove_torn_entries(repository: Repository) -> None:
    """An entry with an empty `commondir` makes git refuse to list or add any worktree."""
    ours = Path(repository.worktrees_folder).resolve()
    for file in Path(repository.common_dir).glob("worktrees/*/commondir"):
        folder = _folder_of(file.parent)
        with suppress(OSError):
            if folder and folder.is_relative_to(ours) and not file.stat().st_size:
                remove_folder(str(file.parent))


def remove_folder(path: str) -> None:
    if not os.path.lexists(path):
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # Some tools, such as Go, make their folders read-only.
        os.chmod(path, stat.S_IRWXU)
        for folder, names, _ in os.walk(path):
            for name in names:
                if not os.path.islink(inner := os.path.join(folder, name)):
                    os.chmod(inner, stat.S_IRWXU)
        shutil.rmtree(path)


def _folder_of(entry: Path) -> Path | None:
    try:
        link = os.fsdecode((entry / "gitdir").read_bytes()).strip()
    except OSError:
        return None
    return (entry / link).parent.resolve()
