"""The agents that can be supervised, and what it takes to add one."""

from .._core.background import Task
from .._core.calls import ToolCall
from .._core.evidence import ProcessSample
from ._claude_code import ClaudeCode
from ._function import Context, Function
from ._interface import Agent, AgentError, Image, Launch, Message, Report, Session
from ._process import ProcessAgent, ProcessSession

__all__ = [
    "Agent",
    "AgentError",
    "ClaudeCode",
    "Context",
    "Function",
    "Image",
    "Launch",
    "Message",
    "ProcessAgent",
    "ProcessSample",
    "ProcessSession",
    "Report",
    "Session",
    "Task",
    "ToolCall",
]
