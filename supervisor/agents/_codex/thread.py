"""One of Codex's threads: the conversation itself, or a subagent's.

Codex has no timeout for a command. After some seconds it yields: the model goes on, and the item
stays open. Nothing shows that the model is polling a command until that poll is over. So a command
that has yielded stays an open call until the model turns to another tool or ends its turn. Then it
is background work, unless the model polls it again.
"""

from typing import Literal

import attrs

from ..._core.calls import CallStatus, ToolCall
from ..._core.diagnosis.novelty import TAIL
from ..._core.outcome import Cause
from .._interface import Report
from .._jsonrpc import Json
from . import wire

_SPEECH = ("agentMessage", "plan")
_THOUGHT = ("reasoning", "contextCompaction")


@attrs.define
class Item:
    """A call that Codex has not yet ended."""

    call: ToolCall
    process: str | None = None
    """Codex's own number for a command, which is no pid."""
    state: Literal["running", "asking", "yielded", "released"] = "running"
    output: str = ""
    """The end of what a command has printed."""


class Thread:
    def __init__(self, report: Report, id: str, *, is_subagent: bool) -> None:
        self._report = report
        self.id = self.name = id
        self.parent = id if is_subagent else None
        """What its events carry as their parent."""
        self.turn: str | None = None
        self.interrupted = False
        self.items: dict[str, Item] = {}
        self._answer = ""
        self._speaking: str | None = None
        self._counted: object = None
        self._hooks: dict[str, str] = {}
        self.cut_off_by: Cause | None = None
        """What a hook said as it stopped this turn, unless the model has gone on since."""

    def turn_started(self, id: str) -> None:
        self.turn, self.interrupted, self._answer, self._speaking = id, False, "", None
        self.cut_off_by = None

    def turn_ended(self, failure: Cause | None) -> None:
        self.turn = None
        if self._hooks:
            self._hooks.clear()
            self._report.hook_ended()
        self._release_yielded()
        self.items = {id: item for id, item in self.items.items() if item.state == "released"}
        if self.parent is None:
            self._report.turn_ended(self._answer, failure)
            return
        if failure:
            ending: CallStatus = "cut_off" if self.interrupted else "error"
            self._report.call_ended(self.id, ending, failure.message)
        else:
            self._report.call_ended(self.id, "ok", self._answer)
        self._report.task_updated(self.id, "ended")

    def hook_started(self, run: Json) -> None:
        """Codex runs a call's hooks before and after its item, so they hold up no open call."""
        if run["executionMode"] == "sync" and self.parent is None:
            self._hooks[run["id"]] = run["eventName"]
            self._report.hook_started(run["eventName"])

    def hook_completed(self, run: Json) -> None:
        if self._hooks.pop(run["id"], None) and not self._hooks:
            self._report.hook_ended()
        self.cut_off_by = wire.hook_failure(run) or self.cut_off_by

    def item_started(self, item: Json) -> None:
        self.cut_off_by = None
        if item["type"] in (*_SPEECH, *_THOUGHT):
            self._report.activity(self.parent)
        elif (call := wire.tool_call(item, self.parent)) and call.id not in self.items:
            if call.tool != "sleep":  # which is a way of waiting for them
                self._release_yielded()
            self._answer, self._speaking = "", None
            self._report.call_started(call)
            self.items[call.id] = Item(call, item.get("processId"))

    def item_completed(self, item: Json) -> None:
        id = item["id"]
        if item["type"] in _SPEECH:
            if self._speaking != id:  # it came whole
                self.say(id, item["text"])
            # An asynchronous message is an aside to the user, after which the model works on.
            if item.get("delivery") != "async" or not self._answer:
                self._answer = item["text"]
        elif item["type"] in _THOUGHT:
            self._report.activity(self.parent)
        elif known := self.items.pop(id, None):
            if known.state == "released":
                self._report.task_updated(id, "ended")
            self._report.call_ended(id, *wire.ending(item))

    def say(self, item: str, text: str) -> None:
        gap = "\n\n" if self._speaking not in (None, item) else ""
        self._speaking = item
        self._report.text(gap + text, self.parent)

    def step_ended(self, turn: str, usage: Json) -> None:
        """A model request and its calls are over, so any command that is open has yielded."""
        # The last count is repeated on a resume and round a compaction.
        total, counted = usage["total"], self._counted
        self._counted = total
        if turn != self.turn or total == counted:
            return
        for item in self.items.values():
            if item.call.kind == "shell" and item.state == "running" and not self.interrupted:
                item.state = "yielded"
                self._report.call_moved(item.call.id)
        self._report.activity(self.parent)
        self._report.usage(wire.tokens(usage["last"]))

    def printed(self, id: str, text: str) -> None:
        if item := self.items.get(id):
            item.output = (item.output + text)[-TAIL:]

    def polled(self, id: str, stdin: str) -> None:
        item = self.items.get(id)
        if item and item.state == "released" and self.turn and not self.interrupted:
            # Under another name, since what is left of it says nothing of how long it takes.
            item.call, item.state = attrs.evolve(item.call, tool="write_stdin"), "yielded"
            self._report.task_updated(id, "ended")
            self._report.call_started(item.call)
            self._report.call_moved(id)
        if stdin:  # the model is using it, as it would a debugger
            self._report.call_progress(id)

    def forget_background_work(self) -> None:
        while self.items:
            self._report.task_updated(self.items.popitem()[0], "ended")

    def _release_yielded(self) -> None:
        for item in self.items.values():
            if item.state == "yielded":
                item.state = "released"
                self._report.call_released(item.call.id)
