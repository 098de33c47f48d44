"""The agents that can be supervised, and what it takes to add one."""

from .._core.background import Task
from .._core.calls import ToolCall
from .._core.evidence import ProcessSample
from ._acp import Acp
from ._claude_code import ClaudeCode
from ._codex import Codex
from ._command import Command
from ._function import Context, Function
from ._interface import Agent, AgentError, Image, Launch, Message, Report, Session
from ._native import Native
from ._process import ProcessAgent, ProcessSession
from ._remote import Remote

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
    "ProcessAgent",
    "ProcessSample",
    "ProcessSession",
    "Remote",
    "Report",
    "Session",
    "Task",
    "ToolCall",
]
