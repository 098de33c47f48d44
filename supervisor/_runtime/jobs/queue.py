"""Hold back the jobs that an app starts, until their turn has come."""

from collections import OrderedDict
from contextlib import suppress

import trio

from ..._core.errors import BusyError, InputError, StoreError
from ..._core.outcome import Cause, Status
from ..._store import history
from ..._store.engine.store import Store
from ..services import Services
from .handle import JobHandle
from .slot import AgentSlot

SHUT_DOWN = Cause("cancelled", "the supervisor was shut down")
POLL_SECONDS = 1.0


class AlreadyRunningError(BusyError, InputError):
    """A job with this id is running. Programs may catch this as either of its bases."""

    def __init__(self, id: str) -> None:
        super().__init__(f"the job {id} is already running")


class JobQueue:
    """Admits jobs in the order in which they became ready, up to a limit. The `Runner` owns it.

    A job is ready once those that it comes after have succeeded. Batches and conversations have
    limits of their own, and do not come through here.
    """

    def __init__(self, store: Store, limit: float) -> None:
        self._store = store
        self._limit = limit
        self._by_id: dict[str, JobHandle] = {}
        self._comes_after: dict[JobHandle, dict[str, JobHandle | None]] = {}
        self._in_line: OrderedDict[JobHandle, trio.Event] = OrderedDict()
        self._admitted: set[JobHandle] = set()

    def __contains__(self, id: str) -> bool:
        return id in self._by_id

    def add(self, handle: JobHandle) -> None:
        """A job takes its place now, since Trio runs new tasks in no particular order."""
        if after := handle.job.after:
            # Only a job that was started earlier can be waited for, so there can be no cycle.
            self._comes_after[handle] = {id: self._by_id.get(id) for id in after}
        else:
            self._line_up(handle)
        self._by_id[handle.id] = handle

    def remove(self, handle: JobHandle) -> None:
        del self._by_id[handle.id]
        self._comes_after.pop(handle, None)
        self._in_line.pop(handle, None)
        self._admitted.discard(handle)
        self._admit()

    def close(self) -> None:
        """End the jobs that have not begun as interrupted, so that they can be resumed."""
        self._limit = 0
        for handle in self._by_id.values():
            if handle not in self._admitted:
                handle.abort(SHUT_DOWN, resumable=True)

    async def wait_for_turn(self, handle: JobHandle, *, check_id: bool) -> None:
        """Return when the job may begin. If it never may, abort it or raise `InputError`."""
        if check_id:
            with suppress(StoreError):  # A failing store must not keep a job from running.
                await self._refuse_if_running_elsewhere(handle)
        if earlier := self._comes_after.pop(handle, None):
            for id, other in earlier.items():
                await self._wait_for_success(handle, id, other)
            self._line_up(handle)
        if handle in self._in_line:
            await self._in_line[handle].wait()

    def _line_up(self, handle: JobHandle) -> None:
        self._in_line[handle] = trio.Event()
        self._admit()

    def _admit(self) -> None:
        while self._in_line and len(self._admitted) < self._limit:
            handle, admitted = self._in_line.popitem(last=False)
            self._admitted.add(handle)
            admitted.set()

    async def _wait_for_success(self, handle: JobHandle, id: str, other: JobHandle | None) -> None:
        if other is not None:
            status = (await other.wait()).status
        else:
            status = await self._wait_in_store(handle, id)
        if status == "succeeded":
            return
        if status in history.UNFINISHED:
            cause = Cause("cancelled", f"it comes after {id}, which was interrupted")
            handle.abort(cause, resumable=True)
        else:
            handle.abort(Cause("dependency", f"it comes after {id}, which did not succeed"))
        await trio.sleep_forever()  # The abort has cancelled this.

    async def _wait_in_store(self, handle: JobHandle, id: str) -> Status:
        """Return how a job ended that was not ours when `handle` was started."""
        while rows := await self._runs_of(id, limit=1):
            if rows[0].state is None:
                return rows[0].outcome.status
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
                raise AlreadyRunningError(handle.id)

    async def _runs_of(self, id: str, limit: int | None = None) -> list[history.JobRow]:
        return await self._store.read(
            lambda db: list(history.select_jobs(db, id=id, single=True, limit=limit, answers=False))
        )


class QueuedSlot(AgentSlot):
    """The slot of a job that must wait for its turn in the `JobQueue`."""

    def __init__(
        self,
        services: Services,
        nursery: trio.Nursery,
        key: str,
        *,
        conversation_id: str | None,
        may_have_leftovers: bool,
        queue: JobQueue,
        check_id: bool,
    ) -> None:
        """`check_id` says that the app chose the id, so that another supervisor may have it."""
        super().__init__(
            services,
            nursery,
            key,
            conversation_id=conversation_id,
            may_have_leftovers=may_have_leftovers,
        )
        self._queue = queue
        self._check_id = check_id

    async def claim(self, handle: JobHandle) -> None:
        await self._queue.wait_for_turn(handle, check_id=self._check_id)

    def release(self, handle: JobHandle) -> None:
        self._queue.remove(handle)
