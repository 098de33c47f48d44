"""What describes a team, in Python and in the config's `[team]` table."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from .._core.errors import InputError
from .._core.settings import Limits, positive
from .._core.structure import structure
from .._runtime.jobs.spec import Path
from .._store.mail import PERSON, RUNTIME
from ..agents import Agent
from ..agents._interface import Permissions, as_agent

DEPTH = 3
MESSAGES = 1000
LONGEST_WAIT = 3600.0

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def check_name(name: str, what: str) -> str:
    """Names go into commands that agents type, so none of them needs quoting."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r:.80} cannot be {what}: use up to 64 letters, digits, dots, dashes and "
            "underscores, with a letter or digit first"
        )
    return name


@attrs.frozen(kw_only=True)
class Member:
    """One agent of a team, and where it works."""

    agent: Agent = attrs.field(kw_only=False, converter=as_agent)
    """An agent, or an async function."""
    cwd: Path | None = None
    """The directory that it works in."""
    model: str | None = None
    """The model to ask for."""
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False, hash=False)
    """More environment variables for it."""
    limits: Limits | Mapping[str, float | None] = attrs.field(factory=dict, hash=False)
    """The limits on each of its turns, as in `supervisor.Job.limits`."""
    gated: bool = False
    """Whether every task for it waits at a gate, whatever its giver asks for."""
    mcp: bool = True
    """Whether it gets the team's tools as an MCP server, where that is possible."""


@attrs.frozen(kw_only=True)
class MemberSettings:
    agent: str | None = None
    cwd: str | None = None
    model: str | None = None
    permissions: Permissions | None = None
    gated: bool = False
    mcp: bool = True


def _members(tables: object) -> dict[str, MemberSettings]:
    if not isinstance(tables, dict):
        raise InputError("members must hold named tables, such as [team.members.NAME]")
    return {name: structure(t, MemberSettings, f"members.{name}") for name, t in tables.items()}


@attrs.frozen(kw_only=True)
class TeamSettings:
    members: Any = attrs.field(factory=dict, converter=_members)
    coordinator: str | None = None
    depth: int = attrs.field(default=DEPTH, validator=positive)
    messages: int = attrs.field(default=MESSAGES, validator=positive)

    def __attrs_post_init__(self) -> None:
        for address in self.members:
            if check_name(address, "an address") in (PERSON, RUNTIME):
                raise InputError(f"the address {address} is reserved")
        if self.coordinator not in (None, *self.members):
            raise InputError(f"the coordinator, {self.coordinator}, is not a member")
