"""Take jobs from the task queue, as many at once as there are slots."""

import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

import trio

from .._core.errors import InputError
from .._core.outcome import Outcome
from .._runtime.runner import Runner
from ..agents import Agent
from .lease import Lease
from .link import LeasedJob, persist

if TYPE_CHECKING:
    from .server import Server


async def work(
    server: "Server",
    runner: Runner,
    agent_named: Callable[[str | None], Agent],
    *,
    slots: int,
    stagger: float,
    admit: Callable[[], Awaitable[object]],
    on_outcome: Callable[[Outcome], object],
) -> NoReturn:
    """Work until cancelled, which stops the agents and hands their jobs back unspent."""
    free = trio.Semaphore(slots)

    async def serve(task: LeasedJob) -> None:
        lease = Lease(task, runner, agent_named)
        try:
            await lease.serve()
        finally:
            free.release()
            if lease.outcome:
                on_outcome(lease.outcome)

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.run_workflows)
            while True:
                # A job is asked for only when it could start, so that another worker can have it.
                await free.acquire()
                task = None
                while task is None:
                    await admit()
                    task = await persist(server.take)
                nursery.start_soon(serve, task)
                await trio.sleep(stagger * random.uniform(0.5, 1.5))
    except* InputError as refusals:  # one is reason enough
        refusal = refusals.exceptions[0]
    raise refusal
