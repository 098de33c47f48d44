"""The `[batch]` table of the config."""

from collections.abc import Iterable
from typing import Any

import attrs

from .._core.errors import InputError
from .._core.settings import not_negative, positive


def is_command(value: object) -> bool:
    words = value if isinstance(value, list | tuple) else [value]
    usable = all(isinstance(word, str) and "\0" not in word for word in words)
    return usable and bool(words) and bool(str(words[0]).strip())


def _command(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
    if value is not None and not is_command(value):
        raise InputError(f"{field.name} must be a shell command or a list of strings")


def _globs(value: Iterable[str]) -> tuple[str, ...]:
    # One glob on its own would otherwise be taken for a list of its characters.
    globs = (value,) if isinstance(value, str) else tuple(value)
    if not all(isinstance(glob, str) and glob.strip() and "\0" not in glob for glob in globs):
        raise InputError('protect must be a list of globs, such as ["tests/*"]')
    return globs


@attrs.frozen(kw_only=True)
class BatchSettings:
    """How a batch runs its jobs. Times are in seconds."""

    jobs: int = attrs.field(default=4, validator=positive)
    """How many jobs run at once."""
    stagger: float = attrs.field(default=0.5, validator=not_negative)
    """The mean seconds between two starts."""
    worktrees: bool = False
    """Whether each job gets a git worktree and a branch of its own."""
    cost: float | None = attrs.field(default=None, validator=positive)
    """A cap for the whole batch in US dollars, over all its runs. So are `tokens` and `calls`."""
    tokens: int | None = attrs.field(default=None, validator=positive)
    calls: int | None = attrs.field(default=None, validator=positive)
    min_memory_mb: float = attrs.field(default=256, validator=not_negative)
    """No job starts while less is available. 0 turns this off, as it does `min_disk_mb`."""
    min_disk_mb: float = attrs.field(default=256, validator=not_negative)
    notify: Any = attrs.field(default=None, validator=_command)
    """A shell command or an argument list, which gets the summary on its stdin."""
    on_event: Any = attrs.field(default=None, validator=_command)
    """A command that is run for each event, and gets it as one line of JSON on its stdin."""
    total: float | None = attrs.field(default=None, validator=positive)
    """How long one run of the batch may take. What is cut off goes on in the next run."""
    setup: Any = attrs.field(default=None, validator=_command)
    """A command that is run in each new worktree, before the agent."""
    protect: tuple[str, ...] = attrs.field(default=(), converter=_globs)
    """Globs for the files that a job in a worktree must not change."""
