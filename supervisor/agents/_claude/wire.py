"""Reading the values in Claude Code's events. Nothing here has any state."""

from typing import Any

from ..._core.background import TaskKind, TaskStatus
from ..._core.calls import CallStatus, Kind, ToolCall
from ..._core.outcome import Cause, CauseKind, Tokens
from .. import _failures

_FILE_TOOLS = {
    "Read", "Write", "Edit", "MultiEdit", "NotebookEdit", "NotebookRead", "Glob", "Grep", "LS",
    # Bookkeeping, which is as quick.
    "TodoWrite", "TodoRead", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TaskStop", "Skill",
    "ToolSearch", "SendMessage", "TeamCreate", "TeamDelete", "ListAgents", "KillShell",
    "CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "ReportFindings",
}  # fmt: skip
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(_FILE_TOOLS, "file"),
    "Bash": "shell",
    "PowerShell": "shell",
    "WebFetch": "web",
    "WebSearch": "web",
    "Agent": "subagent",
    "Task": "subagent",
}
# These take a `timeout` in milliseconds. An MCP tool's could be in any unit.
_DECLARE_TIMEOUTS = ("Bash", "PowerShell", "TaskOutput", "BashOutput")

TASK_STATUSES: dict[str | None, TaskStatus] = {
    "pending": "running",
    "running": "running",
    "idle": "idle",
    "paused": "idle",
    **dict.fromkeys(("completed", "failed", "killed", "stopped"), "ended"),
}
TASK_ENDINGS: dict[str | None, CallStatus] = {"completed": "ok", "failed": "error"}

_OWN_ENDINGS: dict[str | None, CauseKind] = {
    "resume_target_not_found": "conversation_gone",
    "error_max_budget_usd": "cap",
    "error_max_turns": "cap",
    "prompt_too_long": "context",
    "blocking_limit": "context",
}


def kind_of(tool: str) -> Kind:
    return "mcp" if tool.startswith("mcp__") else _KINDS.get(tool, "other")


def tool_call(id: str, tool: str, input: Any, parent: str | None) -> ToolCall:
    if not isinstance(id, str):
        raise TypeError(f"a call's id must be a string, not {id!r:.40}")
    kind, fields = kind_of(tool), input if isinstance(input, dict) else {}
    command = fields.get("command") if kind == "shell" else None
    timeout = fields.get("timeout") if tool in _DECLARE_TIMEOUTS else None
    background = kind == "shell" and fields.get("run_in_background") is True
    return ToolCall(
        id,
        tool,
        input,
        kind,
        command if isinstance(command, str) else None,
        timeout / 1000 if isinstance(timeout, int | float) and not background else None,
        background,
        parent,
    )


def was_moved(detail: Any) -> bool:
    """Whether a shell's result says that its own timeout, or we, moved it to the background."""
    keys = ("timedOutAfterMs", "backgroundedByUser")
    return isinstance(detail, dict) and any(detail.get(key) for key in keys)


def timed_out(hook: dict[str, Any]) -> bool:
    """Whether a hook says that the agent's own timeout has moved a shell, or killed it."""
    detail = hook.get("tool_response")
    if isinstance(detail, dict) and detail.get("timedOutAfterMs"):
        return True
    is_shell = kind_of(str(hook.get("tool_name"))) == "shell"
    return is_shell and "Command timed out after" in str(hook.get("error"))


def task_timeout(call: ToolCall | None) -> float | None:
    """Return the seconds for which a Monitor or a background shell says that it may run."""
    fields = call.input if call and isinstance(call.input, dict) else {}
    milliseconds = fields.get("timeout_ms") or fields.get("timeout")
    if fields.get("persistent") or not isinstance(milliseconds, int | float):
        return None
    return max(0.0, milliseconds / 1000)


def task_kind(task_type: str, tool: str | None) -> TaskKind:
    if tool == "Monitor" or task_type.startswith("monitor"):
        return "monitor"
    if task_type in ("local_bash", "shell"):
        return "shell"
    return "bookkeeping" if task_type in ("plan", "dream") else "agent"


def text_of(content: Any) -> str:
    """A tool result is a string, or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block.get("text") or f"[{block.get('type')}]" for block in content)
    return content or ""


def result_status(block: dict[str, Any], meta: dict[str, Any]) -> CallStatus:
    if (meta.get("permission_decision") or {}).get("decision") == "reject":
        return "denied"
    if meta.get("call_ended") or meta.get("stop_kind"):
        return "cut_off"
    return "error" if block.get("is_error") else "ok"


def api_tokens(usage: dict[str, Any]) -> Tokens:
    return Tokens(
        (usage.get("input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0),
        usage.get("output_tokens") or 0,
        usage.get("cache_read_input_tokens") or 0,
    )


def model_tokens(usage: dict[str, Any]) -> Tokens:
    return Tokens(
        usage.get("inputTokens", 0) + usage.get("cacheCreationInputTokens", 0),
        usage.get("outputTokens", 0),
        usage.get("cacheReadInputTokens", 0),
    )


def is_phantom(result: dict[str, Any]) -> bool:
    """A resume reports leftover background work as an empty turn, before it reads our message."""
    unprompted = (result.get("origin") or {}).get("kind") == "task-notification"
    return unprompted and result.get("num_turns") == 0


def was_refused_by_hook(result: dict[str, Any]) -> bool:
    """Whether a hook of the user's kept the message from the model."""
    ending = result.get("prompt_ending") or {}
    return ending.get("kind") in ("blocked_by_hook", "stopped_by_hook")


def failure(result: dict[str, Any], error: str | None, resets_at: float | None) -> Cause | None:
    """A failed request ends with the subtype "success", and so does a turn that a hook cut off."""
    subtype = result.get("subtype", "success")
    message = str(result.get("result") or "; ".join(map(str, result.get("errors") or ())))
    if was_refused_by_hook(result):
        reason = message.partition("Original prompt:")[0].strip()
        return Cause("rejected", f"a hook kept the prompt from the model: {reason}")
    if result.get("terminal_reason") == "hook_stopped":
        return Cause("rejected", "a hook stopped the agent before it had answered")
    if not result.get("is_error") and subtype == "success":
        return None
    status = result.get("api_error_status")
    endings = result.get("startup_failure_reason"), subtype, result.get("terminal_reason")
    kind = next((_OWN_ENDINGS[ending] for ending in endings if ending in _OWN_ENDINGS), None)
    if kind is None:
        names = result.get("startup_failure_reason"), result.get("api_error"), error
        # Unless a request failed, the words may be the model's own, and say nothing of the cause.
        words = message if status or error else ""
        kind = _failures.kind_of(words, status=status, names=names)
    # The allowance may be spent while extra usage serves, so an outage does not last until then.
    is_limit = status == 429 or error == "rate_limit" or (kind == "error" and not status)
    if resets_at and is_limit and kind in ("provider", "error"):
        return Cause("provider", message or subtype, resets_at=resets_at)
    return _failures.cause(kind, message or subtype)
