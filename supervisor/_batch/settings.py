"""The `[batch]` table of the config."""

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


@attrs.frozen(kw_only=True)
class BatchSettings:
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
