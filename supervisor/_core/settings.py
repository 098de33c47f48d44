"""What a user can tune. Every time is in seconds."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from .errors import InputError, check_type

Mode = Literal["enforce", "warn"]
"""With ``"warn"``, each decision is recorded, and nothing is stopped below `Limits.total` and the
caps. ``"enforce"`` acts on them.
"""
_LARGEST = 2**63  # a file can hold a number that neither a float nor SQLite can


def check_mode(mode: object) -> None:
    if mode not in ("enforce", "warn"):
        raise InputError(f"mode must be enforce or warn, not {mode!r:.60}")


def check_tools(tools: Mapping[str, "Profile"] | None) -> Mapping[str, "Profile"]:
    check_type("tools", tools, Mapping, optional=True)
    for name, profile in (tools or {}).items():
        check_type("each name in tools", name, str)
        check_type(f"tools[{name!r}]", profile, Profile)
    return tools or {}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST


def positive(_: object, field: "attrs.Attribute[Any]", value: float | None) -> None:
    is_left_out = value is None and field.default is None
    if not is_left_out and not (_is_number(value) and value):
        raise InputError(f"{field.name} must be a finite number above 0, not {value!r:.30}")


def not_negative(_: object, field: "attrs.Attribute[Any]", value: float) -> None:
    if not _is_number(value):
        raise InputError(f"{field.name} must be a finite number of 0 or more, not {value!r:.30}")


def check_kinds(settings: Any) -> None:
    """Refuse a flag that is no bool, such as "no", and a count that is not whole."""
    for field in attrs.fields(type(settings)):
        value = getattr(settings, field.name)
        if field.type in (bool, bool | None):
            check_type(field.name, value, bool, optional=field.default is None)
        elif field.type in (int, int | None) and value is not None and value % 1:
            raise InputError(f"{field.name} must be a whole number, not {value!r:.30}")


class _Default(float):
    """A limit that was left out, as opposed to one that was given and has the same value."""


@attrs.frozen(kw_only=True)
class Profile:
    """The bounds on some tools' deadlines, in seconds. In a config it is ``[tools.NAME]``.

    A profile is named by a `Kind`, a glob or a tool's name. Where several match a tool, each field
    comes from its name, or else from the longest glob, or else from its kind. A default gives way
    to what you set, so a floor above the default ceiling raises that ceiling.
    """

    floor: float | None = attrs.field(default=None, validator=positive)
    """The shortest deadline that a call can get."""
    cold_start: float | None = attrs.field(default=None, validator=positive)
    """The deadline of a call of which nothing has been learned."""
    ceiling: float | None = attrs.field(default=None, validator=positive)
    """The longest that a call may run, whatever it is doing."""
    learn: bool | None = None
    """With False, every call gets the cold start."""
    tiebreaker: bool | None = None
    """With False, these calls are never shown to a tiebreaker."""
    detect_loops: bool | None = None
    """With False, repeating these calls does not count as a loop."""

    def __attrs_post_init__(self) -> None:
        check_kinds(self)
        if self.floor and self.ceiling and self.floor > self.ceiling:
            raise InputError(f"floor ({self.floor:g}) is above its ceiling ({self.ceiling:g})")


@attrs.frozen(kw_only=True)
class Limits:
    """The limits on a job, or on one turn of a conversation. In a config they are ``[limits]``.

    Times are in seconds. Whatever a job is doing, one of these or a call's deadline is running, so
    nothing waits for ever. As `Job.limits`, it changes only the limits that you give it.
    """

    startup: float = attrs.field(default=_Default(120), validator=positive)
    """How long the agent may take to acknowledge the prompt."""
    model_silence: float | None = attrs.field(default=None, validator=positive)
    """How long the model may say nothing while no call is open. By default that is 900, or 3600 for
    remote, command and function agents. Pings are not speech, and a wait that the agent announces
    is added. It doubles each time that it is reached.
    """
    approval: float = attrs.field(default=_Default(900), validator=positive)
    """How long a request waits for a person, after which the answer is no."""
    linger: float = attrs.field(default=_Default(60), validator=not_negative)
    """How long doubtful work, such as a server, may outlive the agent's answer before the model is
    asked whether it needs it.
    """
    provider_wait: float = attrs.field(default=_Default(21600), validator=not_negative)
    """How long the job may be paused for its model's provider. With 0, an overloaded provider uses
    up attempts as any other failure does.
    """
    total: float = attrs.field(default=_Default(14400), validator=positive)
    """How long all attempts may take together, apart from time queued or paused. Nothing extends
    it.
    """
    check: float = attrs.field(default=_Default(600), validator=positive)
    """How long the job's check may run, and so may a worktree's setup."""
    cost: float | None = attrs.field(default=None, validator=positive)
    """A cap in US dollars, over all its attempts and subagents. An agent that reports no cost needs
    `~supervisor.agents.Agent.prices`.
    """
    tokens: int | None = attrs.field(default=None, validator=positive)
    """A cap on `Tokens.total`."""
    calls: int | None = attrs.field(default=None, validator=positive)
    """A cap on the number of its tool calls."""
    memory_mb: float | None = attrs.field(default=None, validator=positive)
    """A limit on the memory of all of an agent's processes together.

    Past it, the call or background command that holds most is stopped. If that is the agent itself
    or belongs to no call, the attempt ends. The setup and the check each have the limit to
    themselves, and fail at it. A function or a remote agent is not limited.

    It is read twice a second, and a stop can take a few seconds more, so leave room for a program
    that grows fast. On Linux a shared page counts once, swap counts, and files do not, even in the
    sandbox's ``/tmp``. A forked worker counts once it is a second old. Elsewhere, or where
    ``/proc`` has no ``RssAnon``, the resident sizes are added up.
    """


def given_limits(limits: Limits | Mapping[str, float | None]) -> dict[str, Any]:
    """Return the limits that were given, by name. The others come from the supervisor."""
    if not isinstance(limits, Limits):
        return dict(limits)
    return attrs.asdict(limits, filter=lambda _, value: not isinstance(value, _Default | None))


@attrs.frozen(kw_only=True)
class Retry:
    """How a job is tried again. In a config it is ``[retry]``."""

    attempts: int = attrs.field(default=3, validator=positive)
    """How many tries each of a job's agents gets. A crash or a failed check uses one up."""
    backoff: float = attrs.field(default=10.0, validator=not_negative)
    """The seconds before the second attempt, and the first pause for a provider. Each later one
    doubles.
    """
    stops: int = attrs.field(default=5, validator=not_negative)
    """How many stopped calls and interrupts an attempt may have before its process is ended."""

    def __attrs_post_init__(self) -> None:
        check_kinds(self)


@attrs.frozen(kw_only=True)
class PoolSettings:
    """How many conversations keep a live process. In a config it is ``[pool]``."""

    size: int = attrs.field(default=10, validator=positive)
    """How many may have one. Jobs are not counted."""
    idle: float = attrs.field(default=1800.0, validator=positive)
    """The seconds after which an idle process is ended."""


@attrs.frozen(kw_only=True)
class Caps:
    """What all that runs under a supervisor may use, from when it is opened.

    Past a cap, jobs end as ``interrupted`` with the cause ``cap``, and a supervisor that has room
    can resume them. A running job can pass a cap by about two replies of its model.
    """

    cost: float | None = attrs.field(default=None, validator=positive)
    """A cap in US dollars."""
    tokens: int | None = attrs.field(default=None, validator=positive)
    """A cap on `Tokens.total`."""
    calls: int | None = attrs.field(default=None, validator=positive)
    """A cap on the number of tool calls."""
