"""Tell when a job is really over: a turn that ends with work alive is often a wait."""

import math
from collections.abc import Callable

import attrs

from ..._core.agent_state import On, Trigger
from ..._core.background import Task
from ..._core.calls import Deadline
from ..._core.deadlines.policy import FIRST_LOOK
from ..._core.decision import Decision
from ..._core.diagnosis.evidence import Evidence, Sample
from ..._core.diagnosis.snapshot import Snapshot
from ..._core.diagnosis.stacks import Stacks
from ..._os import measuring
from ..._watchdog.watch import Watch
from . import wording
from .call import CallServices, CallWatch
from .calls import OpenCalls
from .question import Question

SETTLE = 3.0  # An agent begins a new turn within this many seconds of a background task's end.


class TaskWatch(Watch):
    """The watch on a background shell or monitor, from the moment that the model has answered.

    Its deadline is `linger`. To hand a task back is to mark it for our question to the model.
    """

    inspectable = True
    asks_tiebreaker = False
    kind = "shell"
    input = None
    abandoned = False
    """Whether it no longer keeps the job open, although it may still run."""

    def __init__(
        self, services: CallServices, calls: OpenCalls, task: Task, others_work: Callable[[], bool]
    ) -> None:
        self._others_work = others_work
        self._services = services
        self._watcher = services.watcher
        self._calls = calls
        self._record = calls.record
        self._task = task
        self.tool = f"background {task.kind}"

        now = services.watcher.timer.now()
        rules = services.watcher.policy.rules("shell", "shell")
        declared = calls.tasks.expires_at(task) - now
        seconds = self._record.limits.linger
        # A shell's timeout is only a limit, while a monitor is a deliberate wait for that long.
        if task.kind == "monitor" or not self._has_model:
            seconds = max(seconds, declared)
        # Without a model to tell, nothing is gained by ending a task before its time.
        first_look = seconds
        if self._has_model:
            first_look = min(seconds, max(FIRST_LOOK, rules.configured_floor))
        ceiling = max(seconds, declared, rules.ceiling)
        self.deadline = Deadline(seconds, seconds, ceiling, seconds, "limit", first_look=first_look)
        self.begin()

    def can_hand_back(self, *, overdue: bool) -> bool:
        return self._has_model and self.elapsed >= self.deadline.seconds

    def needs_model(self, *, overdue: bool) -> bool:
        """The model has answered, so even silent work that looks busy is worth a question."""
        is_faint = self.evidence is not None and self.evidence.finding == "working"
        return (
            self.looks.is_in_doubt if is_faint else self.looks.calls_for_hand_back(overdue=overdue)
        )

    @property
    def in_doubt(self) -> bool:
        return self.left_to_model and not self.stopped and self.looks.is_in_doubt

    async def inspect(self) -> Sample | None:
        return await self._services.control.inspect(self._task.id, self._record)

    async def read_stacks(self, snapshot: Snapshot, into: dict[int, Stacks], *, slow: bool) -> None:
        await measuring.read_stacks(snapshot, into, slow=slow)

    def may_stop_on_proof(self) -> bool:
        """A process that sleeps for ever may be holding a pipe or a lock for the other work."""
        return not self._others_work()

    def looked(self, evidence: Evidence) -> None:
        self._services.control.changed()

    def decided(self, decision: Decision) -> None:
        # With no model to tell, the task is left to the job's end, since other work may need it.
        if decision.action == "stop" and not self._has_model:
            return
        self._record.decision(attrs.evolve(decision, call=self._task.id))
        if decision.action == "stop":
            self._services.feed(Trigger(On.CALL_HUNG, f"the {self.tool} hung"))

    async def hand_back(self, evidence: Evidence) -> None:
        self.left_to_model = True
        self._services.control.changed()

    async def carry_out(self, stop: Decision) -> None:
        control = self._services.control
        id = self._task.id
        if self._has_model and not control.gave_up:
            note = wording.stopped(self._task.description, self.elapsed, stop.reason)
            await control.stop_work(
                id, note, lambda: id not in self._calls.tasks.live, self._record, looks=self.looks
            )
        self.abandoned = True
        control.changed()

    @property
    def _has_model(self) -> bool:
        return self._services.control.session.takes_questions


