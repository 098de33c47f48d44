"""Answer an agent's requests by its policy. Whatever goes wrong, the answer is no."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from .._core.calls import ToolCall
from .._core.events import Asked
from .._core.requests import Request
from .desk import Answer, Ask

if TYPE_CHECKING:
    from .attempt import Attempt


async def permit(attempt: Attempt, call: ToolCall) -> bool:
    policy, journal = attempt.agent.permissions, attempt.journal
    await trio.lowlevel.checkpoint()
    if policy == "allow":
        return True
    answer: Answer = False
    reason = "its permissions are set to deny" if policy else "no permissions were given"
    if policy in ("ask", "forward"):
        request = Request(journal.next_request_id(), journal.id, call)
        answer, reason = await _put(attempt, request, call.id)
    allowed = answer is True and not attempt.closing
    journal.decide("allow" if allowed else "deny", reason, call=call.id, tool=call.tool)
    if not allowed:
        attempt.calls.end(call.id, "denied", reason)
    return allowed


async def ask(attempt: Attempt, question: str, call: str | None) -> str | None:
    journal = attempt.journal
    await trio.lowlevel.checkpoint()
    request = Request(journal.next_request_id(), journal.id, question=question)
    answer, reason = await _put(attempt, request, call)
    if isinstance(answer, str):
        return answer
    journal.decide("deny", f"its question got no answer: {reason}", call=call)
    return None


async def _put(attempt: Attempt, request: Request, call: str | None) -> tuple[Answer, str]:
    """The answer, and where it came from or why there is none."""
    desk, journal = attempt.services.desk, attempt.journal
    route: Ask | None = desk.ask if desk.attended else None
    who = "a person"
    if attempt.agent.permissions == "forward":
        route, who = attempt.hooks.forward, "the agent that gave it the work"
    if route is None:
        return None, "there was no one to ask"
    with attempt.waiting(call), attempt.watcher.timer.move_on_after(journal.limits.approval):
        journal.emit(Asked(journal.id, journal.at, request))
        try:
            return await route(request), f"{who} decided"
        except Exception as error:
            return None, f"asking {who} failed: {error!r}"
    return None, f"{who} did not answer in {journal.limits.approval:g} s"
