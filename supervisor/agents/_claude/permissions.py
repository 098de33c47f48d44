"""Answer Claude Code's `can_use_tool`, which carries its questions to a person too."""

from typing import Any

from ..._core.calls import ToolCall
from .._elicitation import question
from .._interface import Permissions, Report

DENIED = {
    "behavior": "deny",
    "message": "The supervisor that runs you unattended did not permit this call.",
}
_UNANSWERED = {
    "behavior": "deny",
    "message": "Nobody is there to answer. Use your own judgement, and say what you assumed.",
}

# In any other mode, Claude Code settles by itself some calls that the policy should be asked about.
_MODES_THAT_ASK = ("default", "plan")
_EDITS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
MUST_ASK = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "ask"}}


def refusal(reason: str) -> dict[str, Any]:
    """Return the answer to a PreToolUse hook that keeps a call from running, in any mode."""
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def overrules(mode: object, policy: Permissions | None) -> bool:
    """Whether one of Claude Code's permission modes would decide differently from our policy."""
    if policy is None or mode is None or mode in _MODES_THAT_ASK:
        return False
    return policy != "allow" or mode in ("auto", "dontAsk")


def would_slip_by(call: ToolCall, mode: object, policy: Permissions | None) -> bool:
    """Whether a call might run unasked, as it does in a subagent that has a mode of its own."""
    if policy == "allow" or not overrules(mode, policy):
        return False
    return call.tool in _EDITS or call.kind in ("shell", "mcp", "web")


async def decide(report: Report, call: ToolCall) -> dict[str, Any]:
    if call.tool == "AskUserQuestion":
        return await _put_questions(report, call)
    allowed = await report.permit(call)
    return {"behavior": "allow", "updatedInput": call.input} if allowed else DENIED


async def _put_questions(report: Report, call: ToolCall) -> dict[str, Any]:
    answers = {}
    for item in call.input["questions"]:
        asked, options = item["question"], [option["label"] for option in item.get("options") or ()]
        answers[asked] = answer = await report.ask(question(asked, options), call.id)
        if answer is None:
            return _UNANSWERED
    return {"behavior": "allow", "updatedInput": {**call.input, "answers": answers}}
