"""What the merge queue must know of a batch's jobs, long after their file was read."""

import os
from collections.abc import Mapping, Sequence
from sqlite3 import Connection

import attrs

from .._core.secrets import Secrets, looks_secret
from .._core.settings import Limits
from .._runtime.jobs.place import with_sandbox
from .._runtime.jobs.spec import Job, launch_for
from .._store import history
from .._store.engine.store import Store
from ..agents import Agent, ProcessAgent
from ..agents._interface import Permissions, with_settings
from .commands import Command


@attrs.frozen(kw_only=True)
class PlannedJob:
    id: str
    task: str
    """The copies of one job that several agents have run share this."""
    after: Sequence[str]
    check: Command | None
    cwd: str
    env: Mapping[str, str]
    """Its own variables, apart from the secret ones."""
    secret_names: Sequence[str] = ()
    """The names of the secret ones, which a merge takes from its own environment."""
    scrub_env: bool
    limits: Mapping[str, float]
    attempts: int | None
    permissions: Permissions | None
    sandbox: bool

    def job(self, prompt: str, agent: Agent) -> Job:
        """Return a job for `agent` that is confined and limited as this one was."""
        if self.permissions:
            agent = with_settings(agent, permissions=self.permissions)
        if self.sandbox:
            agent = with_sandbox(agent)
        secrets = {name: os.environ[name] for name in self.secret_names if name in os.environ}
        return Job(
            prompt,
            agent=agent,
            id=self.id,
            cwd=self.cwd,
            env={**self.env, **secrets},
            scrub_env=self.scrub_env,
            limits=self.limits,
            attempts=self.attempts,
            check=self.check,
        )


@attrs.frozen
class Plan:
    jobs: Sequence[PlannedJob]
    """In the order of the batch's file."""
    setup: Command | None
    protect: Sequence[str]


def save_plan(
    store: Store, name: str, jobs: Sequence[Job], *, setup: Command | None, protect: Sequence[str]
) -> None:
    plan = Plan([_planned(job) for job in jobs], setup, protect)
    history.plan_batch(store, name, attrs.asdict(plan))


def read_plan(db: Connection, name: str, secrets: Secrets) -> Plan | None:
    data = history.batch_plan(db, name, secrets)
    if not data:
        return None
    return Plan([PlannedJob(**job) for job in data["jobs"]], data["setup"], data["protect"])


def _planned(job: Job) -> PlannedJob:
    id = job.id or ""
    task = job.labels.get("task", id)
    agent = job.agent
    limits = attrs.asdict(job.limits) if isinstance(job.limits, Limits) else job.limits
    secret_names = [name for name, value in job.env.items() if looks_secret(name, value)]
    return PlannedJob(
        id=id,
        task=task if id.startswith(f"{task}@") else id,
        after=job.after,
        check=job.check,
        cwd=launch_for(job).cwd,
        env={name: value for name, value in job.env.items() if name not in secret_names},
        secret_names=secret_names,
        scrub_env=job.scrub_env or (isinstance(agent, ProcessAgent) and agent.scrub_env),
        limits=limits,
        attempts=job.attempts,
        permissions=agent.permissions,
        sandbox=isinstance(agent, ProcessAgent) and bool(agent.sandbox),
    )
