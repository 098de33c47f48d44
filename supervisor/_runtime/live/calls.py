"""An agent's open calls and background tasks, and whose silence each one excuses."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..._core.agent_state import On, Trigger
from ..._core.background import Task, Tasks, TaskStatus
from ..._core.calls import CallStatus, ToolCall
from ..._core.events import Background
from ..record import Recorder
from .call import CallServices, CallWatch
from .silence import Silence


class OpenCalls:
    """Sees that each call which starts is watched, and ends exactly once. A `LiveAgent` owns it."""

    def __init__(self, services: CallServices, silence: Silence, record: Recorder) -> None:
        self._services = services
        self._feed = services.feed
        self._silence = silence
        self.record = record
        """Where new calls are recorded. An open call stays with the job that began it."""
        self.open: dict[str, CallWatch] = {}
        self.tasks: Tasks = Tasks()
        self.cutting_off = False
        """Whether we are ending the turn or the agent, so that a call's failure is our doing."""
        self.background_ended: bool = False
        """Whether background work has ended since the turn began, which may start another."""

    def start(self, call: ToolCall, *, is_task: bool = False) -> None:
        if call.id in self.open:
            return
        # A nested agent can outlive its parent, so it has no owner.
        owner = None if is_task else self.open.get(call.parent or "")
        watch = CallWatch(self._services, self.record, call, owner, self.release)
        self.open[call.id] = watch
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
        """The model has gone on, while the call stays open."""
        watch = self.open.get(id)
        if watch and not watch.moved:
            watch.note_moved()
            self._stop_excusing(watch)
            self._services.control.changed()

    def release(
        self,
        id: str,
        status: CallStatus = "ok",
        result: str = "It went on running in the background.",
    ) -> None:
        """Turn a call into a background task, which has no deadline."""
        watch = self.open.get(id)
        if watch and not watch.stopped:
            call = watch.call
            self.task_started(Task(id, "shell", call.command or call.tool, call.parent))
            watch.outlives_turn = False
            self.end(id, status, result, learn=False)

    def dismiss(self, id: str) -> None:
        """The model has no more use for a call, which runs on only until the agent's end."""
        self.release(id, "cut_off", "It had not finished when its job was over, and was ended.")

    def end(self, id: str, status: CallStatus, result: str = "", *, learn: bool = True) -> None:
        watch = self.open.pop(id, None)
        if watch is None:
            return
        for inner in list(watch.inner):
            if not inner.outlives_turn:
                self.end(inner.call.id, "cut_off")
        status = self._true_status(watch, status)
        if status == "timeout" and not watch.moved:
            watch.record.tally.tool_timeouts += 1
        duration = watch.end(returned=learn and status in ("ok", "error"))
        if watch.silence:
            watch.silence.hold()
        if watch.owner:
            del watch.owner.inner[watch]
            watch.owner.progress()
        self._stop_excusing(watch)
        self.background_ended |= watch.outlives_turn
        ended = watch.record.call_ended(watch.seq, status, result or watch.said, duration)
        watch.closed.set()
        if id in self.tasks.live and watch.kind == "subagent":
            self.task_updated(id, "idle" if status == "ok" else "ended")
        self._feed(Trigger(On.CALL_ENDED, record=ended))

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
        self.tasks.start(task, self._services.watcher.timer.now())
        self._tasks_changed(before)

    def task_updated(self, id: str, status: TaskStatus | None) -> None:
        before = dict(self.tasks.live)
        self.tasks.update(id, status)
        self._tasks_changed(before)

    def background_work(self) -> dict[str, str]:
        """Describe, by its id, each call and task that runs while the model goes on."""
        work = {id: str(watch.call) for id, watch in self.open.items() if watch.moved}
        for id, task in self.tasks.live.items():
            work[id] = task.description or task.kind
        return work

    @contextmanager
    def clock_stopped(self, id: str | None) -> Iterator[None]:
        """Stop the clocks of one call and the subagents round it or, with no id, of every call."""
        watches = list(self.open.values())
        if id in self.open:
            watches = [self.open[id]]
            while owner := watches[-1].owner:
                watches.append(owner)
        for watch in watches:
            watch.pause()
        self._silence.hold()
        try:
            yield
        finally:
            self._silence.release()
            for watch in watches:
                watch.resume()

    def _true_status(self, watch: CallWatch, reported: CallStatus) -> CallStatus:
        """An agent reports an error where we know that it was a stop, a cut or a timeout."""
        timeout = watch.call.timeout
        if watch.stopped and (watch.signalled or reported != "ok"):
            return "stopped"
        if self.cutting_off and reported in ("error", "timeout"):
            return "cut_off"
        if reported == "error" and timeout and watch.elapsed >= timeout:
            return "timeout"
        return reported

    def _stop_excusing(self, watch: CallWatch) -> None:
        if watch.excuses:
            watch.excuses.release()
            watch.excuses = None

    def _tasks_changed(self, before: dict[str, Task]) -> None:
        """A task that is an agent is also an open call, so that it has a deadline."""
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
                self._feed(Trigger(On.WORK_STARTED))
                call = ToolCall(
                    id,
                    "subagent",
                    task.description,
                    "subagent",
                    background=True,
                    parent=task.parent,
                )
                self.start(call, is_task=True)
        record = self.record
        record.emit(Background(record.id, record.at, self.tasks.liveness, tuple(live.values())))
        self._feed(Trigger(On.WORK_CHANGED))
