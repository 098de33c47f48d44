"""What a batch needs from whatever runs its jobs, here or on other machines."""

from typing import Protocol

import attrs
import trio

from .._core.outcome import Outcome
from .._runtime.jobs.budget import Budget
from .._runtime.jobs.spec import Job
from .._store.log import JobPlace


@attrs.frozen
class Ticket:
    """A slot in the scheduler, held while one job runs."""

    id: str
    job: Job
    place: JobPlace
    rerun: bool = False
    """Whether an earlier run of the job has been set aside, so that it starts from the top."""
    earlier: Outcome | None = None
    """How it stood when it was cut off, if it has begun before."""
    cancelled: trio.Event = attrs.Factory(trio.Event)
    """Once this is set, end the job and return its outcome."""
    budget: Budget | None = None
    """Where an executor of jobs on other machines reports their spend, and learns of a halt."""


class Executor(Protocol):
    async def __call__(self, ticket: Ticket) -> Outcome:
        """Run a job to its outcome. Being cancelled means that the batch will go on later."""
