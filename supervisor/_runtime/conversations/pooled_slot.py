"""The slot of a conversation: its jobs take it in order, and its process stays between them."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Literal

import attrs
import trio

from ..._core.checkpoint import quote_output
from ..._core.events import State
from ..._core.loops import LoopDetector
from ..._core.outcome import Outcome
from ..._os.project import project_of
from ..._store import conversations
from ..._store.log import JobPlace
from ..._watchdog.context import run_in_context
from ..._watchdog.timer import Countdown
from ...agents import Agent, Launch
from ..jobs.caller import Caller
from ..jobs.handle import JobHandle
from ..jobs.runner import Runner
from ..jobs.slot import AgentSlot
from ..jobs.spec import Job, launch_for, preflight
from ..live.agent import Assignment, LiveAgent
from ..pending import Ask
from .pool import Pool

RECAP_TURNS = 10
HISTORY_TURNS = 100
UNPROMPTED = "Deal with the background work that has just reported back."


@attrs.frozen
class ConversationStatus:
    """How a conversation stands."""

    name: str
    """Its key, with the parts joined by slashes."""
    state: State | Literal["idle", "asleep"]
    """The state of its turn. Between turns it is ``idle`` with a process, and else ``asleep``."""
    queued: int = 0
    """Messages behind the one that is being served."""
    pid: int | None = None
    """The id of its agent's process, if it has one."""
    conversation_id: str | None = None
    """The agent's own id, which `/clear` changes."""


