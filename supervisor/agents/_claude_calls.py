"""Pair Claude Code's tool calls with its tasks, which have ids of their own."""

import os
from collections.abc import Callable
from typing import Any

import attrs
import psutil
import trio

from .._core.background import Task, TaskKind
from .._core.calls import ToolCall
from .._os import tree
from . import _claude_wire as wire
from ._interface import Report


@attrs.define
class _Task:
    id: str
    ours: str
    """The id by which the runtime knows it: a call's, or for a background agent the task's."""
    call: str | None
    kind: TaskKind
    description: str
    parent: str | None
    background: bool = False
    """Whether the model has gone on without it."""


class Calls:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.open: dict[str, ToolCall] = {}
        self._requested: dict[str, ToolCall] = {}
        self._denied: set[str] = set()
        self._tasks: dict[str, _Task] = {}
        self._by_our_id: dict[str, _Task] = {}
        self._by_call: dict[str, _Task] = {}
        self._new_task = trio.Event()

    @property
    def has_background_work(self) -> bool:
        return any(task.background for task in self._tasks.values())

    def parent(self, event: dict[str, Any]) -> str | None:
        """Our id for the subagent that an event comes from."""
        agent, call = event.get("agent_id"), event.get("parent_tool_use_id")
        if agent is None and call is None:
            return None
        task = self._tasks.get(agent or "") or self._by_call.get(call or "")
        return task.ours if task else call or agent

    def requested(self, call: ToolCall) -> None:
        """Announced by the model. It may wait long for its turn, so no clock starts."""
        if call.id not in self.open:
            self._requested[call.id] = call

    def begin(self, call: ToolCall) -> bool:
        if call.kind == "subagent":
            # Only its task says whether this call is the subagent, or merely launches one.
            self.requested(call)
            return True
        return self._start(call)

    def denied(self, id: str) -> None:
        self._denied.add(id)

    def asked_about(self, call: ToolCall) -> None:
        self._requested.pop(call.id, None)
        self.open.setdefault(call.id, call)

    def result(self, block: dict[str, Any], detail: Any, meta: dict[str, Any]) -> None:
        id = block["tool_use_id"]
        status = "denied" if id in self._denied else wire.result_status(block, meta)
        self._denied.discard(id)
        if (call := self._requested.pop(id, None)) and status != "cut_off":
            self._start(call)  # refused before its hook, as for bad input
        self.open.pop(id, None)
        detail = detail if isinstance(detail, dict) else {}
        task = self._by_call.get(id)
        if task and task.kind == "shell" and detail.get("timedOutAfterMs") and status == "ok":
            task.background = True
            self._report.call_moved(id)
            return
        self._report.call_ended(id, status, wire.text_of(block.get("content")))
        if task and not task.background:
            if detail.get("backgroundTaskId"):
                self._to_background(task)
            else:
                self._forget(task)

    def task_started(self, event: dict[str, Any]) -> None:
        id, call_id = event["task_id"], event.get("tool_use_id")
        call = self.open.get(call_id or "") or self._requested.get(call_id or "")
        kind = wire.task_kind(event.get("task_type") or "", call.tool if call else None)
        owner = self._tasks.get(event.get("parent_task_id") or "")
        parent = owner.ours if owner else call.parent if call else None
        description = str(event.get("description") or kind)
        task = _Task(id, call_id or id, call_id, kind, description, parent)
        self._tasks[id] = self._by_our_id[task.ours] = self._by_call[task.ours] = task
        # A call that the model waits for gets a task too, a shell after three seconds.
        waited_for = call is not None and call.kind == "shell" and not call.background
        background = event.get("is_backgrounded", not waited_for)
        if call and call.id in self._requested:
            launches = background and call.kind == "subagent"
            self._start(attrs.evolve(call, kind="other", background=True) if launches else call)
        if background:
            self._to_background(task)
        elif kind == "agent":
            self._report.activity(task.ours)
        self._new_task.set()
        self._new_task = trio.Event()

    def task_changed(self, id: str, change: dict[str, Any]) -> None:
        task = self._tasks.get(id)
        if task is None:
            return
        if change.get("is_backgrounded") and task.kind == "agent" and not task.background:
            self._to_background(task)
        status = wire.TASK_STATUSES.get(change.get("status"))
        if task.background:
            if status == "ended" and task.ours not in self.open:
                ending = wire.TASK_ENDINGS.get(change["status"], "cut_off")
                self._report.call_ended(task.ours, ending, str(change.get("summary") or ""))
            self._report.task_updated(task.ours, status)
        if status == "ended":
            self._forget(task)

    def task_progressed(self, id: str) -> None:
        if task := self._tasks.get(id):
            self._report.activity(task.ours)

    def turn_ended(self) -> None:
        """Forget the calls that can no longer run."""
        for calls in (self._requested, self.open):
            for id in [id for id, call in calls.items() if call.parent is None]:
                del calls[id]

    def in_background(self, id: str) -> bool:
        return id in self._by_our_id and self._by_our_id[id].background

    async def task_id(self, id: str) -> str | None:
        """Wait for the task by which a call can be stopped. None if it will have none."""
        while id not in self._by_our_id:
            if id not in self.open or self.open[id].kind != "shell":
                return None
            await self._new_task.wait()
        return self._by_our_id[id].id

    def selector(self, id: str, *, guess: bool = False) -> tree.Selector | None:
        """A shell's stdout is the file `tasks/<task id>.output`."""
        task = self._by_our_id.get(id)
        if task and task.kind in ("shell", "monitor"):
            return _writes_to(lambda name: name == task.id)
        if guess and id in self.open and self.open[id].kind == "shell":
            known = set(self._tasks)
            return _writes_to(lambda name: name not in known)
        return None

    def _start(self, call: ToolCall) -> bool:
        self._requested.pop(call.id, None)
        self.open[call.id] = call
        return self._report.call_started(call)

    def _to_background(self, task: _Task) -> None:
        task.background = True
        if task.kind == "agent":
            self._by_our_id.pop(task.ours, None)
            task.ours = task.id
            self._by_our_id[task.id] = task
        self._report.task_started(Task(task.ours, task.kind, task.description, task.parent))
        if task.kind == "agent" and task.call:
            self._report.activity(task.ours)  # we will see its events, so their lack is silence

    def _forget(self, task: _Task) -> None:
        self._tasks.pop(task.id, None)
        self._by_our_id.pop(task.ours, None)
        self._by_call.pop(task.call or task.id, None)


def _writes_to(is_wanted: Callable[[str], bool]) -> tree.Selector:
    def selector(process: psutil.Process) -> bool:
        folder, file = os.path.split(tree.stdout_path(process).removesuffix(" (deleted)"))
        name, extension = os.path.splitext(file)
        return os.path.basename(folder) == "tasks" and extension == ".output" and is_wanted(name)

    return selector
