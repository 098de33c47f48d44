"""Run a batch's jobs as workflows. Temporal holds their state, so a submitter can come and go."""

import os
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import trio

from .._batch.executor import Ticket
from .._core.errors import InputError
from .._core.outcome import Cause, Outcome
from .._core.retry import blames_surroundings
from .._core.settings import Limits, Retry
from .._runtime.job_spec import Job
from .._store.log import digest
from .._watchdog.nursery import open_quiet_nursery
from ..agents import Agent, AgentError, Launch, Report, Session
from .link import Say, persist
from .payloads import Order, Progress, Result, pack_order, unpack, workflow_id

if TYPE_CHECKING:
    from .server import Ending, Execution, Server

STARTS_AT_ONCE = 16


@attrs.frozen(kw_only=True)
class OnWorker(Agent):
    """Stands for the agent that has this name in a worker's config."""

    kind: ClassVar[str] = "temporal"
    name: str | None

    def session(self, launch: Launch, report: Report) -> Session:
        raise AgentError("launch", "this agent runs only on a worker")


class Submitter:
    """An `Executor`. Cancelling it leaves the workflow running."""

    def __init__(self, server: "Server", limits: Limits, retry: Retry, say: Say) -> None:
        self._server, self._limits, self._retry, self._say = server, limits, retry, say
        self._starting = trio.Semaphore(STARTS_AT_ONCE)
        self.unfinished = 0

    async def __call__(self, ticket: Ticket) -> Outcome:
        self.unfinished += 1
        try:
            execution = await self._attach(ticket)
            async with open_quiet_nursery() as nursery:
                nursery.start_soon(self._cancel_when_asked, ticket, execution)
                outcome = (await self._result(ticket.id, execution)).outcome
                nursery.cancel_scope.cancel()
        except InputError as error:
            outcome = Outcome(ticket.id, "failed", cause=Cause("launch", str(error)))
        self.unfinished -= 1
        return outcome

    async def _attach(self, ticket: Ticket) -> "Execution":
        order, server = pack_order(order_for(ticket.job, self._limits, self._retry)), self._server
        id, wanted = workflow_id(ticket.place.batch or "", ticket.id), digest(ticket.job.prompt)

        async def start(over: "Execution | None" = None, progress: Any = None) -> "Execution":
            carried_on = {**order, "progress": progress}
            async with self._starting:
                return await persist(lambda: server.start(id, carried_on, wanted, over))

        found = await start()
        if found.digest != wanted:
            if found.running:  # the two must not work at once
                self._say("note", f"{ticket.id}: its prompt has changed, so its run is cancelled")
                await persist(lambda: server.cancel(found))
                await persist(lambda: server.ending(found))
            return await start(found)
        if not found.running:
            result = await self._result(ticket.id, found)
            if blames_surroundings(result.outcome):
                return await start(found, result.progress)
            if ticket.rerun and result.outcome.status != "succeeded":
                return await start(found)
        return found

    async def _cancel_when_asked(self, ticket: Ticket, execution: "Execution") -> None:
        await ticket.cancelled.wait()
        await persist(lambda: self._server.cancel(execution))

    async def _result(self, id: str, execution: "Execution") -> Result:
        ending = await persist(lambda: self._server.ending(execution))
        return Result(_without_result(id, ending)) if ending.why else unpack(ending.result, Result)


def _without_result(id: str, ending: "Ending") -> Outcome:
    cause = Cause("cancelled" if ending.cancelled else "crash", ending.why)
    outcome = Outcome(id, "cancelled" if ending.cancelled else "failed", cause=cause)
    if ending.progress is None:
        return outcome
    done = unpack(ending.progress, Progress).checkpoint
    return attrs.evolve(
        outcome,
        text=done.text,
        attempts=done.attempts,
        calls=done.tally.calls,
        stops=done.stops,
        tokens=done.tally.tokens,
        conversation_id=done.conversation_id,
        elapsed=done.elapsed,
    )


def order_for(job: Job, limits: Limits, retry: Retry) -> Order:
    """What the job and the submitter's config leave at its default, the worker's config decides."""
    assert job.id is not None and isinstance(job.agent, OnWorker)
    if job.env or job.args or job.images or job.resume or job.agent.permissions:
        raise InputError(f"job {job.id}: only a worker's own config can set up its agent")
    changed = attrs.asdict(limits, filter=lambda field, value: value != field.default)
    own = attrs.asdict(job.limits) if isinstance(job.limits, Limits) else job.limits
    return Order(
        id=job.id,
        prompt=job.prompt,
        agent=job.agent.name,
        cwd=job.cwd or os.getcwd(),
        model=job.model,
        limits={name: value for name, value in {**changed, **own}.items() if value is not None},
        attempts=job.attempts or (None if retry.attempts == Retry().attempts else retry.attempts),
        check=(job.check,) if isinstance(job.check, str) else tuple(job.check or ()),
        shell=isinstance(job.check, str),
    )
