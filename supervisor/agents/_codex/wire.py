"""Reading the values in Codex's messages. Nothing here has any state."""

import json
import re

from ..._core.calls import CallStatus, ToolCall
from ..._core.outcome import Cause, CauseKind, Tokens
from .. import _failures
from .._jsonrpc import Json

LONGEST_AGENT_WAIT = 3600.0  # `wait_agent` allows no more, and its item does not say how long

_WRAPPER = re.compile(r"(?:\S*/)?(?:ba|da|z|k)?sh -l?c ")
_QUOTED = re.compile(r"""'([^']*+)'|"((?:\\.|[^"\\])*+)"|\\(.)""", re.DOTALL)
_ESCAPED = re.compile(r'\\([$`"\\])')

_STATUSES: dict[object, CallStatus] = {
    "failed": "error",
    "declined": "denied",
    "interrupted": "cut_off",
}
_BY_NAME: dict[object, CauseKind] = {
    "unauthorized": "login",
    "apiKeySpendLimitExceeded": "login",
    "projectSpendLimitExceeded": "login",
    "organizationSpendLimitExceeded": "login",
    "internalServerError": "provider",
    "rateLimitExceeded": "provider",
    "serverOverloaded": "provider",
    "flexUnavailable": "provider",
    "policyCapacityUnavailable": "provider",
    "contextWindowExceeded": "context",
    "modelNotFound": "launch",
    "cyberPolicy": "rejected",
    "bioPolicy": "rejected",
    "misalignmentPolicyViolation": "rejected",
    "inferenceHookDenied": "rejected",
    "tooManyDenials": "denied",
    "sessionBudgetExceeded": "cap",
}
_CONNECTION_STAGES = ("httpConnectionFailed", "responseStreamConnectionFailed")


def script_of(command: str) -> str:
    """What the model wrote, out of `/bin/bash -lc '...'`. Deadlines are learned by its shape."""
    if not (wrapper := _WRAPPER.match(command)):
        return command
    # Not `shlex`, which leaves `\$` as it is, and takes quadratic time over a here-document.
    return _QUOTED.sub(
        lambda part: part[1] or part[3] or _ESCAPED.sub(r"\1", part[2] or ""),
        command[wrapper.end() :],
    )


def tool_call(item: Json, parent: str | None) -> ToolCall | None:
    """The call that an item stands for, named as the model knows the tool."""
    id = item["id"]
    match item["type"]:
        case "commandExecution":
            script = script_of(item["command"])
            input = {"command": script, "cwd": item.get("cwd")}
            return ToolCall(id, "exec_command", input, "shell", script, parent=parent)
        case "fileChange":
            return ToolCall(id, "apply_patch", {"changes": item["changes"]}, "file", parent=parent)
        case "imageView":
            return ToolCall(id, "view_image", {"path": item["path"]}, "file", parent=parent)
        case "mcpToolCall":
            tool = f"mcp__{item['server']}__{item['tool']}"
            return ToolCall(id, tool, item.get("arguments"), "mcp", parent=parent)
        case "webSearch":  # which starts before its query is known
            query = {"query": item["query"]} if item.get("query") else None
            return ToolCall(id, "web_search", query, "web", parent=parent)
        case "sleep":
            return ToolCall(id, "sleep", timeout=item["durationMs"] / 1000, parent=parent)
        case "collabAgentToolCall" if item["tool"] == "wait":
            return ToolCall(id, "wait_agent", timeout=LONGEST_AGENT_WAIT, parent=parent)
        case other if "status" in item:  # only calls have one, so this takes in new kinds too
            given = item.get("arguments") or item.get("prompt")
            return ToolCall(id, item.get("tool") or other, given, parent=parent)
    return None


def ending(item: Json) -> tuple[CallStatus, str]:
    status = _STATUSES.get(item.get("status"), "ok")
    match item["type"]:
        case "commandExecution":
            output, code = item.get("aggregatedOutput") or "", item.get("exitCode")
            return status, f"Exit code {code}\n{output}".strip() if code else output
        case "mcpToolCall" if item.get("error"):
            return status, item["error"]["message"]
        case "mcpToolCall":
            blocks = (item.get("result") or {}).get("content") or ()
            return status, "\n".join(b.get("text") or f"[{b.get('type')}]" for b in blocks)
    states = item.get("agentsStates")
    return status, json.dumps(states, ensure_ascii=False) if states else ""


def tokens(usage: Json) -> Tokens:
    cached = usage.get("cachedInputTokens") or 0
    return Tokens(max(0, usage["inputTokens"] - cached), usage["outputTokens"], cached)


def describe(error: Json) -> str:
    details = error.get("additionalDetails")
    return f"{error.get('message')}: {details}" if details else str(error.get("message"))


def failure(turn: Json, resets: float | None) -> Cause | None:
    if turn["status"] == "completed":
        return None
    error = turn.get("error") or {"message": f"the turn ended as {turn['status']}"}
    info = error.get("codexErrorInfo")
    message = describe(error)
    if isinstance(info, dict):  # Its one key says at what stage the request failed.
        [(stage, details)] = info.items()
        status = details.get("httpStatusCode")
        kind = _failures.kind_of(message, status=status)
        if status is None and stage in _CONNECTION_STAGES:
            kind = "provider"
    elif info == "usageLimitExceeded":
        # It says this too of a key without credit, which no wait will mend.
        # Its words for a limit offer an upgrade or more credit too.
        is_limit = resets or "hit your usage limit" in message
        if is_limit or _failures.kind_of(message) != "login":
            return Cause("provider", message, resets_at=resets)
        kind = "login"
    else:
        status = 400 if info == "badRequest" else None
        kind = _BY_NAME.get(info) or _failures.kind_of(message, status=status)
    return _failures.cause(kind, message)


def hook_failure(run: Json) -> Cause | None:
    """Return why a hook that has just ended cuts its turn off, if it does."""
    event = run["eventName"]
    is_cut_off = run["status"] == "stopped" and event not in ("stop", "subagentStop")
    if not (is_cut_off or (run["status"] == "blocked" and event == "userPromptSubmit")):
        return None
    words = [entry["text"] for entry in run.get("entries") or () if entry["kind"] != "context"]
    return Cause("rejected", f"its {event} hook stopped the agent: {' '.join(words)}")