class PooledSlot(AgentSlot):
    """One conversation, as the runtime and a team see it. The `Directory` owns it.

    An app holds a `Conversation`, which is the public part of this.
    """

    keeps_process = True

    def __init__(
        self,
        runner: Runner,
        nursery: trio.Nursery,
        pool: Pool,
        *,
        key: str,
        name: str,
        template: Job,
        conversation_id: str | None,
        may_have_leftovers: bool,
    ) -> None:
        super().__init__(
            runner.services,
            nursery,
            key,
            conversation_id=conversation_id,
            may_have_leftovers=may_have_leftovers,
        )
        self.name = name
        self.template = template
        """The settings of each job. Only its prompt differs from one message to the next."""
        self.queue: deque[JobHandle] = deque()
        self._runner = runner
        self._pool = pool
        self._observers: list[Callable[[], object]] = []
        self._changed = trio.lowlevel.ParkingLot()
        self._is_next: dict[JobHandle, trio.Event] = {}
        self._idle = Countdown(runner.services.watcher.timer, self._time_out)

    # What a `Conversation` and a team call.

    def start(
        self,
        job: Job,
        *,
        key: str | None = None,
        forward: Ask | None = None,
        unprompted: bool = False,
    ) -> JobHandle:
        """Queue a job. `key` is for one whose row is named before it is made."""
        place = JobPlace(key or JobPlace().key, conversation=self.name)
        caller = Caller(has_admitted=True, slot=self, forward=forward, unprompted=unprompted)
        self.queue.append(handle := self._runner.start(job, place=place, caller=caller))
        return handle

    async def resume(self, key: str, job: Job, *, forward: Ask | None = None) -> JobHandle:
        """Queue a job again that was cut off."""
        caller = Caller(has_admitted=True, slot=self, forward=forward)
        self.queue.append(handle := await self._runner.resume(key, job, caller=caller))
        return handle

    async def wake(self) -> None:
        job = self.template

        def look_at_disk() -> str:
            preflight(job)
            return project_of(launch_for(job).cwd)

        project = await self._services.clock.run_blocking(look_at_disk)
        if self.queue or self.live:
            return
        # This job is over before it begins. It holds the slot, and nothing of it is stored.
        placeholder = self._runner.handle_for(attrs.evolve(job, id=self.name), JobPlace(), Caller())
        placeholder.record.state = "done"
        self.queue.append(placeholder)
        try:
            await self.claim(placeholder)
            await self.end_leftovers(job.agent)
            launch = attrs.evolve(launch_for(job), resume=self.conversation_id)
            await self.occupy(job.agent, launch, project, Assignment(placeholder.record))
        finally:
            self.release(placeholder)

    async def sleep(self) -> None:
        await trio.lowlevel.checkpoint()
        while self.queue:
            await self._changed.park()
        await self.vacate()

    def waiting(self) -> AbstractContextManager[None]:
        """Stop the agent's clocks, while it waits for another agent."""
        if self.live is None:
            return nullcontext()
        # One that waits again and again is polling, although each call has the same result.
        self.live.turn.loops = LoopDetector()
        return self.live.waiting()

    @contextmanager
    def observe(self, observer: Callable[[], object]) -> Iterator[None]:
        """Call `observer` after any change. It must not block or raise."""
        self._observers.append(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)

    @property
    def busy(self) -> bool:
        return any(handle.state != "done" for handle in self.queue)

    @property
    def status(self) -> ConversationStatus:
        live = self.live
        state: State | Literal["idle", "asleep"] = "asleep"
        if self.queue:
            state = self.queue[0].state
            if state == "done":  # It is being woken, or its outcome is being stored.
                state = "working"
        elif live:
            state = "idle" if self.is_idle else "monitoring"
        pid = live.session.pid if live else None
        behind = max(0, len(self.queue) - 1)
        return ConversationStatus(self.name, state, behind, pid, self.conversation_id)

    # What the pool asks.

    @property
    def has_jobs(self) -> bool:
        return bool(self.queue)

    @property
    def has_process(self) -> bool:
        return self.agent is not None and not self.agent.closed.is_set()

    @property
    def is_waiting(self) -> bool:
        return bool(self.queue) and self.queue[0].state == "waiting"

    @property
    def is_idle(self) -> bool:
        return not self.queue and not (self.live and self.live.calls.tasks.live)

    # What its jobs and its agent call.

    async def claim(self, handle: JobHandle) -> None:
        if self.queue[0] is not handle:
            await self._is_next.setdefault(handle, trio.Event()).wait()
        await self._services.spacing.line_up(handle.id)
        await self._pool.admit(self)

    async def occupy(
        self, agent: Agent, launch: Launch, project: str, assignment: Assignment
    ) -> LiveAgent:
        # The agent outlives this job, so it must not keep the context variables of its sender.
        occupy = partial(super().occupy, agent, launch, project, assignment)
        return await run_in_context(self._services.context, occupy)

    def release(self, handle: JobHandle) -> None:
        self.queue.remove(handle)
        self._is_next.pop(handle, None)
        self._pool.used(self)
        if self.queue and self.queue[0] in self._is_next:
            self._is_next[self.queue[0]].set()
        self._idle.start(self._pool.settings.idle)
        self.changed()

    async def _recent_turns(self, count: int) -> list[tuple[str, Outcome | None]]:
        store = self._services.store
        return await store.read(
            lambda db: conversations.recent_turns(db, self.name, count, store.secrets)
        )

    async def recap(self) -> str:
        turns = await self._recent_turns(RECAP_TURNS)
        lines: list[str] = []
        for prompt, outcome in turns:
            if outcome and outcome.status == "succeeded" and prompt.strip() == "/clear":
                lines.clear()
            elif outcome:
                lines.append(f"\nuser: {quote_output(prompt, 1000)}")
                lines.append(f"\nyou: {quote_output(outcome.text, 1000)}")
        if not lines:
            return ""
        return " Its latest turns follow, as JSON strings." + "".join(lines)

    async def history(self) -> tuple[tuple[str, Outcome], ...]:
        turns = await self._recent_turns(HISTORY_TURNS + len(self.queue))
        return tuple((prompt, outcome) for prompt, outcome in turns if outcome)

    def remember(self, conversation_id: str) -> None:
        if conversation_id != self.conversation_id:
            conversations.remember(self._services.store, self.name, conversation_id)
        super().remember(conversation_id)

    def changed(self) -> None:
        self._pool.changed(self)
        self._changed.unpark_all()
        for observer in self._observers:
            observer()

    def find_assignment(self) -> Assignment | None:
        handle = next((handle for handle in self.queue if handle.state != "done"), None)
        # If the supervisor is closing there can be no new job, and the process ends with it.
        with suppress(trio.ClosedResourceError):
            if handle is None:
                job = attrs.evolve(self.template, prompt=UNPROMPTED)
                handle = self.start(job, unprompted=True)
            handle.record.begin()
            handle.agent = self.agent
            return Assignment(handle.record, handle.forward)
        return None

    def _time_out(self) -> None:
        if self.live and self.is_idle:
            self.live.close()
        elif self.live:
            self._idle.start(self._pool.settings.idle)
