"""Reading the values in Codex's messages. Nothing here has any state."""

import json
import re

from .._core.calls import CallStatus, ToolCall
from .._core.outcome import Cause, CauseKind, Tokens
from ._interface import BY_HTTP_STATUS
from ._jsonrpc import Json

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
    "usageLimitExceeded": "provider",
    "rateLimitExceeded": "provider",
    "serverOverloaded": "provider",
    "flexUnavailable": "provider",
    "policyCapacityUnavailable": "provider",
    "badRequest": "rejected",
    "contextWindowExceeded": "rejected",
    "modelNotFound": "rejected",
    "cyberPolicy": "rejected",
    "bioPolicy": "rejected",
    "misalignmentPolicyViolation": "rejected",
    "inferenceHookDenied": "rejected",
    "tooManyDenials": "denied",
    "sessionBudgetExceeded": "cap",
}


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


def resets_at(limits: Json) -> float | None:
    """When the last of the exhausted windows opens again."""
    windows = (limits.get("primary"), limits.get("secondary"))
    times = (w["resetsAt"] for w in windows if w and w["usedPercent"] >= 100 and w.get("resetsAt"))
    return max(map(float, times), default=None)


def describe(error: Json) -> str:
    details = error.get("additionalDetails")
    return f"{error.get('message')}: {details}" if details else str(error.get("message"))


def failure(turn: Json, resets: float | None) -> Cause | None:
    if turn["status"] == "completed":
        return None
    error = turn.get("error") or {"message": f"the turn ended as {turn['status']}"}
    info = error.get("codexErrorInfo")
    if isinstance(info, dict):  # one key, which says at what stage the request failed
        [stage] = info.values()
        kind = BY_HTTP_STATUS.get(stage.get("httpStatusCode"), "error")
    else:
        kind = _BY_NAME.get(info, "error")
    return Cause(kind, describe(error), resets_at=resets if kind == "provider" else None)
