"""Turn a batch's job into the order that a worker gets."""

import json
import os
from typing import ClassVar

import attrs

from .._core.errors import InputError
from .._core.names import digest
from .._core.settings import Limits, Retry, given_limits
from .._core.task import task_digest
from .._runtime.jobs.spec import Job, check_command
from .._runtime.jobs.stored import to_stored
from ..agents import Agent, AgentError, Launch, Report, Session
from .link import ORDER_FORM, Memo
from .payloads import Order


@attrs.frozen(kw_only=True)
class OnWorker(Agent):
    """Stands for the agent that has this name in a worker's config."""

    kind: ClassVar[str] = "temporal"
    is_known_by_name: ClassVar[bool] = True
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
    given = given_limits(limits) | given_limits(job.limits)
    limits_given = {name: value for name, value in given.items() if value is not None}
    attempts = job.attempts or (None if retry.attempts == Retry().attempts else retry.attempts)
    stored = to_stored(attrs.evolve(job, limits=limits_given, attempts=attempts, after=()))
    return Order(id=job.id, prompt=job.prompt, job=stored)


def memo_of(job: Job) -> Memo:
    check = (job.check,) if isinstance(job.check, str) else check_command(job) or ()
    rules = json.dumps([check, bool(job.worktree)])
    return Memo(task_digest(job.prompt), digest(rules), job.cwd or os.getcwd(), ORDER_FORM)
