"""See each task through to one outcome, and report it to whoever gave it."""

from collections.abc import Mapping, Sequence
from functools import partial
from sqlite3 import Connection

import trio

from .._core.checkpoint import clip
from .._core.errors import InputError
from .._core.outcome import Outcome
from .._core.retry import DISPATCHES, should_dispatch_again
from .._runtime.jobs.scheduler import Scheduler
from .._store import conversations, job_rows, tasks
from .._store.engine.store import Store
from .._store.log import JobPlace
from .._store.tasks import TaskState, TeamTask
from . import wording
from .member import LiveMember
from .state import TeamState

MOST_OPEN = 1000
LONGEST_RESULT = 20_000  # in a report; the job's own row has all of it


class Dispatcher:
    """Starts each task when its turn comes, and again if it fails. The `ServedTeam` owns it."""

    _nursery: trio.Nursery

    def __init__(self, state: TeamState, members: Mapping[str, LiveMember]) -> None:
        self._state = state
        self._members = members
        # A slot for every task: the pool bounds the processes, and knows who is only waiting.
        self._scheduler = Scheduler(self._work, slots=MOST_OPEN, on_skip=self._skip)
        self._scopes: dict[str, trio.CancelScope] = {}

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._nursery:
            stored = await self._state.store.read(
                lambda db: [(task, earlier(db, task)) for task in tasks.listing(db)]
            )
            for task, before in stored:
                self.add(task, before)
            task_status.started()
            await self._scheduler.run(forever=True)

    def add(self, task: TeamTask, before: Sequence[TeamTask]) -> None:
        scheduler = self._scheduler
        for other in before:
            if not other.is_open and scheduler.state(other.id) == "unknown":
                scheduler.settle(other.id, other.state == "succeeded")
        # A gate is one more dependency, which only a person settles.
        gates = [_gate(task.id)] if task.state == "gated" else []
        scheduler.add(task.id, (*task.after, *gates))

    def gate_opened(self, id: str) -> None:
        self._scheduler.settle(_gate(id), True)

    def cancelled(self, task: TeamTask) -> None:
        """The store says so already, so whatever its dispatch goes on to report is stale."""
        self._state.notify(task.givers[0])
        member = self._members.get(task.worker)
        if member and member.task and member.task[0] == task.id:
            member.task[1].cancel()
        if scope := self._scopes.get(task.id):
            scope.cancel()
        elif self._scheduler.state(task.id) in ("waiting", "ready"):
            self._scheduler.settle(task.id, False)

    def _skip(self, id: str, because: str) -> None:
        self._nursery.start_soon(self._finish, id, "skipped", f"{because} did not succeed.")

    async def _finish(self, id: str, state: TaskState, result: str) -> None:
        task = await self._state.persist(lambda db: tasks.finish(db, id, state, result))
        self._state.notify(task.givers[0])

    async def _work(self, id: str) -> bool:
        state = self._state
        scope = self._scopes[id] = trio.CancelScope()
        try:
            with scope:
                task = await state.persist(lambda db: tasks.get(db, id))
                if (member := self._members.get(task.worker)) is None:
                    await self._finish(id, "failed", f"{task.worker} has left the team.")
                    return False
                while task.is_open:
                    if task.state == "queued" and task.dispatches:
                        await state.services.watcher.timer.sleep(state.services.retry.backoff)
                    async with member.tasks_in_turn:
                        task = await self._dispatch(member, id)
                state.notify(task.givers[0])
                return task.state == "succeeded"
        finally:
            del self._scopes[id]
        return False

    async def _dispatch(self, member: LiveMember, id: str) -> TeamTask:
        state = self._state
        secrets = state.store.secrets

        def begin(db: Connection) -> tuple[TeamTask, str, Outcome | None, bool]:
            tasks.begin_dispatch(db, id, JobPlace().key)
            task = tasks.get(db, id)
            key = task.job or ""
            prompt = wording.dispatch(task, earlier(db, task), tools=member.has_tools)
            outcome = conversations.outcome_of(db, key, secrets)
            return task, prompt, outcome, any(job_rows.select(db, "key = ?", key))

        while member.stopped:
            await state.next_change(member.address).wait()
        task, prompt, outcome, has_begun = await state.persist(begin)
        if not task.is_open:
            return task
        if outcome is None:
            try:
                secrets.unseal(task.prompt, strict=True)
            except InputError as error:
                why = f"It cannot be given as it was written: {error}"
                return await state.persist(lambda db: tasks.finish(db, id, "failed", why))
            failed, reported = await state.persist(lambda db: tasks.verdict(db, id))
            await state.hold_if_closing()

            def givers(db: Connection) -> tuple[str, ...]:
                return tasks.get(db, id).givers

            if has_begun and task.job:
                run = await member.resume(task.job, secrets.unseal(prompt), givers)
            else:
                run = member.start(secrets.unseal(prompt), givers, id=id, key=task.job)
            member.task = id, run
            member.reported(id, secrets.unseal(reported), failed=failed)  # from before a restart
            try:
                outcome = await run.finish(resumable=True)
            finally:
                member.task = None
        if outcome.status == "interrupted":
            await trio.sleep_forever()  # the supervisor is closing, and we with it
        return await state.persist(partial(_report, state.store, id, task.dispatches, outcome))


def _report(store: Store, id: str, dispatch: int, outcome: Outcome, db: Connection) -> TeamTask:
    if not tasks.is_current(task := tasks.get(db, id), dispatch):
        return task
    # Sealing comes first, since a cut could split a secret and leave half of it.
    text = clip(store.seal(outcome.text), LONGEST_RESULT)
    if (cause := outcome.cause) is None or cause.kind == "gave_up":
        failed, reported = tasks.verdict(db, id)
        return tasks.finish(db, id, "failed" if failed else "succeeded", reported or text)
    why = store.seal(cause.message)
    if outcome.status == "cancelled":
        return tasks.finish(db, id, "cancelled", why)
    if should_dispatch_again(cause, dispatch):
        tasks.queue(db, id, why)
        return tasks.get(db, id)
    said = f"\n\nIt had said: {text}" if text else ""
    return tasks.finish(db, id, "failed", f"Dispatch {dispatch} of {DISPATCHES}: {why}{said}")


def earlier(db: Connection, task: TeamTask) -> list[TeamTask]:
    """Its dependencies exist before it does, which is also why there can be no cycle."""
    return [tasks.get(db, id) for id in task.after]


def _gate(id: str) -> str:
    return f"the gate of {id}"