class BackgroundWait:
    """One stay of an agent in the BACKGROUND phase. The `LiveAgent` runs it, and cancels it.

    Work that is plainly getting somewhere, or waiting, keeps the job open. When all that is
    left is in doubt, the model is asked about it once.
    """

    def __init__(
        self, services: CallServices, calls: OpenCalls, *, linger: bool, question: Question | None
    ) -> None:
        """Without `linger` we wait for calls alone. `question` is the one just replied to."""
        self._control = services.control
        self._timer = services.watcher.timer
        self._services = services
        self._calls = calls
        self._linger = linger
        self._needed = question.needed if question else None
        self._began = self._timer.now()
        self._settles_at = -math.inf
        self._tasks: dict[str, TaskWatch] = {}
        self._names = dict(question.work) if question and question.needed else {}
        self._watches: dict[str, Watch] = {}

    async def run(self) -> Trigger:
        """Return the event that ends this stay."""
        try:
            while True:
                self._follow_work()
                if event := self._conclusion():
                    return event
                now = self._timer.now()
                times = (self._settles_at, self._may_ask_at, self._wakeup_by)
                with self._timer.move_on_at(min((t for t in times if t > now), default=math.inf)):
                    await self._control.wait_for_change()
        finally:
            self._forget_tasks()

    @property
    def _may_ask_at(self) -> float:
        return self._began + self._calls.record.limits.linger

    @property
    def _wakeup_by(self) -> float:
        """The time by which a wake-up that the model has scheduled will have given it a turn."""
        tasks = self._calls.tasks
        wakeups = [task for task in tasks.live.values() if task.kind == "wakeup" and self._linger]
        return max(map(tasks.expires_at, wakeups), default=-math.inf)

    def _follow_work(self) -> None:
        """Keep one watch on each task that the job has to wait for."""
        calls = self._calls
        if calls.background_ended:
            calls.background_ended = False
            self._settles_at = self._timer.now() + SETTLE
        for id in self._tasks.keys() - calls.tasks.live.keys():
            self._tasks.pop(id).end(returned=False)
        if any(not watch.left_to_model for watch in calls.open.values()):
            # A subagent may be using the shells, so their time starts only when it is done.
            self._forget_tasks()
        elif self._linger and calls.record.limits.linger and self._needed is not False:
            for id, task in calls.tasks.live.items():
                if id not in self._tasks and task.kind != "wakeup":
                    self._tasks[id] = TaskWatch(self._services, calls, task, self._any_works)
        for id, name in calls.background_work().items():
            watch = self._tasks.get(id) or calls.open.get(id)
            if watch and watch.kind != "subagent":
                self._names[id] = name
                self._watches[id] = watch

    def _any_works(self) -> bool:
        watches = (*self._tasks.values(), *self._calls.open.values())
        return any(w.evidence and w.evidence.finding in ("working", "waiting") for w in watches)

    def _conclusion(self) -> Trigger | None:
        calls = self._calls
        now = self._timer.now()
        if now < self._settles_at:
            return None
        if any(not watch.left_to_model or watch.stopped for watch in calls.open.values()):
            return None
        if self._needed is False:
            return self._dismiss()
        if news := self._unreported_endings():
            return Trigger(On.NOTIFY, wording.work_ended(news))
        if now < self._wakeup_by:
            return None

        live: dict[str, CallWatch | TaskWatch] = dict(calls.open)
        live |= {id: watch for id, watch in self._tasks.items() if not watch.abandoned}
        if not live:
            return Trigger(On.SETTLED)
        if self._needed or now < self._may_ask_at:
            return None
        if not all(watch.in_doubt for watch in live.values()):
            return None
        work = [(self._names[id], _last_seen(watch)) for id, watch in live.items()]
        return Trigger(On.ASK, wording.question(work))

    def _dismiss(self) -> Trigger:
        """The model does not need the work, which is left to end with the agent's process."""
        for id in list(self._calls.open):
            self._calls.dismiss(id)
        return Trigger(On.SETTLED)

    def _unreported_endings(self) -> list[tuple[str, str]]:
        """List the work that has ended without giving the model, which may be waiting, a turn."""
        session = self._control.session
        if not session.takes_questions:
            return []
        alive = self._calls.background_work()
        endings = []
        for id, name in self._names.items():
            watch = self._watches.get(id)
            is_over = id not in alive or (id in self._tasks and self._tasks[id].abandoned)
            if is_over and watch and watch.stopped:
                endings.append((name, f"it was stopped, because {watch.stopped.reason}"))
            elif is_over and not session.reports_endings:
                endings.append((name, "it ended by itself"))
        return endings

    def _forget_tasks(self) -> None:
        while self._tasks:
            _, watch = self._tasks.popitem()
            watch.end(returned=False)


def _last_seen(watch: Watch) -> str:
    if watch.evidence is None:
        return "we cannot see what it does"
    return watch.looks.account(watch.evidence.reason)
