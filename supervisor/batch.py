"""Run many jobs unattended, and go on after a crash."""

import logging
from collections.abc import Callable, Iterable, Mapping

import trio

from ._batch import recognition
from ._batch.batch import Batch, BatchResult
from ._batch.files import reading
from ._batch.settings import BatchSettings
from ._core.errors import InputError, check_plain, check_type
from ._core.outcome import Outcome
from ._runtime.jobs.spec import AgentLike, Job, Path
from ._runtime.supervisor import Supervisor, runner_of
from .agents import Agent, ClaudeCode
from .agents._interface import as_agent

__all__ = ["BatchResult", "BatchSettings", "read_jobs", "run_batch"]

_logger = logging.getLogger("supervisor")


def read_jobs(
    path: Path, *, agent: AgentLike | None = None, agents: Mapping[str, AgentLike] | None = None
) -> list[Job]:
    """Read and check a job file. This blocks.

    A job gets the one of `agents` that it names, or else `agent`, which is Claude Code by default.
    """

    def agent_named(name: str | None) -> Agent:
        if name is None:
            return as_agent(agent or ClaudeCode())
        if not agents or name not in agents:
            raise InputError(f"no agent is named {name} in `agents`")
        return as_agent(agents[name])

    return recognition.to_do(reading.JobFile.read(path).jobs(agent_named))


async def run_batch(
    supervisor: Supervisor,
    jobs: Iterable[Job],
    *,
    name: str,
    settings: BatchSettings | None = None,
    rerun_failed: bool = False,
    on_outcome: Callable[[Outcome], object] | None = None,
) -> BatchResult:
    """Run `jobs`, each of which has an id, and keep what the store holds of the batch `name`.

    Cancelling this checkpoints the running jobs, and the same call goes on later.
    `on_outcome` gets each outcome as it comes, and must not block. With `rerun_failed`, jobs that
    have failed start again. Notes go to the logger ``supervisor`` as ``INFO``, and a halt or other
    trouble as ``WARNING``.
    """
    runner = runner_of(supervisor)
    await trio.lowlevel.checkpoint_if_cancelled()
    check_type("jobs", jobs, Iterable)
    check_type("settings", settings, BatchSettings, optional=True)
    check_type("name", name, str)
    check_plain("on_outcome", on_outcome)
    jobs = list(jobs)
    reading.check_jobs(jobs)
    if any(job.source for job in jobs):
        jobs = await runner.services.store.read(
            lambda db: recognition.recognise(db, name, jobs, rerun_failed=rerun_failed)
        )
    batch = Batch(
        runner,
        name,
        jobs,
        settings or BatchSettings(),
        on_outcome=on_outcome or (lambda outcome: None),
        say=lambda text: _logger.info("%s", text),
        warn=lambda text: _logger.warning("%s", text),
    )
    return await batch.run(rerun_failed=rerun_failed)
