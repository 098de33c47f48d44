"""Take in what an adapter reports. Its values come from an agent, so their types are checked."""

import math
from collections.abc import Callable
from typing import Any, get_args

import attrs
import trio

from ..._core import events
from ..._core.agent_state import UNACKNOWLEDGED, On, Phase, Trigger
from ..._core.background import Task, TaskStatus
from ..._core.calls import CallStatus, Kind, ToolCall
from ..._core.deadlines.policy import DECLARED_GRACE
from ..._core.outcome import Cause, Tokens
from ..services import Services
from . import permissions
from .agent import LiveAgent
from .call import CallWatch

LONGEST_WAIT = 86_400.0  # No timeout or delay that an agent declares counts for more.
_WORK_STARTED = Trigger(On.WORK_STARTED)
_KINDS = get_args(Kind)
_ENDINGS = set(get_args(CallStatus)) - {"running"}


def _strings(*values: object) -> None:
    for value in values:
        if not isinstance(value, str):
            raise TypeError(f"expected a string, not {type(value).__name__}")


def _amount(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"expected an amount, not {value!r}")
    return value


def _checked(call: ToolCall) -> ToolCall:
    _strings(call.id, call.tool, *(v for v in (call.command, call.parent) if v is not None))
    if call.kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {call.kind!r}")
    if call.timeout is not None and not 0 < call.timeout <= LONGEST_WAIT:
        return attrs.evolve(call, timeout=LONGEST_WAIT if call.timeout > 0 else None)
    return call


def _allow_declared_time(watch: CallWatch, timeout: float) -> None:
    """An agent may announce a call while its model is still writing the call's timeout."""
    missing = min(timeout + DECLARED_GRACE, watch.deadline.ceiling) - watch.due
    if missing > 0 and not watch.call.timeout:
        watch.extend(missing, f"it declares a timeout of {timeout:g} s")


