"""The work that a job has left in its worktree."""

import attrs


@attrs.frozen
class FileChange:
    path: str
    added: int | None = None
    removed: int | None = None
    """The counts of lines are None for a binary file."""


@attrs.frozen
class Result:
    """A change: the files as the agent left them, on top of the commit that it started from."""

    ref: str
    commit: str
    base: str
    """The commit that the job started from, with the results of earlier jobs merged in."""
    repository: str
    path: str
    """The worktree, which `supervisor clean` may since have removed."""
    files: tuple[FileChange, ...] = ()
    """The first of the files that differ from `base`. The three counts below cover them all."""
    changed: int = 0
    added: int = 0
    removed: int = 0
    branch: str = ""
    """The branch of your repository that holds it."""
    holds_secret: bool = False
    """Whether the changes show a secret from the `env` of the job or of its agent."""
    origin: str = attrs.field()
    """The commit of yours that the work began from. Unlike `base`, it has no job's work."""
    ignored: tuple[str, ...] = ()
    """What the agent made that looks like source, and is left out since git ignores it."""
    unreadable: tuple[str, ...] = ()
    """The files and folders that are left out since git could not read them."""
    resolved: tuple[str, ...] = ()
    """The files in which `base` has conflicts, which this job had to resolve."""

    @origin.default
    def _base(self) -> str:
        return self.base
