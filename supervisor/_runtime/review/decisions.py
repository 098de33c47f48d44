"""Accept a job, reject it, or send it back."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from sqlite3 import Connection

from ..._core.errors import InputError, check_type
from ..._core.names import task_name
from ..._store import job_rows, reviews
from ..._store.engine.store import Store
from ..._store.job_rows import JobRow
from ..._work.results import repository_of
from ..._work.tasks import REJECTED
from ..jobs.caller import Caller
from ..jobs.handle import JobHandle
from ..jobs.runner import Runner
from ..jobs.stored import Supplied


async def decide(
    store: Store, names: Sequence[str], decision: Callable[[Connection, JobRow], None]
) -> list[JobRow]:
    """Take a decision on all of these jobs, or else on none, and return their rows after it."""

    for name in names:
        check_type("each id", name, str)

    def take(db: Connection) -> list[JobRow]:
        rows = [job_rows.find_jobs(db, name)[0] for name in names]
        if any(row.outcome.result for row in rows):
            store.clock.need_real_time("the review of a worktree")
        for row in rows:
            decision(db, row)
        return [job_rows.by_key(db, row.key) for row in rows]

    rows = await store.transact(take)
    for row in rows:
        await _remember(row, is_rejected=decision is reviews.reject)
    return rows


async def revise(
    runner: Runner, name: str, feedback: str, supplied: Supplied, caller: Caller
) -> JobHandle:
    if not feedback.strip():
        raise InputError("the feedback is empty")
    row = await runner.services.store.read(lambda db: job_rows.find_jobs(db, name)[0])
    handle = await runner.resume(row.key, supplied, caller=caller, feedback=feedback.strip())
    if row.review == "rejected":
        await _remember(row, is_rejected=False)
    return handle


async def _remember(row: JobRow, *, is_rejected: bool) -> None:
    """A later batch, with any name and store, must not do a rejected task again."""
    result = row.outcome.result
    if result is None or row.outcome.trial_of:  # Another try at the same task may be wanted.
        return
    ref = REJECTED + task_name(row.id, row.digest)
    with suppress(InputError):  # Its repository is gone.
        repository = await repository_of(result)
        if is_rejected:
            await repository.set_ref(ref, result.commit)
        else:
            await repository.git.run("update-ref", "-d", ref)
