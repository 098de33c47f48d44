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
    """A commit of all that was in a job's worktree when the job ended."""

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
    """The branch that the worktree began on. It has only what the agent itself committed."""
    holds_secret: bool = False
    """Whether the changes show a secret from the `env` of the job or of its agent."""
