"""What a user can tune. Every time is in seconds."""

from typing import Any, Literal

import attrs

from .errors import InputError

Mode = Literal["enforce", "warn"]
_LARGEST = 2**63  # a file can hold a number that neither a float nor SQLite can


def check_mode(mode: object) -> None:
    if mode not in ("enforce", "warn"):
        raise InputError(f"mode must be enforce or warn, not {mode!r:.60}")


def positive(_: object, field: "attrs.Attribute[Any]", value: float | None) -> None:
    if value is not None and not 0 < value < _LARGEST:
        raise InputError(f"{field.name} must be a finite number above 0, not {value!r:.30}")


def not_negative(_: object, field: "attrs.Attribute[Any]", value: float) -> None:
    if not 0 <= value < _LARGEST:
        raise InputError(f"{field.name} must be a finite number of 0 or more, not {value!r:.30}")


@attrs.frozen(kw_only=True)
class Profile:
    """The bounds for a tool. What is left out comes from the profile of the tool's kind."""

    floor: float | None = attrs.field(default=None, validator=positive)
    cold_start: float | None = attrs.field(default=None, validator=positive)
    ceiling: float | None = attrs.field(default=None, validator=positive)
    learn: bool | None = None
    tiebreaker: bool | None = None
    detect_loops: bool | None = None

    def __attrs_post_init__(self) -> None:
        if self.floor and self.ceiling and self.floor > self.ceiling:
            raise InputError(f"floor ({self.floor:g}) is above its ceiling ({self.ceiling:g})")


@attrs.frozen(kw_only=True)
class Limits:
    """The limits on a job, or on one turn of a conversation, apart from its calls' deadlines."""

    startup: float = attrs.field(default=120.0, validator=positive)
    model_silence: float | None = attrs.field(default=None, validator=positive)
    """By default 900, or 3600 for an agent whose work is quiet."""
    approval: float = attrs.field(default=900.0, validator=positive)
    linger: float = attrs.field(default=60.0, validator=not_negative)
    provider_wait: float = attrs.field(default=21600.0, validator=not_negative)
    """0 turns pausing off: an overloaded provider then spends attempts like any other failure."""
    total: float = attrs.field(default=14400.0, validator=positive)
    check: float = attrs.field(default=600.0, validator=positive)
    cost: float | None = attrs.field(default=None, validator=positive)
    tokens: int | None = attrs.field(default=None, validator=positive)
    calls: int | None = attrs.field(default=None, validator=positive)
    memory_mb: float | None = attrs.field(default=None, validator=positive)
    """For all of an agent's processes together. Past it, the call that holds most is stopped."""


@attrs.frozen(kw_only=True)
class Retry:
    attempts: int = attrs.field(default=3, validator=positive)
    backoff: float = attrs.field(default=10.0, validator=not_negative)
    """The first delay. Each later one doubles."""
    stops: int = attrs.field(default=5, validator=not_negative)
    """How many stopped calls and interrupts an attempt may have before its process is ended."""


@attrs.frozen(kw_only=True)
class PoolSettings:
    """How many conversations keep a live process, and for how long when idle."""

    size: int = attrs.field(default=10, validator=positive)
    idle: float = attrs.field(default=1800.0, validator=positive)


@attrs.frozen(kw_only=True)
class Caps:
    """What many jobs may use between them. Past a cap, they are interrupted and can be resumed."""

    cost: float | None = attrs.field(default=None, validator=positive)
    """In US dollars."""
    tokens: int | None = attrs.field(default=None, validator=positive)
    calls: int | None = attrs.field(default=None, validator=positive)
