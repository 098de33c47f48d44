"""Agents as plain data: an `[agents.NAME]` table in a config, or a conversation's row."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import attrs

from .._core.errors import InputError
from .._core.secrets import looks_secret
from .._core.structure import structure
from ._acp import Acp
from ._claude_code import ClaudeCode
from ._codex import Codex
from ._command import Command
from ._interface import Agent
from ._native import Native
from ._remote import Remote

KINDS: dict[str, type[Agent]] = {
    agent.kind: agent for agent in (ClaudeCode, Codex, Acp, Native, Remote, Command)
}
READY: dict[str, Agent] = {
    "claude-code": ClaudeCode(),
    "codex": Codex(),
    "gemini": Acp(command=["gemini", "--acp"]),
}
"""The agents that can be named without any config."""


def agent_from(table: Mapping[str, Any], where: str = "agent") -> Agent:
    """`kind` is one of ours, or "package.module:Class" for an outside adapter."""
    fields = dict(table)
    kind = fields.pop("kind", None)
    cls = KINDS.get(kind) if isinstance(kind, str) else None
    if cls is None and isinstance(kind, str) and ":" in kind:
        try:
            cls = pkgutil.resolve_name(kind)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"{where}.kind: cannot import {kind}: {error}") from None
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise InputError(f"{where}.kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return structure(fields, cls, where)


def settings_of(agent: Agent) -> dict[str, Any] | None:
    """What `agent_from` needs, without secrets. None if data cannot describe the agent."""
    cls = type(agent)
    kind = cls.kind if KINDS.get(cls.kind) is cls else f"{cls.__module__}:{cls.__qualname__}"
    table: dict[str, Any] = {"kind": kind}
    for field in attrs.fields(cls):
        value = getattr(agent, field.name)
        if field.name == "env":
            value = {name: text for name, text in value.items() if not looks_secret(name, text)}
        elif value is not None and (not field.repr or not _is_data(value)):
            return None
        if value is not None:
            table[field.alias] = value
    return table


def _is_data(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_data, value))
    return isinstance(value, str | int | float)
