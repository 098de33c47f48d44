"""Agents as plain data: an `[agents.NAME]` table in a config, or a conversation's row."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import attrs

from .._core.errors import InputError
from .._core.prices import Prices
from .._core.secrets import looks_secret
from .._core.structure import structure
from ._interface import Agent

# A class is named here rather than imported, so that a job imports only its own adapter.
KINDS = {
    "claude-code": "._claude.agent:ClaudeCode",
    "codex": "._codex.agent:Codex",
    "acp": "._acp.agent:Acp",
    "native": "._native:Native",
    "remote": "._remote:Remote",
    "command": "._command:Command",
}
READY: dict[str, tuple[str, dict[str, Any]]] = {
    "claude-code": ("claude-code", {}),
    "codex": ("codex", {}),
    "gemini": ("acp", {"command": ["gemini", "--acp"]}),
    "opencode": ("acp", {"command": ["opencode", "acp"]}),
    "qwen-code": ("acp", {"command": ["qwen", "--acp"]}),
    "copilot": ("acp", {"command": ["copilot", "--acp"]}),
    "goose": ("acp", {"command": ["goose", "acp"]}),
    "pi": ("acp", {"command": ["pi-acp"]}),
}
"""The kind and the settings of each agent that can be named without any config."""


def class_of(kind: str) -> type[Agent]:
    """Return the class of one of our own kinds."""
    cls: type[Agent] = pkgutil.resolve_name(f"{__package__}{KINDS[kind]}")
    return cls


def ready_agent(name: str) -> Agent:
    kind, settings = READY[name]
    return class_of(kind)(**settings)


def agent_from(table: Mapping[str, Any], where: str = "agent") -> Agent:
    """`kind` is one of ours, or "package.module:Class" for an outside adapter."""
    fields = dict(table)
    kind = fields.pop("kind", None)
    cls = class_of(kind) if isinstance(kind, str) and kind in KINDS else None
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
    if getattr(cls, "is_known_by_name", False):
        return None
    is_ours = cls.kind in KINDS and class_of(cls.kind) is cls
    kind = cls.kind if is_ours else f"{cls.__module__}:{cls.__qualname__}"
    table: dict[str, Any] = {"kind": kind}
    for field in attrs.fields(cls):
        value = getattr(agent, field.name)
        if field.name == "fallback":
            continue  # A conversation stays with the agent that has its history.
        if field.name == "env":
            value = {name: text for name, text in value.items() if not looks_secret(name, text)}
        elif isinstance(value, Prices):
            value = attrs.asdict(value, filter=lambda _, price: price is not None)
        elif value is not None and (not field.repr or not _is_data(value)):
            return None
        if value is not None:
            table[field.alias] = value
    return table


def _is_data(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_data, value))
    return isinstance(value, str | int | float)