class Reporter:
    """The runtime's side of `agents.Report`, which documents each method. The session holds it.

    Text and usage go straight to the record. Whatever can change a phase becomes an event.
    """

    def __init__(
        self, services: Services, agent: LiveAgent, on_conversation: Callable[[str], None]
    ) -> None:
        self._services = services
        self._agent = agent
        self._calls = agent.calls
        self._on_conversation = on_conversation
        self._now = services.watcher.timer.now
        self._said_from: int | None = None  # This is where the latest message began in the text.
        self._reply: list[str] = []
        """What the model has said to our question. It is no answer, unless it turns out to be."""
        self._is_back_at_work = False

    def conversation(self, id: str) -> None:
        _strings(id)
        self._on_conversation(id)
        self._agent.record.conversation_id = id
        self._agent.record.changed()

    def model(self, name: str) -> None:
        _strings(name)
        self._agent.record.model = name

    def turn_started(self) -> None:
        self._agent.feed(Trigger(On.TURN_STARTED))

    def turn_ended(self, text: str | None = None, failure: Cause | None = None) -> None:
        agent = self._agent
        _strings(text or "", failure.message if failure else "")
        if agent.closing or agent.record.is_done:
            return
        reply = "".join(self._reply).strip()
        self._reply.clear()
        self._is_back_at_work = False
        if not text and self._said_from is not None:
            text = agent.record.text.since(self._said_from).strip()
        text = text or reply
        if failure is None:
            self._heard(None)
        self._new_message()
        answer = agent.turn.answer
        agent.feed(Trigger(On.TURN_ENDED, text or "", failure))
        if reply and agent.turn.answer not in (answer, ""):
            self.text(reply)
        elif reply:
            agent.record.diagnostic(f"asked about its background work, the model said: {reply}")

    def text(self, text: str, parent: str | None = None) -> None:
        if type(text) is not str or parent is not None:
            _strings(text, parent or "")
        if not text:
            return
        now = self._heard(parent)
        record = self._calls.record
        if parent is None:
            if self._agent.phase is Phase.REPLYING and not self._is_back_at_work:
                self._reply.append(text)
                return
            if self._said_from is None:
                self._said_from = record.text.length
        elif watch := self._calls.open.get(parent):
            watch.said = text
        record.said(text, parent, now)

    def thinking(self, text: str, parent: str | None = None) -> None:
        _strings(text, parent or "")
        self._heard(parent)
        if text:
            self._agent.record.thought(text, parent)
        else:
            self._agent.record.heard()

    def activity(self, parent: str | None = None) -> None:
        self._heard(parent)
        self._agent.record.heard()

    def retrying(self, seconds: float, why: str) -> None:
        agent = self._agent
        seconds = min(_amount(seconds), LONGEST_WAIT)
        agent.silence.add(seconds)
        # The agent does not say whose request failed, so each subagent gets the time too.
        for watch in self._calls.open.values():
            if watch.silence:
                watch.silence.add(seconds)
        agent.turn.note_mishap(f"a request failed: {why}")
        news = f"the agent will try its provider again in {seconds:g} s: {why}"
        agent.record.diagnostic(news)
        if seconds:
            agent.record.wait_for_provider(seconds, news)

    def hook_started(self, name: str, call: str | None = None) -> None:
        _strings(name, call or "")
        if not self._agent.closing:
            self._agent.hooks.start(name, call)

    def hook_ended(self, call: str | None = None) -> None:
        self._agent.hooks.end(call)

    def call_started(self, call: ToolCall) -> bool:
        agent = self._agent
        call = _checked(call)
        agent.feed(_WORK_STARTED)
        if agent.record.is_done:
            return False
        holds_calls = agent.session.holds_calls
        if holds_calls and self._is_past_a_cap(call):
            return False
        if not agent.closing:
            self._heard(call.parent)
        if call.parent is None:
            if agent.phase is Phase.REPLYING:
                self._is_back_at_work = True
                self.text("".join(self._reply))
                self._reply.clear()
            self._new_message()
        if call.timeout and (known := self._calls.open.get(call.id)):
            _allow_declared_time(known, call.timeout)
        # It is recorded even if it is held back, since we cannot be sure that it was.
        self._calls.start(call)
        self._check_caps()
        # Code that cleans up as its agent closes may still make calls.
        return holds_calls or (not agent.closing and agent.failure is None)

    def call_progress(self, id: str) -> None:
        if watch := self._calls.open.get(id):
            watch.progress()

    def call_moved(self, id: str) -> None:
        self._calls.move(id)

    def call_released(self, id: str) -> None:
        self._calls.release(id)

    def call_ended(self, id: str, status: CallStatus, result: str = "") -> None:
        _strings(result)
        if status not in _ENDINGS:
            raise ValueError(f"a call cannot end as {status!r}")
        self._calls.end(id, status, result)

    def task_started(self, task: Task) -> None:
        _strings(task.id, task.description, task.parent or "")
        if task.timeout is not None:
            task = attrs.evolve(task, timeout=min(_amount(task.timeout), LONGEST_WAIT))
        self._calls.task_started(task)
        self._check_caps()

    def task_updated(self, id: str, status: TaskStatus | None) -> None:
        self._calls.task_updated(id, status)

    def usage(self, tokens: Tokens, cost: float | None = None) -> None:
        tokens = Tokens(*(int(_amount(n)) for n in (tokens.input, tokens.output, tokens.cached)))
        agent = self._agent.agent
        if (prices := agent.prices) and (agent.reports_tokens or prices.are_zero):
            cost = prices.cost_of(tokens)
        self._agent.record.spend(tokens, None if cost is None else float(_amount(cost)))
        self._check_caps()

    def account(self, name: str, *, is_metered: bool = False) -> None:
        _strings(name)
        self._agent.record.billed(name, is_metered=is_metered)

    def allowance(self, window: str, used: float) -> None:
        _strings(window)
        record = self._agent.record
        record.emit(events.Allowance(record.id, record.at, window, float(_amount(used))))

    def save(self, state: Any) -> None:
        self._agent.record.saved = state
        self._agent.record.changed()

    async def flush(self) -> None:
        await self._services.store.flush()

    def diagnostic(self, message: str, error: BaseException | None = None) -> None:
        self._agent.record.diagnostic(message, error)

    def warning(self, message: str) -> None:
        _strings(message)
        self._agent.record.decide("warn", message)

    async def explain_timeout(self, id: str) -> str | None:
        if watch := self._calls.open.get(id):
            return await watch.explain_timeout()
        await trio.lowlevel.checkpoint()
        return None

    async def permit(self, call: ToolCall) -> bool:
        if not self.call_started(call):
            await trio.lowlevel.checkpoint()
            return False
        return await permissions.permit(self._services, self._agent, call)

    async def ask(self, question: str, call: str | None = None) -> str | None:
        _strings(question)
        return await permissions.ask(self._services, self._agent, question, call)

    def _heard(self, parent: str | None) -> float:
        """Note a sign of life. Return the time, since reading it is much of what text costs."""
        agent = self._agent
        assignment = agent.assignment
        now = assignment.record.last_token_at = self._now()
        if assignment.provider_use and not assignment.provider_use.is_answered:
            assignment.provider_use.answered()
        if parent is None:
            if agent.phase in UNACKNOWLEDGED:
                self.turn_started()
            agent.silence.heard(now)
        elif watch := self._calls.open.get(parent):
            watch.heard()
        return now

    def _new_message(self) -> None:
        self._said_from = None
        self._agent.record.new_paragraph = True

    def _is_past_a_cap(self, call: ToolCall) -> bool:
        """A call that is sure to be held back is not counted."""
        agent = self._agent
        if call.id in self._calls.open:
            return False
        cap = agent.record.limits.calls
        if cap is not None and agent.record.tally.calls >= cap:
            agent.fail(Cause("cap", f"it reached its cap on calls: {cap} of {cap}"))
        return agent.failure is not None and agent.failure.kind == "cap"

    def _check_caps(self) -> None:
        if cause := self._agent.record.over_cap():
            self._agent.fail(cause)
