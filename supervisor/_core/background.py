"""Which of an agent's background tasks are live."""

from typing import Literal

import attrs

TaskKind = Literal["agent", "shell", "monitor", "bookkeeping"]
TaskStatus = Literal["running", "idle", "ended"]
Liveness = Literal["working", "monitoring"]


@attrs.frozen
class Task:
    id: str
    kind: TaskKind = "agent"
    """A type that we don't know counts as an agent: waiting for it is the safer mistake."""
    description: str = ""
    parent: str | None = None
    """The subagent that started it."""


class Tasks:
    def __init__(self) -> None:
        self.live: dict[str, Task] = {}
        self._idle: dict[str, Task] = {}

    def start(self, task: Task) -> None:
        # A subagent's shells are part of it. An agent that it starts is not, and can outlive it.
        if task.kind == "agent" or (task.kind != "bookkeeping" and task.parent is None):
            self._idle.pop(task.id, None)
            self.live[task.id] = task

    def update(self, id: str, status: TaskStatus | None) -> None:
        """Only a status changes anything, and nothing revives a task that has ended."""
        if status and (task := self.live.pop(id, None) or self._idle.pop(id, None)):
            if status == "running":
                self.live[id] = task
            elif status == "idle":
                self._idle[id] = task

    def clear(self) -> None:
        self.live.clear()
        self._idle.clear()

    @property
    def liveness(self) -> Liveness | None:
        if any(task.kind == "agent" for task in self.live.values()):
            return "working"
        return "monitoring" if self.live else None
