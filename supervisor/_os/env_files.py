"""The secrets in a checkout's `.env` files, which `setup` often copies and a check may print."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .project import checkout_of

_NAMES = (".env", ".env.*", "*.env", ".envrc")
_LEVELS = ("", "*/", "*/*/")  # The parts of a monorepo, such as apps/web, have their own.


def variables_in(cwd: str, *, is_thorough: bool) -> list[Mapping[str, str]]:
    """Return the variables of each such file that git does not track. This blocks.

    Unless it `is_thorough`, it looks only in `cwd` and at the top of its checkout.
    """
    top = checkout_of(cwd)
    if top is None:
        return []
    folders = {(Path(top), level) for level in (_LEVELS if is_thorough else _LEVELS[:1])}
    folders.add((Path(os.path.realpath(cwd)), ""))
    files = {
        os.path.relpath(file, top)
        for folder, level in folders
        for file in folder.glob(f"{level}*.env*")
        if any(map(file.match, _NAMES)) and os.path.isfile(file)
    }
    return list(_read(top, files)) if files else []


def _read(top: str, files: set[str]) -> Iterator[Mapping[str, str]]:
    # Most checkouts have no such file, and need not wait for these imports.
    from dotenv.parser import parse_stream

    from .git import Git, GitError

    with suppress(GitError):
        listed = Git(top).stream("ls-files", "-z", "--", *files)
        files -= set("".join(listed).split("\0"))
    for name in files:
        with suppress(OSError), open(Path(top, name), encoding="utf-8-sig", errors="replace") as f:
            yield {line.key: line.value for line in parse_stream(f) if line.key and line.value}
