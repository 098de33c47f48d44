"""The files in a worktree that git ignores, and which of them may be the only copy of work."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from .checkout import Checkout, on_disk

_MADE_BY_TOOLS = re.compile(
    r"(^|/)(\..*|__pycache__|node_modules|venv|target|build|dist|out|coverage|htmlcov|tmp|.*\.egg-info)"
    r"(/|$)"
)
_MARKS_OF_TOOLS = ("CACHEDIR.TAG", "pyvenv.cfg", ".gitignore")


async def ignored_paths(checkout: Checkout) -> list[str]:
    """Return each file or folder that a rule names. A folder ends with a slash."""
    status = ("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames")
    options = ("--ignored=matching", "--untracked-files=normal", "--ignore-submodules=all")
    entries = (await checkout.view.run(*status, *options, on_files=True)).split("\0")
    return [entry[3:] for entry in entries if entry.startswith("!! ")]


async def like_source(checkout: Checkout, paths: Iterable[str]) -> list[str]:
    """Return those that hold a kind of file which the project tracks, and are no tool's output.

    The usual rules for one language can match another's source, as Python's `lib/` does.
    """
    paths = [path for path in paths if not _MADE_BY_TOOLS.search(path)]
    if not paths:
        return []
    tracked = await checkout.view.fields("ls-files", "-z")
    kinds = {os.path.splitext(path)[1] for path in tracked} - {""}
    return await on_disk(lambda: [p for p in paths if _holds(Path(checkout.path, p), kinds)])


def _holds(path: Path, kinds: Collection[str]) -> bool:
    if path.is_symlink() or not path.is_dir():
        return path.suffix in kinds
    if any(os.path.exists(path / name) for name in _MARKS_OF_TOOLS):
        return False
    return any(Path(name).suffix in kinds for _, _, names in os.walk(path) for name in names)
