"""The checkpoint from which a later run of a batch, or of a merge, carries a job on."""

import attrs

from .._core.checkpoint import Checkpoint
from .._core.outcome import Outcome
from .._core.retry import attempts_to_carry
from .._runtime.jobs.spec import Job, with_fallbacks
from .._runtime.services import Services


def carried_on(
    checkpoint: Checkpoint, earlier: Outcome, job: Job, services: Services
) -> Checkpoint:
    """Each of the job's agents has attempts of its own, and the checkpoint counts them all."""
    allowed = (job.attempts or services.retry.attempts) * len(with_fallbacks(job))
    spent = attempts_to_carry(checkpoint.attempts, allowed, earlier)
    return attrs.evolve(checkpoint, attempts=spent)
