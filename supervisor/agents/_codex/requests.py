"""Answer what Codex asks of its client."""

import attrs

from ..._core.calls import ToolCall
from .._elicitation import fill_in, question
from .._interface import Report
from .._jsonrpc import Json
from . import wire
from .thread import Item, Thread

# What a person needs, beyond the call itself, in order to know what is being granted.
_GROUNDS = ("reason", "grantRoot", "networkApprovalContext", "additionalPermissions", "permissions")
_UNANSWERED = "Nobody answered. Decide for yourself, and say what you assumed."


async def _approve(report: Report, thread: Thread, params: Json) -> Json:
    allowed = await _permit(report, thread, thread.items.get(params["itemId"]), params)
    # Not "cancel", which would end the turn, nor a grant that outlasts this call.
    return {"decision": "accept" if allowed else "decline"}


async def _grant(report: Report, thread: Thread, params: Json) -> Json:
    allowed = await _permit(report, thread, None, params)
    return {"permissions": params["permissions"] if allowed else {}, "scope": "turn"}


async def _elicit(report: Report, thread: Thread, params: Json) -> Json:
    meta = params.get("_meta") or {}
    # The request names a server, and not the call that it comes from.
    prefix = f"mcp__{params['serverName']}__"
    items = [item for item in thread.items.values() if item.call.tool.startswith(prefix)]
    if meta.get("codex_approval_kind") != "mcp_tool_call":
        return await fill_in(report, params, items[0].call.id if len(items) == 1 else None)
    wanted = f"{prefix}{meta.get('tool_name')}", meta.get("tool_params") or {}
    alike = [item for item in items if (item.call.tool, item.call.input or {}) == wanted]
    item = next((item for item in reversed(alike) if item.state != "asking"), None)
    if await _permit(report, thread, item, {"itemId": prefix, "reason": params["message"]}):
        return {"action": "accept", "content": {}}
    return {"action": "decline"}


async def _ask(report: Report, thread: Thread, params: Json) -> Json:
    answers = {}
    for asked in params["questions"]:
        options = [option["label"] for option in asked.get("options") or ()]
        answer = await report.ask(question(asked["question"], options))
        answers[asked["id"]] = {"answers": [_UNANSWERED if answer is None else answer]}
    return {"answers": answers}


async def _permit(report: Report, thread: Thread, item: Item | None, params: Json) -> bool:
    grounds = {key: params[key] for key in _GROUNDS if params.get(key)}
    script = wire.script_of(params["command"]) if params.get("command") else None
    if item is None or item.state != "running":
        # No call waits for this alone, so the request stands as one.
        id = f"{params.get('approvalId') or params['itemId']}:permission"
        call = ToolCall(id, "request_permissions", grounds, command=script, parent=thread.parent)
        try:
            allowed = await report.permit(call)
            report.call_ended(id, "ok" if allowed else "denied")
        finally:
            report.call_ended(id, "cut_off")  # if the request was withdrawn
        return allowed
    call = attrs.evolve(item.call, command=script or item.call.command)
    if grounds and call.kind != "mcp":
        call = attrs.evolve(call, input={**call.input, **grounds})
    item.state = "asking"
    try:
        return await report.permit(call)
    finally:
        item.state = "running"


HANDLERS = {
    "item/commandExecution/requestApproval": _approve,
    "item/fileChange/requestApproval": _approve,
    "item/permissions/requestApproval": _grant,
    "mcpServer/elicitation/request": _elicit,
    "item/tool/requestUserInput": _ask,
}
