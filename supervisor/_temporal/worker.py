"""Take jobs from the task queue, as many at once as there are slots."""

import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

import trio

from .._core.errors import InputError
from .._core.outcome import Outcome
from .._runtime.jobs.runner import Runner
from ..agents import Agent
from .hold import Hold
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
        hold = Hold(task, runner, agent_named)
        try:
            await hold.serve()
        finally:
            free.release()
            if hold.outcome:
                on_outcome(hold.outcome)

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
