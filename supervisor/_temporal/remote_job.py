"""One job as its submitter sees it: find or start its workflow, follow it, and stop it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs
import trio

from .._batch.executor import Ticket
from .._core.errors import InputError
from .._core.outcome import Cause, Outcome, Status
from .._core.retry import blames_surroundings
from .._store import submissions
from .._store.engine.store import Store
from .._store.submissions import Submission
from .._watchdog.nursery import open_quiet_nursery
from .link import CANCELLED, HALTED, Ending, Execution, Memo, Say, persist
from .mirror import Mirror
from .payloads import (
    Completion,
    Order,
    Progress,
    outcome_so_far,
    pack_order,
    pack_progress,
    unpack,
    workflow_id,
)

if TYPE_CHECKING:
    from .server import Server

STOP_AGAIN = 1.0


@attrs.frozen(kw_only=True)
class Shared:
    """What all the jobs of one submitter use."""

    server: "Server"
    store: Store
    say: Say
    starting: trio.Semaphore
    look_every: Callable[[], float]
    """Returns the seconds between two looks at a job's heartbeat."""
    started: set[str] = attrs.Factory(set)
    """The ids of the jobs that this submitter has started from their beginning."""


class RemoteJob:
    """Takes one ticket to its outcome. Cancelling it leaves the workflow running."""

    def __init__(
        self, shared: Shared, ticket: Ticket, order: Order, memo: Memo, mirror: Mirror
    ) -> None:
        assert ticket.budget is not None
        self._budget = ticket.budget
        self._shared = shared
        self._server = shared.server
        self._store = shared.store
        self._ticket = ticket
        self._order = order
        self._memo = memo
        self._mirror = mirror
        self._is_halted = False
        self._id = workflow_id(ticket.place.batch or "", ticket.id)

    async def run(self) -> Outcome:
        ticket = self._ticket
        self._mirror.begin()  # The read commits this first.
        known = await self._store.read(lambda db: submissions.of_job(db, ticket.place.key))
        execution = await self._attach(known)
        if execution is None:
            assert known is not None
            return self._forgotten(known)
        while True:
            self._record(execution)
            result = await self._follow(execution)
            submissions.record_end(self._store, execution.run)
            outcome = result.outcome
            self._mirror.see_end(outcome)
            if outcome.status != "interrupted":
                return outcome
            if ticket.cancelled.is_set():
                cause = Cause("cancelled", "it was cancelled")
                return attrs.evolve(outcome, status="cancelled", cause=cause)
            if self._is_halted or self._budget.over_cap():
                return attrs.evolve(outcome, cause=await self._budget.wait_until_exhausted())
            # An earlier submitter halted it or held it to its caps, and ours leave room.
            execution = await self._start(execution, result.progress)

    # Finding the run that stands for the job.

    async def _attach(self, known: Submission | None) -> Execution | None:
        """Return None if the job may have finished, and the server has forgotten how."""
        if known is None:
            found = await self._start()
        elif existing := await persist(lambda: self._server.find(self._id)):
            found = existing
        elif known.ended:
            # It was unfinished when we saw it end, and our row has what is left of its checkpoint.
            head = self._mirror.head
            progress = Progress(checkpoint=attrs.evolve(head, attempts=max(0, head.attempts - 1)))
            found = await self._start(None, pack_progress(progress, self._store.secrets))
        else:
            return None
        if found.is_new:
            return found
        is_ours = known is not None and known.run == found.run
        if why := await self._why_stale(found, is_ours):
            if found.running:  # The two must not work at once.
                self._note(f"{why}, so its run is cancelled")
                await self._stop(found, CANCELLED)
            return await self._start(found)
        if found.memo.cwd not in ("", self._memo.cwd):
            raise InputError(
                f"it was submitted from another store, to run in {found.memo.cwd}; give it that "
                "cwd to attach to it, or give the batch another --name to run it here"
            )
        if found.memo.rules not in ("", self._memo.rules):
            self._note("its check or its use of a worktree has changed, so it is submitted again")
            return await self._submit_again(found, may_stand=False)
        if found.running and found.memo.form != self._memo.form:
            return await self._submit_again(found, may_stand=True)
        return found if found.running else await self._after_ended(found, is_ours)

    async def _why_stale(self, found: Execution, is_ours: bool) -> str | None:
        if found.memo.digest != self._memo.digest:
            return "its prompt has changed"
        if is_ours and found.memo.cwd not in ("", self._memo.cwd):
            return "its directory has changed"
        if self._shared.started.intersection(self._ticket.job.after):
            return "a job before it has run again"
        if await self._store.read(lambda db: submissions.is_superseded(db, found.run)):
            return "it is to run again from the start"
        return None

    async def _submit_again(self, found: Execution, *, may_stand: bool) -> Execution:
        """As on one machine, a job that is not over keeps its work and gets the new check."""
        await self._stop(found, HALTED)
        result = await result_of(self._server, found, self._ticket.id)
        if result.outcome.status != "interrupted" and not blames_surroundings(result.outcome):
            return found if may_stand else await self._start(found)
        self._mirror.see_end(result.outcome)
        return await self._start(found, result.progress)

    async def _after_ended(self, found: Execution, is_ours: bool) -> Execution:
        """Return a run that has ended if its outcome stands, and otherwise the next run."""
        result = await result_of(self._server, found, self._ticket.id)
        outcome = result.outcome
        if outcome.status == "interrupted":  # `run` carries it on, if the caps allow.
            return found
        if blames_surroundings(outcome):
            self._mirror.see_end(outcome)
            return await self._start(found, result.progress)
        if self._ticket.rerun and outcome.status != "succeeded":
            return await self._start(found)
        if not is_ours:
            self._note(
                f"it is not run now: its outcome is kept from an earlier run, which ended on "
                f"Temporal at {_when(found.closed_at or 0)}; another --name runs it again"
            )
        return found

    def _forgotten(self, known: Submission) -> Outcome:
        cause = Cause(
            "error",
            f"it was submitted to {known.address} at {_when(known.submitted)}, and the server has "
            "no such workflow now, as happens past its retention. It may have finished, so it is "
            "not run again; --rerun-failed does that",
            retryable=False,
        )
        submissions.record_end(self._store, known.run)
        return outcome_so_far(self._ticket.id, "failed", cause, self._mirror.head)

    async def _start(self, over: Execution | None = None, progress: Any = None) -> Execution:
        allowance = self._mirror.allowance()
        order = pack_order(attrs.evolve(self._order, progress=progress, allowance=allowance))
        async with self._shared.starting:
            found = await persist(lambda: self._server.start(self._id, order, self._memo, over))
        if found.is_new and progress is None:
            self._shared.started.add(self._ticket.id)
        return found

    def _record(self, execution: Execution) -> None:
        submission = Submission(
            job=self._ticket.place.key,
            address=self._server.address,
            namespace=self._server.namespace,
            workflow=execution.id,
            run=execution.run,
            submitted=self._store.wall_clock(),
        )
        submissions.record(self._store, submission)

    # Following it.

    async def _follow(self, execution: Execution) -> Completion:
        async with open_quiet_nursery() as nursery:
            if execution.running:
                nursery.start_soon(self._keep_looking, execution)
                nursery.start_soon(self._stop_when_cancelled, execution)
                nursery.start_soon(self._stop_when_halted, execution)
            result = await result_of(self._server, execution, self._ticket.id)
            nursery.cancel_scope.cancel()
        return result

    async def _keep_looking(self, execution: Execution) -> None:
        if not execution.is_new:
            self._see(execution)
        while True:
            await trio.sleep(self._shared.look_every())
            now = await persist(lambda: self._server.find(execution.id, execution.run))
            if now and now.running:
                self._see(now)

    def _see(self, execution: Execution) -> None:
        with suppress(InputError):  # A heartbeat that we cannot read is no reason to fail the job.
            self._mirror.see(execution)

    async def _stop_when_cancelled(self, execution: Execution) -> None:
        await self._ticket.cancelled.wait()
        await self._stop(execution, CANCELLED)

    async def _stop_when_halted(self, execution: Execution) -> None:
        halt = await self._budget.wait_until_exhausted()
        self._is_halted = True
        if halt.kind == "cap":
            # As on one machine, a job whose cost has come with its answer gets time to end.
            await trio.sleep(STOP_AGAIN)
            while self._mirror.head.answer is not None:  # noqa: ASYNC110
                await trio.sleep(STOP_AGAIN)
        await self._stop(execution, HALTED)

    async def _stop(self, execution: Execution, reason: str) -> None:
        await stop_run(self._server, execution.id, execution.run, reason)

    def _note(self, text: str) -> None:
        self._shared.say("note", f"{self._ticket.id}: {text}")


async def stop_run(server: "Server", workflow: str, run: str, reason: str) -> None:
    """Stop a run, and wait until it has ended."""
    while not await persist(lambda: server.stop(workflow, run, reason)):  # noqa: ASYNC110
        await trio.sleep(STOP_AGAIN)


async def result_of(server: "Server", execution: Execution, id: str) -> Completion:
    """Wait for a run to end. One that was stopped by its batch's halt ends as interrupted."""
    ending = await persist(lambda: server.ending(execution))
    result = _without_result(id, ending) if ending.why else unpack(ending.result, Completion)
    outcome = result.outcome
    if outcome.status == "cancelled":
        reason = await persist(lambda: server.why_stopped(execution))
        if reason == HALTED:
            outcome = attrs.evolve(outcome, status="interrupted")
    return attrs.evolve(result, outcome=outcome)


def _without_result(id: str, ending: Ending) -> Completion:
    status: Status = "cancelled" if ending.cancelled else "failed"
    cause = Cause("cancelled" if ending.cancelled else "crash", ending.why)
    if ending.progress is None:
        return Completion(Outcome(id, status, cause=cause))
    done = unpack(ending.progress, Progress).checkpoint
    return Completion(outcome_so_far(id, status, cause, done), ending.progress)


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))
