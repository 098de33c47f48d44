"""Turn a batch's job into the order that a worker gets."""

import json
import os
from typing import ClassVar

import attrs

from .._batch.settings import BatchSettings
from .._core.errors import InputError
from .._core.settings import Limits, Retry
from .._runtime.jobs.spec import Job
from .._store.log import digest
from ..agents import Agent, AgentError, Launch, Report, Session
from .link import Memo
from .payloads import Order


@attrs.frozen(kw_only=True)
class OnWorker(Agent):
    """Stands for the agent that has this name in a worker's config."""

    kind: ClassVar[str] = "temporal"
    name: str | None
    sandbox: bool = False
    """Whether the job asks for the sandbox, whatever the worker's config says."""

    def session(self, launch: Launch, report: Report) -> Session:
        raise AgentError("launch", "this agent runs only on a worker")


def order_for(job: Job, limits: Limits, retry: Retry) -> Order:
    """What the job and the submitter's config leave at its default, the worker's config decides."""
    assert job.id is not None and isinstance(job.agent, OnWorker)
    if job.env or job.args or job.images or job.resume or job.agent.permissions:
        raise InputError(
            f"job {job.id}: on Temporal, only a worker's own config can set its agent's "
            "permissions, env and args"
        )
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
        sandbox=job.agent.sandbox,
        scrub_env=job.scrub_env,
        # In a comparison of agents, each must stand or fall by its own work.
        no_fallback="repeat" in job.labels,
    )


def memo_of(order: Order, settings: BatchSettings) -> Memo:
    rules = json.dumps([order.check, settings.worktrees])
    return Memo(digest(order.prompt), digest(rules), order.cwd)
