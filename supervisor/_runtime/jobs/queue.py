"""Hold back single jobs until their turn has come."""

from contextlib import suppress

import attrs
import trio

from ..._core.errors import BusyError, InputError, StoreError
from ..._core.outcome import Cause, Outcome
from ..._store import history, job_rows
from ..._store.engine.store import Store
from ..._store.job_rows import JobRow
from .handle import JobHandle
from .scheduler import Scheduler
from .spec import building_on

SHUT_DOWN = Cause("cancelled", "the supervisor was shut down")
POLL_SECONDS = 1.0


def already_running(id: str) -> BusyError:
    return BusyError(f"the job {id} is already running")


@attrs.frozen
class _Queued:
    handle: JobHandle
    after: dict[str, JobHandle | None]
    """The jobs that it comes after, with their handles if they were ours when it was started."""
    turn: trio.Event = attrs.Factory(trio.Event)
    """Set when the scheduler has admitted the job, or has found that it never will."""


class JobQueue:
    """Gives single jobs to a `Scheduler`, by their keys. The `Runner` owns it.

    Such a job has a task from the start, and may come after one that only the store knows of.
    """

    def __init__(self, store: Store, limit: float) -> None:
        self._store = store
        self.scheduler: Scheduler = Scheduler(self._hold_slot, slots=limit, on_skip=self._skip)
        self._by_id: dict[str, JobHandle] = {}
        self._queued: dict[str, _Queued] = {}

    def __contains__(self, id: str) -> bool:
        return id in self._by_id

    def add(self, handle: JobHandle) -> None:
        """A job takes its place now, since Trio runs new tasks in no particular order."""
        key = handle.place.key
        # Only a job that was started earlier can be waited for, so there can be no cycle.
        after = {id: self._by_id.get(id) for id in handle.job.after}
        self._by_id[handle.id] = handle
        self._queued[key] = _Queued(handle, after)
        self.scheduler.add(key, [o.place.key if o else _in_store(key) for o in after.values()])

    def remove(self, handle: JobHandle) -> None:
        """Call this once the job has its outcome."""
        key = handle.place.key
        del self._by_id[handle.id]
        queued = self._queued.pop(key)
        if self.scheduler.state(key) in ("waiting", "ready"):
            self.scheduler.settle(key, False)
        self.scheduler.forget(key)
        if None in queued.after.values():
            self.scheduler.forget(_in_store(key))

    def close(self) -> None:
        """End the jobs that have not begun as interrupted, so that they can be resumed."""
        for key in self.scheduler.take_ready():
            self._queued[key].turn.set()
        self.scheduler.halt()
        for queued in self._queued.values():
            if not queued.turn.is_set():
                queued.handle.abort(SHUT_DOWN, resumable=True)

    async def wait_for_turn(self, handle: JobHandle, *, check_id: bool) -> None:
        """Return when the job may begin. If it never may, abort it or raise."""
        key = handle.place.key
        queued = self._queued[key]
        if check_id:
            with suppress(StoreError):  # A failing store must not keep a job from running.
                await self._refuse_if_running_elsewhere(handle)
        earlier = {}
        for id in (id for id, other in queued.after.items() if other is None):
            earlier[id] = await self._wait_in_store(handle, id)
            await self._stop_unless_succeeded(handle, earlier[id])
        if earlier:
            self.scheduler.settle(_in_store(key), True)
        await queued.turn.wait()
        ours = [other for other in queued.after.values() if other]
        # If the scheduler has skipped the job, one of these has failed and others may still run.
        for other in sorted(ours, key=lambda other: not self._has_failed(other)):
            earlier[other.id] = await other.wait()
            await self._stop_unless_succeeded(handle, earlier[other.id])
        handle.job = building_on(handle.job, {id: earlier[id].result for id in queued.after})

    async def _hold_slot(self, key: str) -> bool:
        if (queued := self._queued.get(key)) is None:
            return False  # It was cancelled just as its turn came.
        queued.turn.set()
        return (await queued.handle.wait()).status == "succeeded"

    def _skip(self, key: str, because: str) -> None:
        if queued := self._queued.get(key):
            queued.turn.set()

    def _has_failed(self, handle: JobHandle) -> bool:
        if handle.outcome:
            return handle.outcome.status != "succeeded"
        return self.scheduler.state(handle.place.key) == "skipped"

    async def _stop_unless_succeeded(self, handle: JobHandle, other: Outcome) -> None:
        if other.status == "succeeded":
            return
        if other.status in job_rows.UNFINISHED:
            cause = Cause("cancelled", f"it comes after {other.id}, which was interrupted")
            handle.abort(cause, resumable=True)
        else:
            handle.abort(Cause("dependency", f"it comes after {other.id}, which did not succeed"))
        await trio.sleep_forever()  # The abort has cancelled this.

    async def _wait_in_store(self, handle: JobHandle, id: str) -> Outcome:
        """Return how a job ended that was not ours when `handle` was started."""
        while rows := await self._runs_of(id, limit=1):
            if rows[0].state is None:
                return rows[0].outcome
            # Another supervisor may have it. Waiting only for older jobs rules out a cycle.
            ours = await self._runs_of(handle.id, limit=1)
            if not ours or ours[0].created <= rows[0].created:
                break
            await trio.sleep(POLL_SECONDS)
        raise InputError(f"it comes after {id}, which must be started before it")

    async def _refuse_if_running_elsewhere(self, handle: JobHandle) -> None:
        """Of two supervisors that share a store and start one id, the first to write it wins."""
        for row in reversed(await self._runs_of(handle.id)):
            if row.key == handle.place.key:
                return
            if row.state is not None:
                # This run must not hide the real one from `Supervisor.job`.
                history.replace(self._store, handle.place.key)
                raise already_running(handle.id)

    async def _runs_of(self, id: str, limit: int | None = None) -> list[JobRow]:
        return await self._store.read(
            lambda db: list(
                job_rows.select_jobs(db, id=id, single=True, limit=limit, answers=False)
            )
        )


def _in_store(key: str) -> str:
    """Name the item that stands for all the jobs of the store which one job comes after."""
    return f"before {key}"
