"""Match changed files against the `protect` globs."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase


def protected(paths: Iterable[str], globs: Sequence[str]) -> list[str]:
    """Return those of `paths`, which start at the repository's root, that a glob covers."""
    patterns = [pattern for glob in globs for pattern in _patterns(glob)]
    # With the slash, one pattern covers a file, a submodule, and all that is in a folder.
    return [path for path in paths if any(fnmatchcase(f"{path}/", each) for each in patterns)]


def _patterns(glob: str) -> set[str]:
    """People write these as in `.gitignore`, so those spellings work too."""
    glob = glob.rstrip("/")
    if "/" not in glob:
        glob = f"**/{glob}"
    glob = glob.removeprefix("./").removeprefix("/")
    spellings = {glob, glob.replace("**/", ""), glob.removeprefix("**/")}
    folders = {f"{spelling}/*" for spelling in spellings}
    return folders | {spelling for spelling in spellings if spelling.endswith("/*")}
