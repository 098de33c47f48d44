"""The MCP server through which a member reaches its team, in the form that each agent takes."""

import json
import os
from collections.abc import Mapping
from typing import Any

import attrs

from .._core.calls import ToolCall

NAME = "supervisor_team"
OFFERED = "SUPERVISOR_MCP"
"""The variable that a team sets for each member that is to get the server."""
KINDS = ("claude-code", "codex", "acp")
"""The kinds of agent whose adapters pass the server on."""
TOOLS = (
    *("team_status", "ask_member", "get_answer", "send_mail", "read_mail"),
    *("dispatch_task", "cancel_task", "report", "answer_request"),
)

# Agents differ in how they join a server's name to a tool's. These are Claude Code's and Codex's,
# Gemini CLI's, and opencode's.
_PREFIXES = (f"mcp__{NAME}__", f"mcp_{NAME}_", f"{NAME}_")

# Codex gives a server few of its own variables, and our Python may not start without these.
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONPATH")
_STARTUP_SECONDS = 60
_GRACE_SECONDS = 30
# The turn that a member waits for has limits of its own, so the agent's limit must not come first.
_CALL_SECONDS = 7 * 24 * 3600


@attrs.frozen
class _Server:
    command: str
    args: list[str]
    env: dict[str, str]


def _server(env: Mapping[str, str]) -> _Server | None:
    if OFFERED not in env:
        return None
    args = ["mcp", "--socket", env["SUPERVISOR_SOCKET"], "--from", env["SUPERVISOR_ADDRESS"]]
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return _Server(env["SUPERVISOR_CLI"], args, inherited)


def sdk_is_installed() -> bool:
    """Another package may have brought in version 1 of the SDK, on which the server cannot run."""
    import importlib.metadata  # Only a team and the server need this, and it is slow to import.

    try:
        return not importlib.metadata.version("mcp").startswith(("0.", "1."))
    except importlib.metadata.PackageNotFoundError:
        return False


def is_team_call(call: ToolCall, env: Mapping[str, str]) -> bool:
    """Whether a member calls our own server. That needs no leave, since the team checks it."""
    if OFFERED not in env or call.command:
        return False
    return any(call.tool == prefix + tool for prefix in _PREFIXES for tool in TOOLS)


def claude_arguments(env: Mapping[str, str]) -> list[str]:
    """Return the options that add the server to the user's own, and allow its tools."""
    server = _server(env)
    if server is None:
        return []
    entry = {**attrs.asdict(server), "alwaysLoad": True, "timeout": _CALL_SECONDS * 1000}
    config = json.dumps({"mcpServers": {NAME: entry}})
    return [f"--mcp-config={config}", f"--allowedTools=mcp__{NAME}"]


def codex_config(env: Mapping[str, str]) -> dict[str, Any]:
    """Return the overrides of Codex's config that add the server to a thread."""
    server = _server(env)
    if server is None:
        return {}
    entry = {
        **attrs.asdict(server),
        "startup_timeout_sec": _STARTUP_SECONDS,
        "tool_timeout_sec": _CALL_SECONDS,
        "default_tools_approval_mode": "approve",
    }
    # Without the grace, the first turn would begin before the server has started, and lack its
    # tools. Marking the server as required would do too, but then its failure would end the turn.
    return {f"mcp_servers.{NAME}": entry, "mcp_optional_startup_grace_ms": _GRACE_SECONDS * 1000}


def acp_servers(env: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the `mcpServers` of a new or resumed session."""
    server = _server(env)
    if server is None:
        return []
    variables = [{"name": name, "value": value} for name, value in server.env.items()]
    return [{"name": NAME, "command": server.command, "args": server.args, "env": variables}]
