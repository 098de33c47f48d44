"""Pair Claude Code's tool calls with its tasks, which have ids of their own."""

import os
import time
from typing import Any

import attrs
import trio

from ..._core.background import Task, TaskKind
from ..._core.calls import CallStatus, ToolCall
from ..._os import tree
from .._interface import Report
from . import wire


@attrs.define
class _Task:
    id: str
    ours: str
    """The id by which the runtime knows it: a call's, or for a background agent the task's."""
    call: str | None
    kind: TaskKind
    description: str
    parent: str | None
    timeout: float | None = None
    background: bool = False
    """Whether the model has gone on without it."""
    members: set[str] = attrs.Factory(set)
    """A workflow's agents, which have no tasks of their own."""


class Calls:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.open: dict[str, ToolCall] = {}
        self.began: dict[str, float] = {}
        """When each open call began, on the clock that processes' start times are on."""
        self._requested: dict[str, ToolCall] = {}
        self._denied: set[str] = set()
        self._hidden: set[str] = set()
        self._tasks: dict[str, _Task] = {}
        self._by_our_id: dict[str, _Task] = {}
        self._by_call: dict[str, _Task] = {}
        self._changed = trio.lowlevel.ParkingLot()

    @property
    def has_background_work(self) -> bool:
        return any(task.background for task in self._tasks.values())

    def parent(self, event: dict[str, Any]) -> str | None:
        """Our id for the subagent that an event comes from."""
        agent, call = event.get("agent_id"), event.get("parent_tool_use_id")
        if agent is None and call is None:
            return None
        task = self._tasks.get(agent or "") or self._by_call.get(call or "")
        task = task or next((t for t in self._tasks.values() if agent in t.members), None)
        return task.ours if task else call or agent

    def requested(self, call: ToolCall) -> None:
        """Announced by the model. It may wait long for its turn, so no clock starts."""
        # A forked command's calls are replayed once it is over.
        if call.id not in self.open and call.id not in self._hidden:
            self._requested[call.id] = call

    def begin(self, call: ToolCall, agent: str | None) -> bool:
        if agent is not None and not (agent in self._tasks and self._tasks[agent].call):
            self._hidden.add(call.id)
        if call.kind == "subagent":
            # Only its task says whether this call is the subagent, or merely launches one.
            self._requested[call.id] = call
            return True
        return self._start(call)

    def is_hidden(self, id: str) -> bool:
        """Whether we hear of a call only by its hooks, as in a workflow or a forked command."""
        return id in self._hidden

    def denied(self, id: str) -> None:
        self._denied.add(id)
        if id in self._hidden:
            self.result(id, "denied", "", None)

    def asked_about(self, call: ToolCall) -> None:
        self._requested.pop(call.id, None)
        self.open.setdefault(call.id, call)
        self.began.setdefault(call.id, time.time())

    def result(self, id: str, status: CallStatus, text: str, detail: Any) -> None:
        status = "denied" if id in self._denied else status
        if (call := self._requested.get(id)) and status != "cut_off":
            self._start(call)  # refused before its hook, as for bad input
        self._forget_call(id)
        detail = detail if isinstance(detail, dict) else {}
        task = self._by_call.get(id)
        if task and task.kind == "shell" and wire.was_moved(detail) and status == "ok":
            task.background = True
            self._report.call_moved(id)
            return
        self._report.call_ended(id, status, text)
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
        task = _Task(id, call_id or id, call_id, kind, description, parent, wire.task_timeout(call))
        self._tasks[id] = self._by_our_id[task.ours] = self._by_call[task.ours] = task
        self._changed.unpark_all()
        # A shell that the model waits for gets a task too. Its result says what became of it.
        waited_for = call is not None and call.kind == "shell" and not call.background
        background = not waited_for and event.get("is_backgrounded", True)
        if call and call.id in self._requested:
            launches = background and call.kind == "subagent"
            self._start(attrs.evolve(call, kind="other", background=True) if launches else call)
        if background:
            self._to_background(task)
        elif kind == "agent":
            self._in_foreground(task, call)

    def task_changed(self, id: str, change: dict[str, Any]) -> None:
        task = self._tasks.get(id)
        if task is None:
            return
        if change.get("is_backgrounded") and task.kind == "agent" and not task.background:
            self._to_background(task)
        status = wire.TASK_STATUSES.get(change.get("status"))
        result_is_due = task.call is not None and (task.ours in self.open or not task.background)
        if status == "ended" and not result_is_due:
            ending = wire.TASK_ENDINGS.get(change["status"], "cut_off")
            self._report.call_ended(task.ours, ending, str(change.get("summary") or ""))
        if task.background:
            self._report.task_updated(task.ours, status)
        if status == "ended":
            self._forget(task)

    def task_progressed(self, event: dict[str, Any]) -> None:
        if task := self._tasks.get(event["task_id"]):
            self._report.activity(task.ours)
            steps = event.get("workflow_progress") or ()
            task.members.update(step["agentId"] for step in steps if step.get("agentId"))

    def turn_ended(self) -> None:
        self._forget_calls_of(None)
        self._hidden &= {*self.open, *self._requested}

    def can_move(self, id: str) -> bool:
        """Only a shell that has a task can be moved to the background."""
        task = self._by_our_id.get(id)
        return task is not None and task.kind == "shell" and not task.background

    def in_background(self, id: str) -> bool:
        return id in self._by_our_id and self._by_our_id[id].background

    async def task_id(self, id: str) -> str | None:
        """Wait for the task by which a call can be stopped. None if it will have none."""
        while id not in self._by_our_id:
            if id not in self.open or self.open[id].kind != "shell":
                return None
            await self._changed.park()
        return self._by_our_id[id].id

    def selector(self, id: str) -> tree.Selector | None:
        """A shell's stdout is the file `tasks/<task id>.output`."""
        task = self._by_our_id.get(id)
        if task is None or task.kind not in ("shell", "monitor"):
            return None
        return lambda process: _task_of(process) == task.id

    def guess(self, id: str, agent: int | None) -> tree.Selector | None:
        """For a shell that has no task yet, or whose stdout leads elsewhere: any that is nobody's.

        It may pick too much, so it serves for evidence and never for a kill.
        """
        work = self._by_our_id.get(id) or self.open.get(id)
        if work is None or work.kind not in ("shell", "monitor"):
            return None
        known = set(self._tasks)
        return lambda process: process.ppid() == agent and _task_of(process) not in known

    def _start(self, call: ToolCall) -> bool:
        self._requested.pop(call.id, None)
        self.open[call.id] = call
        self.began[call.id] = time.time()
        return self._report.call_started(call)

    def _in_foreground(self, task: _Task, call: ToolCall | None) -> None:
        """A forked skill is a subagent too, and must not be held to a quick tool's ceiling."""
        if call is None or call.kind != "subagent":
            self._report.call_ended(task.ours, "ok", "It started a subagent.")
            self._start(
                ToolCall(task.ours, "subagent", task.description, "subagent", parent=task.parent)
            )
        self._report.activity(task.ours)

    def _to_background(self, task: _Task) -> None:
        task.background = True
        if task.kind == "agent":
            self._by_our_id.pop(task.ours, None)
            task.ours = task.id
            self._by_our_id[task.id] = task
        self._report.task_started(
            Task(task.ours, task.kind, task.description, task.parent, task.timeout)
        )
        if task.kind == "agent" and task.call:
            self._report.activity(task.ours)  # we will see its events, so their lack is silence

    def _forget(self, task: _Task) -> None:
        self._tasks.pop(task.id, None)
        self._by_our_id.pop(task.ours, None)
        self._by_call.pop(task.call or task.id, None)
        self._forget_calls_of(task.ours)

    def _forget_calls_of(self, parent: str | None) -> None:
        """They can no longer run."""
        for call in [*self._requested.values(), *self.open.values()]:
            if call.parent == parent:
                self._forget_call(call.id)
                self._hidden.discard(call.id)

    def _forget_call(self, id: str) -> None:
        self._requested.pop(id, None)
        self.open.pop(id, None)
        self.began.pop(id, None)
        self._denied.discard(id)
        self._changed.unpark_all()


def is_shell(process: tree.Process) -> bool:
    return _task_of(process) is not None


def _task_of(process: tree.Process) -> str | None:
    folder, file = os.path.split(tree.stdout_path(process).removesuffix(" (deleted)"))
    name, extension = os.path.splitext(file)
    return name if os.path.basename(folder) == "tasks" and extension == ".output" else None
