"""Which of an agent's background tasks are live."""

from typing import Literal

import attrs

TaskKind = Literal["agent", "shell", "monitor", "bookkeeping", "wakeup"]
"""What a background task is. One of the kind ``bookkeeping`` never holds a job open."""
TaskStatus = Literal["running", "idle", "ended"]
"""How a background task stands. An ``idle`` one may run again."""
Liveness = Literal["working", "monitoring"]


@attrs.frozen
class Task:
    """Work that an agent runs in the background, while its model goes on."""

    id: str
    """The agent's own id for it."""
    kind: TaskKind = "agent"
    """A type that we don't know counts as an agent: waiting for it is the safer mistake."""
    description: str = ""
    """What it does, in the agent's words."""
    parent: str | None = None
    """The subagent that started it."""
    timeout: float | None = None
    """How many seconds it says that it may take. For a wake-up, by when it will have come."""


class Tasks:
    """The background tasks of one agent."""

    def __init__(self) -> None:
        self.live: dict[str, Task] = {}
        self._idle: dict[str, Task] = {}
        self._started: dict[str, float] = {}

    def start(self, task: Task, now: float = 0.0) -> None:
        # A subagent's shells are part of it. An agent that it starts is not, and can outlive it.
        if task.kind == "agent" or (task.kind != "bookkeeping" and task.parent is None):
            self._idle.pop(task.id, None)
            self.live[task.id] = task
            self._started[task.id] = now

    def update(self, id: str, status: TaskStatus | None) -> None:
        """Only a status changes anything, and nothing revives a task that has ended."""
        if status and (task := self.live.pop(id, None) or self._idle.pop(id, None)):
            if status == "running":
                self.live[id] = task
            elif status == "idle":
                self._idle[id] = task
            else:
                del self._started[id]

    def expires_at(self, task: Task) -> float:
        """Return when a live task's declared timeout runs out."""
        return self._started[task.id] + (task.timeout or 0.0)

    def clear(self) -> None:
        self.live.clear()
        self._idle.clear()
        self._started.clear()

    @property
    def liveness(self) -> Liveness | None:
        if any(task.kind == "agent" for task in self.live.values()):
            return "working"
        return "monitoring" if self.live else None
