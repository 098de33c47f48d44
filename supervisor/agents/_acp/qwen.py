"""Qwen Code's subagents, which by default run in the background and outlast their turn.

When one ends, Qwen Code gives its model a turn that we did not prompt. It announces that turn with
methods of its own.
"""

from ..._core.background import Task
from .._interface import Report
from .._jsonrpc import Json
from . import wire

START_TURN = "_qwencode/start_turn"
END_TURN = "_qwencode/end_turn"
MODE_CHANGED = "qwen/notify/session/mode-update"


def is_news(update: Json) -> bool:
    """Whether a message is Qwen Code's own word on background work, and not its model's."""
    source = wire.meta_of(update).get("source")
    return source in ("background_task_completed", "background_notification")


class Subagents:
    """Reports each such subagent as a task, so that the job stays open for it."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._launched_by: set[str] = set()

    def on_call(self, update: Json) -> None:
        result = update.get("rawOutput")
        if not isinstance(result, dict) or result.get("type") != "task_execution":
            return
        call = update["toolCallId"]
        if result.get("status") == "background" and call not in self._launched_by:
            self._launched_by.add(call)
            description = result.get("taskDescription") or "a subagent"
            self._report.task_started(Task(_task_id(call), "agent", description))

    def on_news(self, update: Json) -> None:
        task = wire.meta_of(update).get("backgroundTask") or {}
        call = task.get("toolUseId")
        if call in self._launched_by and task.get("status") != "running":
            self._launched_by.remove(call)
            self._report.task_updated(_task_id(call), "ended")


def _task_id(call: str) -> str:
    return f"{call}:background"
