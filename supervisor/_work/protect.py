"""Match changed files against the `protect` globs."""

from collections.abc import Container, Mapping, Sequence
from fnmatch import fnmatchcase

ONLY_EXISTING = "existing:"


def protected(changed: Mapping[str, bool], globs: Sequence[str], but: Container[str]) -> list[str]:
    """Return the paths that a glob covers. `changed` says of each whether it was there before.

    The agent was asked to edit the files in `but`, protected or not.
    """
    covering_new = [p for g in globs if not g.startswith(ONLY_EXISTING) for p in _patterns(g)]
    covering_old = [p for g in globs for p in _patterns(g.removeprefix(ONLY_EXISTING).lstrip())]
    return [
        path
        for path, existed in changed.items()
        # With the slash, one pattern covers a file, a submodule, and all that is in a folder.
        if any(fnmatchcase(f"{path}/", p) for p in (covering_old if existed else covering_new))
        and path not in but
    ]


def _patterns(glob: str) -> set[str]:
    """People write these as in `.gitignore`, so those spellings work too."""
    glob = glob.rstrip("/")
    if "/" not in glob:
        glob = f"**/{glob}"
    glob = glob.removeprefix("./").removeprefix("/")
    spellings = {glob, glob.replace("**/", ""), glob.removeprefix("**/")}
    folders = {f"{spelling}/*" for spelling in spellings}
    return folders | {spelling for spelling in spellings if spelling.endswith("/*")}
