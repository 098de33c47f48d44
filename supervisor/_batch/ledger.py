"""A batch's rows in the store: what earlier runs left there, and what this one adds."""

import fcntl
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from sqlite3 import Connection
from typing import BinaryIO

import attrs
import trio

from .._core.errors import InputError, StoreError
from .._core.outcome import Outcome
from .._core.retry import blames_surroundings
from .._runtime.job_spec import Job
from .._store import history
from .._store.log import JobLog, JobPlace, digest
from .._store.store import Store
from .budget import Budget

_ROWS_A_COMMIT = 2_000


@attrs.define
class Entry:
    id: str
    job: Job
    place: JobPlace
    earlier: Outcome | None = None
    """How it stood when it was cut off, if it has begun."""
    outcome: Outcome | None = None
    rerun: bool = False


class Ledger:
    def __init__(self, store: Store, name: str, jobs: Iterable[Job]) -> None:
        self._store, self._name = store, name
        self._stale: list[str] = []
        self._cancelled: list[tuple[JobLog, Outcome]] = []
        self.entries = {
            job.id or "": Entry(job.id or "", job, JobPlace(batch=name)) for job in jobs
        }

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Refuse a second copy of the batch."""
        store, name = self._store, self._name
        with ExitStack() as stack:
            # A pid says nothing in another container, or after a reboot. A file's lock does.
            if (path := store.path) is not None:
                stack.enter_context(await store.clock.run_blocking(lambda: _lock(path, name)))

            def claim(db: Connection) -> None:
                if path is None and any(b.pid and b.name == name for b in history.batches(db)):
                    raise InputError(f"the batch {name} is running already")
                history.claim_batch(db, name, store.owner, store.wall_clock())

            await store.transact(claim)
            try:
                yield
            finally:
                history.release_batch(store, name)
                with trio.CancelScope(shield=True), suppress(StoreError):
                    await store.flush()

    async def read(self, budget: Budget, rerun_failed: bool, say: Callable[[str], object]) -> None:
        """Match the jobs with their rows. This changes nothing in the store."""
        name = self._name
        for row in await self._store.read(lambda db: [*history.jobs_of(db, name, replaced=True)]):
            budget.count(row.tally.calls, row.tally.tokens.total, row.tally.cost)
            if row.replaced:
                continue
            entry, outcome = self.entries.get(row.id), row.outcome
            left = outcome.status in (*history.UNFINISHED, "skipped")
            over = not (left or blames_surroundings(outcome))
            if entry is None:
                if not over:  # one that is over stays, so that putting it back does not rerun it
                    self._stale.append(row.key)
            elif row.digest != digest(entry.job.prompt):
                self._stale.append(row.key)
                if over or outcome.attempts:
                    say(f"{row.id}: its prompt has changed, so it runs again from the start")
            elif outcome.attempts and not over and row.agent != entry.job.agent.kind:
                self._stale.append(row.key)
                say(f"{row.id}: another kind of agent began it, so it runs again from the start")
            elif row.cancel_requested and not over:
                entry.place = JobPlace(row.key, name)
                entry.outcome = history.cancelled(outcome)
                self._cancelled.append((self.log(entry), entry.outcome))
            elif not over:
                entry.place, entry.earlier = JobPlace(row.key, name), outcome
            elif rerun_failed and outcome.status != "succeeded":
                self._stale.append(row.key)
                entry.rerun = True
            else:
                entry.place, entry.outcome = JobPlace(row.key, name), outcome

    async def write(self) -> None:
        """Give each job that is to run a row, so that it can be seen and cancelled."""
        for key in self._stale:
            history.replace(self._store, key)
        for log, outcome in self._cancelled:
            log.finish(outcome)
        for count, entry in enumerate(self.entries.values(), 1):
            if entry.outcome is None:
                self.queue(entry)
            if count % _ROWS_A_COMMIT == 0:
                await self._store.flush()
        await self._store.flush()

    def queue(self, entry: Entry) -> None:
        entry.outcome = None
        self.log(entry).open(entry.id, entry.job.prompt, entry.job.agent.kind)

    def start_over(self, entry: Entry) -> None:
        history.replace(self._store, entry.place.key)
        entry.place, entry.earlier, entry.rerun = JobPlace(batch=self._name), None, True

    def log(self, entry: Entry) -> JobLog:
        return JobLog(self._store, entry.place)


def _lock(store_path: str, name: str) -> BinaryIO:
    folder = f"{os.path.realpath(store_path)}-locks"
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with ExitStack() as unless_locked:
            file = unless_locked.enter_context(open(os.path.join(folder, digest(name)), "ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            unless_locked.pop_all()
    except BlockingIOError:
        raise InputError(f"the batch {name} is running already") from None
    except OSError as error:
        raise StoreError(f"cannot lock the batch in {folder}: {error.strerror}") from None
    return file
