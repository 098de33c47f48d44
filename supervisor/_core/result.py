"""The work that a job has left in its worktree."""

import attrs

from .text import one_line


@attrs.frozen
class FileChange:
    """One file that a `Result` changes."""

    path: str
    """Its path from the root of the repository."""
    added: int | None = None
    """How many lines it gains, or None for a binary file."""
    removed: int | None = None
    """How many lines it loses, or None for a binary file."""


@attrs.frozen
class Result:
    """A job's work in its worktree: one commit, on top of the one that it started from."""

    ref: str
    """The ref that keeps it in your repository."""
    commit: str
    """The commit that holds the files as the agent left them."""
    base: str
    """The commit that the job started from, with the results of earlier jobs merged in."""
    repository: str
    """The root of your checkout."""
    path: str
    """The worktree, which `supervisor clean` may since have removed."""
    files: tuple[FileChange, ...] = ()
    """The first of the files that differ from `base`. The three counts below cover them all."""
    changed: int = 0
    """How many files it changes."""
    added: int = 0
    """How many lines it adds."""
    removed: int = 0
    """How many lines it removes."""
    branch: str = ""
    """The branch of your repository that holds it."""
    holds_secret: bool = False
    """Whether its patch shows a secret."""
    origin: str = attrs.field()
    """The commit of yours that the work began from. Unlike `base`, it has no job's work."""
    ignored: tuple[str, ...] = ()
    """What the agent made that looks like source, and is left out since git ignores it."""
    unreadable: tuple[str, ...] = ()
    """The files and folders that are left out since git could not read them."""
    resolved: tuple[str, ...] = ()
    """The files in which `base` has conflicts, which this job had to resolve."""
    secret_files: tuple[str, ...] = ()
    """The files whose patch shows a secret. They are left out wherever the patch is shown."""
    changed_tests: tuple[str, ...] = ()
    """The test files of the base that it changes or deletes."""
    remarks: tuple[str, ...] = ()
    """What else a reviewer should know of its checks, such as that one passed at the second run."""

    @origin.default
    def _base(self) -> str:
        return self.base


def remarks_on(result: Result) -> list[str]:
    """Say what a reviewer would not guess from a result's size."""
    kinds = {
        "it changes existing tests": result.changed_tests,
        "its patch shows a secret in": result.secret_files,
        "its result lacks what git ignores": result.ignored,
        "its result lacks what git could not read": result.unreadable,
    }
    named = [f"{what}: {one_line(', '.join(paths), 500)}" for what, paths in kinds.items() if paths]
    return [*result.remarks, *named]
