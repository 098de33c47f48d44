"""Which project a directory belongs to. Calls in one project share what is learned from them."""

import os
from contextlib import suppress
from pathlib import Path


def checkout_of(directory: str) -> str | None:
    """Return the top of the checkout that holds `directory`, if one does.

    This blocks. It looks for itself, since starting git would slow the start of each job.
    """
    start = Path(os.path.realpath(directory))
    for folder in (start, *start.parents):
        # Git passes over a `.git` folder that has no HEAD.
        if os.path.isfile(folder / ".git/HEAD") or os.path.isfile(folder / ".git"):
            return str(folder)
    return None


def project_of(directory: str) -> str:
    """Return the main checkout of the repository that holds `directory`, or else `directory`."""
    with suppress(OSError, ValueError):  # A directory that we cannot read is a project of its own.
        if top := checkout_of(directory):
            entry = Path(top, ".git")
            return str(_main_checkout(Path(top), entry)) if entry.is_file() else top
    return directory


def _main_checkout(folder: Path, entry: Path) -> Path:
    """Follow a `.git` file, as gitrepository-layout(5) describes it."""
    own = folder / entry.read_text().removeprefix("gitdir:").strip()
    if not (own / "commondir").is_file():
        return folder  # This is a submodule, which is a repository of its own.
    common = (own / (own / "commondir").read_text().strip()).resolve()
    return common.parent if common.name == ".git" else common
