"""The agents that can be supervised, and what it takes to add one."""

from typing import TYPE_CHECKING

from .._core.lazy import lazy_exports

if TYPE_CHECKING:
    from .._core.background import Task, TaskKind, TaskStatus
    from .._core.calls import ToolCall
    from .._core.diagnosis.evidence import ProcessSample
    from .._core.prices import Prices
    from ._acp.agent import Acp
    from ._claude.agent import ClaudeCode
    from ._codex.agent import Codex
    from ._command import Command
    from ._function import Context, Function, OpenCall
    from ._interface import (
        Agent,
        AgentError,
        Image,
        Launch,
        Message,
        Permissions,
        Report,
        Session,
        WorktreePaths,
    )
    from ._native import Native
    from ._process import ProcessAgent, ProcessSession
    from ._remote import Remote
else:
    # A job needs one adapter, and should not wait for the others to be imported.
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            ".._core.background": ["TaskKind", "TaskStatus", "Task"],
            ".._core.calls": ["ToolCall"],
            ".._core.diagnosis.evidence": ["ProcessSample"],
            ".._core.prices": ["Prices"],
            "._acp.agent": ["Acp"],
            "._claude.agent": ["ClaudeCode"],
            "._codex.agent": ["Codex"],
            "._command": ["Command"],
            "._function": ["Context", "Function", "OpenCall"],
            "._interface": [
                "Permissions",
                "WorktreePaths",
                "Agent",
                "AgentError",
                "Image",
                "Launch",
                "Message",
                "Report",
                "Session",
            ],
            "._native": ["Native"],
            "._process": ["ProcessAgent", "ProcessSession"],
            "._remote": ["Remote"],
        },
    )

__all__ = [
    "Acp",
    "Agent",
    "AgentError",
    "ClaudeCode",
    "Codex",
    "Command",
    "Context",
    "Function",
    "Image",
    "Launch",
    "Message",
    "Native",
    "OpenCall",
    "Permissions",
    "Prices",
    "ProcessAgent",
    "ProcessSample",
    "ProcessSession",
    "Remote",
    "Report",
    "Session",
    "Task",
    "TaskKind",
    "TaskStatus",
    "ToolCall",
    "WorktreePaths",
]
