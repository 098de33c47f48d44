"""An attempt's open calls and background tasks, and whose silence each one excuses."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import attrs
import trio

from .._core.background import Task, Tasks, TaskStatus
from .._core.calls import CallRecord, CallStatus, ToolCall
from .._core.decision import Decision
from .._core.events import Background
from .._core.evidence import Evidence, Sample
from .._watchdog.watch import Watch
from .silence import Silence

if TYPE_CHECKING:
    from .attempt import Attempt


class CallWatch(Watch):
    inspectable = True
    moved = False
    outlives_turn = False
    signalled = False
    """Whether the agent has been asked to stop it. Until then, it may yet finish."""
    excuses: Silence | None = None
    """The silence of the model that waits for it."""
    silence: Silence | None = None
    """A subagent's own, once we know that its events reach us."""
    said = ""

    def __init__(self, attempt: Attempt, call: ToolCall, owner: CallWatch | None) -> None:
        self._attempt, self._watcher = attempt, attempt.watcher
        self.call, self.owner = call, owner
        self.tool, self.kind, self.input = call.tool, call.kind, call.input
        self.inner: dict[CallWatch, None] = {}
        self.closed = trio.Event()
        self.deadline = self._watcher.policy.deadline(
            attempt.launch.cwd, call.tool, call.kind, call.command, call.timeout, call.background
        )
        self.journal = attempt.journal
        self.seq = self.journal.call_started(call, self.deadline)

    async def inspect(self) -> Sample | None:
        return await self._attempt.inspect(self.call.id)

    def working(self) -> str | None:
        return "a call inside it is open" if self.inner else None

    def since_last_token(self) -> float | None:
        return round(self._watcher.timer.now() - self._attempt.last_token_at, 3)

    def is_server(self, evidence: Evidence) -> bool:
        return self.moved and evidence.listening

    def decided(self, decision: Decision) -> None:
        self.journal.record(attrs.evolve(decision, call=self.call.id))
        if decision.action == "stop":
            self._attempt.stop_call(self)
        elif decision.action == "release":
            self._attempt.calls.release(self.call.id)

    def heard(self) -> None:
        """An event came from inside this subagent."""
        self.progress()
        if self.silence is None:
            self.silence = Silence(self._watcher, self._attempt.silence_limit, self._silent)
            self.silence.release()
        self.silence.heard(self._watcher.timer.now())
        if self.owner:
            self.owner.progress()

    def _silent(self, _: Evidence | None) -> None:
        self._condemn(self._attempt.count_silence("its model"))


class Calls:
    def __init__(self, attempt: Attempt, silence: Silence) -> None:
        self._attempt = attempt
        self._silence = silence
        self.open: dict[str, CallWatch] = {}
        self.tasks = Tasks()
        self.background_ended = False
        """Whether any has since the turn began, so that the agent may begin another."""

    def start(self, call: ToolCall, *, is_task: bool = False) -> None:
        if call.id in self.open:
            return
        # A nested agent can outlive its parent, so it has no owner.
        owner = None if is_task else self.open.get(call.parent or "")
        watch = self.open[call.id] = CallWatch(self._attempt, call, owner)
        watch.outlives_turn = is_task
        if owner:
            owner.heard()
            owner.inner[watch] = None
            watch.excuses = owner.silence
        elif call.parent is None and not is_task:
            watch.excuses = self._silence
        if watch.excuses:
            watch.excuses.hold()
        watch.begin()

    def move(self, id: str) -> None:
        if (watch := self.open.get(id)) and not watch.moved:
            watch.moved = watch.outlives_turn = True
            watch.journal.tally.tool_timeouts += 1
            self._stop_excusing(watch)

    def release(self, id: str) -> None:
        if (watch := self.open.get(id)) and not watch.stopped:
            call = watch.call
            self.task_started(Task(id, "shell", call.command or call.tool, call.parent))
            watch.outlives_turn = False
            self.end(id, "ok", "It went on running in the background.", sample=False)

    def end(self, id: str, status: CallStatus, result: str = "", *, sample: bool = True) -> None:
        watch = self.open.pop(id, None)
        if watch is None:
            return
        for inner in [inner for inner in watch.inner if not inner.outlives_turn]:
            self.end(inner.call.id, "cut_off")
        call, journal = watch.call, watch.journal
        if watch.stopped and (watch.signalled or status != "ok"):
            status = "stopped"
        elif self._attempt.cutting_off and status in ("error", "timeout"):
            status = "cut_off"  # it failed because of what we were doing to the agent
        elif status == "error" and call.timeout and watch.elapsed >= call.timeout:
            status = "timeout"
        journal.tally.tool_timeouts += status == "timeout" and not watch.moved
        duration = watch.end(returned=sample and status in ("ok", "error"))
        if watch.silence:
            watch.silence.hold()
        if watch.owner:
            del watch.owner.inner[watch]
            watch.owner.progress()
        self._stop_excusing(watch)
        self.background_ended |= watch.outlives_turn
        start = journal.running[watch.seq]
        record = CallRecord(
            call,
            status,
            result or watch.said,
            start.attempt,
            start.start,
            round(duration, 3),
            watch.deadline,
        )
        journal.call_ended(watch.seq, record)
        watch.closed.set()
        if id in self.tasks.live and call.kind == "subagent":
            self.task_updated(id, "idle" if status == "ok" else "ended")
        self._attempt.call_ended(record)

    def end_turn(self) -> None:
        for watch in list(self.open.values()):
            if not watch.outlives_turn and watch.owner is None:
                self.end(watch.call.id, "cut_off")

    def end_all(self) -> None:
        for id in list(self.open):
            self.end(id, "cut_off")
        before = dict(self.tasks.live)
        self.tasks.clear()
        self._tasks_changed(before)

    def task_started(self, task: Task) -> None:
        before = dict(self.tasks.live)
        self.tasks.start(task)
        self._tasks_changed(before)

    def task_updated(self, id: str, status: TaskStatus | None) -> None:
        before = dict(self.tasks.live)
        self.tasks.update(id, status)
        self._tasks_changed(before)

    @contextmanager
    def clock_stopped(self, id: str | None) -> Iterator[None]:
        """For one call and the subagents round it or, with no id, for every call."""
        watches = [self.open[id]] if id in self.open else list(self.open.values())
        while id in self.open and watches[-1].owner:
            watches.append(watches[-1].owner)
        for watch in watches:
            watch.pause()
        self._silence.hold()
        try:
            yield
        finally:
            self._silence.release()
            for watch in watches:
                watch.resume()

    def _stop_excusing(self, watch: CallWatch) -> None:
        if watch.excuses:
            watch.excuses.release()
            watch.excuses = None

    def _tasks_changed(self, before: dict[str, Task]) -> None:
        live = self.tasks.live
        if live == before:
            return
        for id, task in before.items():
            if id not in live:
                self.background_ended = True
                if task.kind == "agent":
                    self.end(id, "ok")
        for id, task in list(live.items()):
            if id not in before and task.kind == "agent":
                self._attempt.ensure_turn()
                call = ToolCall(id, "subagent", task.description, "subagent", background=True)
                self.start(attrs.evolve(call, parent=task.parent), is_task=True)
        journal = self._attempt.journal
        journal.emit(Background(journal.id, journal.at, self.tasks.liveness, tuple(live.values())))
        self._attempt.changed()
