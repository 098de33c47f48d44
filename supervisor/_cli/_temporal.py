"""What `batch --temporal` puts in place of this machine's agents."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from .._batch.executor import Executor
from .._batch.settings import BatchSettings
from .._runtime.job_spec import Job
from .._runtime.supervisor import Supervisor
from .._temporal.connect import open_server
from .._temporal.link import Say, Unreachable
from .._temporal.payloads import pack_order
from .._temporal.settings import TemporalSettings
from .._temporal.submit import OnWorker, Submitter, order_for
from ..agents import Agent
from ._config import Config

IN_FLIGHT = 200  # each is a long poll, of which a server allows a namespace only so many


def agent_named(name: str | None) -> Agent:
    return OnWorker(name=name)


@asynccontextmanager
async def open_submitter(
    address: str,
    config: Config,
    supervisor: Supervisor,
    jobs: Iterable[Job],
    *,
    say: Say,
    settings: BatchSettings | None = None,
) -> AsyncIterator[Executor]:
    """Raises `InputError`, before anything is submitted, for a job that could not be."""
    for job in jobs:
        pack_order(order_for(job, config.limits, config.retry))
    temporal = config.section(TemporalSettings)
    async with open_server(temporal, address, say) as server:
        with suppress(Unreachable):
            if not await server.has_workers():
                queue = temporal.task_queue
                say("note", f"no worker serves the task queue {queue} yet, so jobs wait for one")
        if (batch := settings or config.section(BatchSettings)).cost or batch.tokens or batch.calls:
            say("note", "the batch's caps stop no job that has been submitted; --jobs bounds those")
        submitter = Submitter(server, config.limits, config.retry, say)
        try:
            yield submitter
        finally:
            if count := submitter.unfinished:
                say("note", f"jobs left with the workers: {count}; the same command attaches again")
