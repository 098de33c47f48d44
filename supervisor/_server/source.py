"""What all clients share: the store to read, the state that is not in it, and the actions."""

import os
import shlex
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import TypeVar

import trio

from .._core.deadlines.policy import Policy
from .._core.errors import InputError, StoreError
from .._runtime.review import decisions
from .._store import estimates, history, job_rows, requests, retries, reviews
from .._store.engine.store import Store
from .._store.job_rows import JobRow
from .._work.diff import result_to_show
from . import changes, clipping, messages, overview, plots
from .actions import Controls
from .board import Board, Reading
from .clipping import PAGE_SIZE, Data

T = TypeVar("T")
OpenControls = Callable[[], Awaitable[Controls]]

STATUS_AGE = 0.2
PATIENCE = 4.0  # A batch looks for retries and answers once a second.
MOST_REQUESTS = 50
KEPT_DIFFS = 20


class ViewSource:
    def __init__(
        self,
        store: Store,
        controls: Controls | None,
        policy: Policy,
        open_controls: OpenControls | None = None,
    ) -> None:
        """Without `controls`, no supervisor runs here until a revision calls `open_controls`."""
        self.now = store.wall_clock
        self.board = Board(waits_for_person=self._waits_for_person)
        self._store = store
        self._controls = controls
        self._open_controls = open_controls
        self._is_only_a_view = controls is None
        self._policy = policy
        self._reading = trio.Lock()
        self._rested_at = float("-inf")
        self._updating = trio.Lock()
        self._opening = trio.Lock()
        self._status: Data = {}
        self._stale_at = float("-inf")
        self._requests: dict[str, tuple[Data, str]] = {}
        self._our_batches: dict[str, None] = {}
        self._diffs = OrderedDict[str, changes.Changes]()

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Reads take turns and rest for as long as they ran, which leaves jobs half the time."""
        async with self._reading:
            await trio.sleep_until(self._rested_at)
            began = trio.current_time()
            try:
                return await self._store.read(query)
            finally:
                if self._controls:
                    self._rested_at = 2 * trio.current_time() - began

    async def settle(self) -> None:
        """Make the next reads see all that has happened so far."""
        self._stale_at = float("-inf")
        if self._controls:
            with suppress(StoreError):
                await self._controls.store.flush()

    async def status(self) -> Data:
        """This also brings the board up to date, or a page nearer to that."""
        async with self._updating:
            if trio.current_time() >= self._stale_at:
                reading, stored, waiting = await self.read(self._read_changes)
                own = self._controls.requests() if self._controls else []
                self._requests = {each[0]["id"]: each for each in (*own, *self._of_others(waiting))}
                self.board.take(reading, self.now())
                self._status = self._status_from(stored)
                self._stale_at = trio.current_time() + (0 if reading.has_more else STATUS_AGE)
            return self._status

    def _read_changes(self, db: Connection) -> tuple[Reading, Data, list[tuple[Data, str]]]:
        return self.board.read(db), overview.read(db), overview.stored_requests(db)

    def _of_others(self, waiting: list[tuple[Data, str]]) -> list[tuple[Data, str]]:
        """The rows of our own requests lag behind what our supervisor knows."""
        controls = self._controls
        return [each for each in waiting if not (controls and controls.runs(each[0]["job"]))]

    def _status_from(self, stored: Data) -> Data:
        status = overview.with_sums(stored, self.board, self.now())
        path = self._store.path
        status["reopen"] = path and shlex.join(["supervisor", "ui", "--store", path])
        status["asks"] = len(self._requests)
        status["requests"] = self._oldest_requests()
        status["can_revise"] = bool(self._controls or self._open_controls)
        # A batch stays ours while it starts nothing, and once it has ended.
        ours = [batch["name"] for batch in stored["batches"] if batch["pid"] == os.getpid()]
        self._our_batches |= dict.fromkeys(reversed(ours))
        status["our_batches"] = list(self._our_batches)
        if self._controls:
            self._controls.add_to(status)
        return status

    def _oldest_requests(self) -> list[Data]:
        shown, room = list[Data](), PAGE_SIZE
        for request, _ in self._requests.values():
            if room <= 0 or len(shown) == MOST_REQUESTS:
                break
            shown.append(request)
            room -= len(request["text"])
        return shown

    def _waits_for_person(self, row: JobRow) -> bool:
        return self._controls is None or self._controls.waits_for_person(row)

    def requests_of(self, key: str) -> list[Data]:
        """Return one job's requests, which may not be among the oldest that `status` lists."""
        return [request for request, _ in self._requests.values() if request["job"] == key]

    async def whole(self, ref: str) -> str:
        if found := self._requests.get(ref.removeprefix("request/")):
            return found[1]
        return await self.read(lambda db: clipping.whole(db, ref))

    async def diff(self, row: JobRow) -> Data:
        """List a result's files, with any commits that a person has added."""
        self._diffs.pop(row.key, None)
        try:
            return (await self._changes(row)).listing()
        except InputError as error:
            return changes.missing(error)

    async def patch(self, key: str, number: int, *, whole: bool) -> Data:
        found = await self._changes(await self.read(lambda db: job_rows.by_key(db, key)))
        return await _with_git(partial(found.patch, number, whole=whole))

    async def _changes(self, row: JobRow) -> changes.Changes:
        if not (found := self._diffs.get(row.key)):
            self._store.clock.need_real_time("a diff")
            result = await result_to_show(row)
            found = await _with_git(partial(changes.Changes, row.key, result, self._store.secrets))
            self._diffs[row.key] = found
            if len(self._diffs) > KEPT_DIFFS:
                self._diffs.popitem(last=False)
        return found

    async def tools(self, command: str) -> Data:
        """Give the calls of the most used commands, and those of the one that is chosen."""
        if self._is_only_a_view:
            self._policy.estimates.clear()
            self._policy.estimates.update(await self.read(estimates.load))
        rows = plots.estimates(self._policy, self._store.secrets)
        keys = dict.fromkeys([*(row["key"] for row in rows[: plots.MOST_PLOTS]), command])
        calls = await self.read(lambda db: [c for key in keys for c in plots.calls_of(db, key)])
        return {"calls": calls, "estimates": rows}

    async def act(self, action: messages.Action) -> None:
        """Raises `InputError`, with a line for the person, if it cannot be done."""
        try:
            match action:
                case messages.Approve(id) | messages.Deny(id):
                    await self._answer(id, isinstance(action, messages.Approve))
                case messages.Answer(id, text):
                    await self._answer(id, text)
                case messages.Accept(key):
                    await decisions.decide(self._store, [key], reviews.accept)
                case messages.Reject(key):
                    await decisions.decide(self._store, [key], reviews.reject)
                case messages.Revise(key, text):
                    await (await self._controls_to_revise()).revise(key, text)
                case _:
                    await self._steer(action)
        finally:
            self._stale_at = float("-inf")

    async def _steer(self, action: messages.Steering) -> None:
        if self._controls and await self._controls.act(action):
            return
        # A job in another process, or in a batch's queue, is reached through its row.
        match action:
            case messages.Cancel(key):
                await self._store.transact(lambda db: history.request_cancel(db, key))
            case messages.Retry(key):
                await self._store.transact(lambda db: history.request_retry(db, key))
                # Only the batch knows whether it can run the job, so wait to see that it does.
                await self._wait_until(lambda db: retries.has_begun(db, key))
                if why_not := await self._store.transact(lambda db: retries.withdraw(db, key)):
                    raise InputError(why_not)
            case _:
                raise InputError("that needs the live view of the supervisor that runs the job")

    async def _answer(self, id: str, answer: bool | str) -> None:
        if self._controls and self._controls.answer(id, answer):
            return

        def leave_answer(db: Connection) -> None:
            others = self._of_others(overview.stored_requests(db))
            if not any(request["id"] == id for request, _ in others):
                raise InputError("that request is no longer open")
            requests.answer(db, id, answer)

        await self._store.transact(leave_answer)
        await self._wait_until(lambda db: requests.fate(db, id) != "unread")
        if why_not := await self.read(lambda db: requests.why_not_taken(db, id)):
            raise InputError(f"the job does not have your answer: {why_not}")

    async def _wait_until(self, is_so: Callable[[Connection], bool]) -> None:
        with trio.move_on_after(PATIENCE):
            while not await self.read(is_so):  # noqa: ASYNC110
                await trio.sleep(STATUS_AGE)

    async def _controls_to_revise(self) -> Controls:
        async with self._opening:
            if self._controls is None and self._open_controls:
                self._controls = await self._open_controls()
        if self._controls is None:
            raise InputError("no supervisor runs here; use `supervisor revise`")
        return self._controls


async def _with_git(work: Callable[[], T]) -> T:
    # Git has a time limit of its own, so a thread that is abandoned soon ends.
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
