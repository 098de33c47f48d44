"""Notice a file tool that a job in a worktree aims at the user's own checkout.

A model gets that path from the task, from a traceback or from its memory. Reading there does no
harm, but an edit would change the user's files, and would be in no result.
"""

import os
import re
from collections.abc import Iterator

from .._core.calls import ToolCall
from ._interface import Launch

_WRITES = re.compile("edit|write|patch|replace|delete|move|create", re.IGNORECASE)
_PATH_KEYS = ("file_path", "filePath", "notebook_path", "absolute_path", "path")
_LIST_KEYS = ("changes", "locations")


def misdirected(call: ToolCall, launch: Launch) -> str | None:
    """Return what to tell the model, if the call must be refused."""
    worktree = launch.worktree
    if worktree is None or call.kind != "file" or not _WRITES.search(call.tool):
        return None
    for given in _paths(call.input):
        path = os.path.normpath(os.path.join(launch.cwd, os.path.expanduser(given)))
        if path.startswith(worktree.path + os.sep):
            continue
        real = os.path.realpath(path)
        if real.startswith(worktree.checkout + os.sep):
            right = worktree.path + real.removeprefix(worktree.checkout)
            return (
                f"{given} is in the user's own checkout, which this job must not change. You work "
                f"in a copy of it, so use {right} instead."
            )
    return None


def _paths(input: object) -> Iterator[str]:
    if not isinstance(input, dict):
        return
    for key in _PATH_KEYS:
        if isinstance(path := input.get(key), str) and "\0" not in path:
            yield path
    for key in _LIST_KEYS:
        if isinstance(items := input.get(key), list):
            for item in items:
                yield from _paths(item)
