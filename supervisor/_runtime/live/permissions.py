"""Answer an agent's requests by its policy. Whatever goes wrong, the answer is no."""

from functools import partial

import trio

from ..._core.calls import ToolCall
from ..._core.events import Asked
from ..._core.requests import Request
from ..._watchdog.containing import containing
from ..._watchdog.context import run_in_context
from ...agents._own_checkout import misdirected
from ...agents._team_server import is_team_call
from ..pending import Answer, Ask
from ..services import Services
from .agent import LiveAgent


async def permit(services: Services, live: LiveAgent, call: ToolCall) -> bool:
    """Whether the call may run. One that may not is ended as denied."""
    policy = live.agent.permissions
    record = live.record
    await trio.lowlevel.checkpoint()
    wrong_path = misdirected(call, live.launch)
    if not wrong_path and (policy == "allow" or is_team_call(call, live.launch.env)):
        return True
    answer: Answer = False
    if wrong_path:
        reason = wrong_path
        live.start_task(partial(live.session.tell, reason))
    elif policy is None and not live.launch.is_attended:
        reason = "no permissions were given"
    elif policy == "deny":
        reason = "its permissions are set to deny"
    else:
        request = Request(record.next_request_id(), record.id, call)
        answer, reason = await _put(services, live, request, call.id)
    allowed = answer is True and not live.closing
    record.decide("allow" if allowed else "deny", reason, call=call.id, tool=call.tool)
    if not allowed:
        live.calls.end(call.id, "denied", reason)
    return allowed


async def ask(services: Services, live: LiveAgent, question: str, call: str | None) -> str | None:
    """Return a person's answer to the agent's question, if there is one."""
    record = live.record
    await trio.lowlevel.checkpoint()
    request = Request(record.next_request_id(), record.id, question=question)
    answer, reason = await _put(services, live, request, call)
    if isinstance(answer, str):
        return answer
    if call is not None:
        live.turn.questions.add(call)
    record.refused(f"nobody answered: {question}")
    record.decide("deny", f"its question got no answer: {reason}", call=call)
    return None


async def _put(
    services: Services, live: LiveAgent, request: Request, call: str | None
) -> tuple[Answer, str]:
    """Return the answer, and where it came from or why there is none."""
    record = live.record
    route: Ask | None = None
    who = "a person"
    if live.agent.permissions == "forward":
        route = live.assignment.forward
        who = "the agent that gave it the work"
    elif services.requests.attended:
        route = services.requests.ask
    if route is None:
        return None, "there was no one to ask"
    why_not = f"{who} did not answer in {record.limits.approval:g} s"

    def failed(error: BaseException) -> None:
        nonlocal why_not
        record.diagnostic(f"asking {who} failed", error)
        why_not = f"asking {who} failed: {error!r}"

    with live.waiting(call), services.watcher.timer.move_on_after(record.limits.approval):
        record.emit(Asked(record.id, record.at, request))
        with containing(failed):
            answer = await run_in_context(live.assignment.context, partial(route, request))
            return answer, f"{who} decided"
    return None, why_not
