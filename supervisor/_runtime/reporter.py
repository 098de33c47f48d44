"""Take in what an adapter reports. Its values come from an agent, so their types are checked."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, get_args

import attrs
import trio

from .._core.background import Task, TaskStatus
from .._core.calls import CallStatus, Kind, ToolCall
from .._core.outcome import Cause, Tokens
from . import permissions

if TYPE_CHECKING:
    from .attempt import Attempt

LONGEST_WAIT = 86_400.0  # that an agent can declare or announce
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


class Reporter:
    """The runtime's side of `agents.Report`, which documents each method."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._now = attempt.watcher.timer.now
        self._said_from: int | None = None  # where in the job's text the latest message began

    def conversation(self, id: str) -> None:
        _strings(id)
        self._attempt.hooks.conversation(id)

    def turn_started(self) -> None:
        if not self._attempt.closing:
            self._attempt.turn_started()

    def turn_ended(self, text: str | None = None, failure: Cause | None = None) -> None:
        attempt, journal = self._attempt, self._attempt.journal
        _strings(text or "", failure.message if failure else "")
        if attempt.closing or journal.state == "done":
            return
        if not text and self._said_from is not None:
            text = journal.text.since(self._said_from).strip()
        if failure is None:
            self._heard(None)
        self._new_message()
        attempt.turn_ended(text or "", failure)

    def text(self, text: str, parent: str | None = None) -> None:
        if type(text) is not str or parent is not None:
            _strings(text, parent or "")
        if text:
            now, attempt = self._heard(parent), self._attempt
            if parent is None:
                if self._said_from is None:
                    self._said_from = attempt.journal.text.length
            elif watch := attempt.calls.open.get(parent):
                watch.said = text
            attempt.journal.said(text, parent, now)

    def thinking(self, text: str, parent: str | None = None) -> None:
        _strings(text, parent or "")
        if text:
            self._heard(parent)
            self._attempt.journal.thought(text, parent)

    def activity(self, parent: str | None = None) -> None:
        self._heard(parent)

    def retrying(self, seconds: float, why: str) -> None:
        attempt, seconds = self._attempt, min(_amount(seconds), LONGEST_WAIT)
        attempt.silence.add(seconds)
        for watch in attempt.calls.open.values():
            if watch.silence:  # it does not say whose request failed
                watch.silence.add(seconds)
        attempt.mishaps.append(f"a request failed: {why}")
        attempt.journal.diagnostic(f"the agent will try its provider again in {seconds:g} s: {why}")

    def call_started(self, call: ToolCall) -> bool:
        attempt, call = self._attempt, _checked(call)
        attempt.ensure_turn()
        if attempt.journal.state == "done":
            return False
        if not attempt.closing:
            self._heard(call.parent)
        if call.parent is None:
            self._new_message()
        # Recorded even if it is held back, since we cannot be sure that it was.
        attempt.calls.start(call)
        self._check_caps()
        return not attempt.closing and attempt.failure is None

    def call_progress(self, id: str) -> None:
        if watch := self._attempt.calls.open.get(id):
            watch.progress()

    def call_moved(self, id: str) -> None:
        self._attempt.calls.move(id)

    def call_released(self, id: str) -> None:
        self._attempt.calls.release(id)

    def call_ended(self, id: str, status: CallStatus, result: str = "") -> None:
        _strings(result)
        if status not in _ENDINGS:
            raise ValueError(f"a call cannot end as {status!r}")
        self._attempt.calls.end(id, status, result)

    def task_started(self, task: Task) -> None:
        _strings(task.id, task.description, task.parent or "")
        self._attempt.calls.task_started(task)
        self._check_caps()

    def task_updated(self, id: str, status: TaskStatus | None) -> None:
        self._attempt.calls.task_updated(id, status)

    def usage(self, tokens: Tokens, cost: float | None = None) -> None:
        tokens = Tokens(*(int(_amount(n)) for n in (tokens.input, tokens.output, tokens.cached)))
        self._attempt.journal.spend(tokens, None if cost is None else float(_amount(cost)))
        self._check_caps()

    def save(self, state: Any) -> None:
        self._attempt.journal.saved = state
        self._attempt.journal.changed()

    def diagnostic(self, message: str) -> None:
        self._attempt.journal.diagnostic(message)

    async def permit(self, call: ToolCall) -> bool:
        if not self.call_started(call):
            await trio.lowlevel.checkpoint()
            return False
        return await permissions.permit(self._attempt, call)

    async def ask(self, question: str, call: str | None = None) -> str | None:
        _strings(question)
        return await permissions.ask(self._attempt, question, call)

    def _heard(self, parent: str | None) -> float:
        """Return the time, since reading it is much of what a piece of text costs."""
        attempt = self._attempt
        now = attempt.last_token_at = self._now()
        if attempt.hooks.answered:
            attempt.hooks.answered()
            attempt.hooks.answered = None
        if parent is None:
            if attempt.awaiting:
                self.turn_started()
            attempt.silence.heard(now)
        elif watch := attempt.calls.open.get(parent):
            watch.heard()
        return now

    def _new_message(self) -> None:
        self._said_from = None
        self._attempt.journal.new_paragraph = True

    def _check_caps(self) -> None:
        if cause := self._attempt.journal.over_cap():
            self._attempt.fail(cause)
