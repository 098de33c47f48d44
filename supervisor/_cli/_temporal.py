"""What the commands do for a batch whose jobs run on Temporal's workers."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import attrs
import trio

from .._batch.executor import Executor
from .._batch.settings import BatchSettings
from .._core.errors import InputError
from .._runtime.jobs.spec import Job
from .._runtime.supervisor import Supervisor, runner_of
from .._store.submissions import Submission
from .._temporal.connect import open_server
from .._temporal.link import CANCELLED, Execution, Memo, Say, Unreachable
from .._temporal.orders import OnWorker, order_for
from .._temporal.payloads import pack_order
from .._temporal.remote_job import result_of, stop_run
from .._temporal.settings import TemporalSettings
from .._temporal.submit import Submitter
from .._watchdog.nursery import open_services
from ..agents import Agent
from ._config import Config

IN_FLIGHT = 200  # Each is a long poll, of which a server allows a namespace only so many.
LAST_TIDY_SECONDS = 3.0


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
    settings: BatchSettings,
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
            hours = await server.retention() / 3600
            say(
                "note",
                f"Temporal forgets a job {hours:g} h after it ends (its retention); from then on, "
                "only this store keeps the job from running again",
            )
        submitter = Submitter(server, runner_of(supervisor).services, settings, say)
        try:
            async with open_services(submitter.keep_tidying):
                yield submitter
        finally:
            with trio.move_on_after(LAST_TIDY_SECONDS, shield=True):
                await submitter.tidy()
            if count := submitter.unfinished:
                say("note", f"jobs left with the workers: {count}; the same command attaches again")


def cancel_submitted(submission: Submission, config: Config, seconds: float) -> None:
    """End a job whose submitter is away. Raises `InputError` unless that is what ended it."""
    settings = attrs.evolve(config.section(TemporalSettings), namespace=submission.namespace)

    async def cancel() -> None:
        async with open_server(settings, submission.address, lambda label, text: None) as server:
            with trio.move_on_after(seconds):
                await stop_run(server, submission.workflow, submission.run, CANCELLED)
                execution = Execution(submission.workflow, submission.run, Memo(""))
                status = (await result_of(server, execution, "")).outcome.status
                if status not in ("cancelled", "interrupted"):
                    raise InputError(f"the job is over ({status}); run its batch to record that")
                return
        raise InputError(f"its worker has not ended the job in {seconds:g} s; the request stands")

    trio.run(cancel)
