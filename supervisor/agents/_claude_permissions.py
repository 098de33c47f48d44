"""Answer Claude Code's `can_use_tool`, which carries its questions to a person too."""

from typing import Any

from .._core.calls import ToolCall
from ._elicitation import question
from ._interface import Report

DENIED = {
    "behavior": "deny",
    "message": "The supervisor that runs you unattended did not permit this call.",
}
_UNANSWERED = {
    "behavior": "deny",
    "message": "Nobody is there to answer. Use your own judgement, and say what you assumed.",
}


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
