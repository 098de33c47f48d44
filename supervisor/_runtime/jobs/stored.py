"""Find an app's jobs in the store, and keep and restore what it takes to resume one."""

import os
from collections.abc import Mapping
from sqlite3 import Connection
from typing import Any, cast, get_args

import attrs

from ..._core.checkpoint import Checkpoint
from ..._core.errors import InputError
from ..._core.events import State
from ..._core.outcome import Outcome, Status
from ..._core.secrets import Secrets, looks_secret
from ..._core.settings import Limits
from ..._store import history, queries
from ..._store.engine.store import Store
from ..._store.log import JobLog, JobPlace
from ...agents import Agent
from ...agents._registry import agent_from, settings_of
from .queue import AlreadyRunningError
from .spec import Job

_STATUSES = [word for word in get_args(State) + get_args(Status) if word not in ("done", "pending")]
_PLAIN_FIELDS = (
    *("cwd", "model", "scrub_env", "args", "resume"),
    *("images", "attempts", "check", "after"),
)


@attrs.frozen(kw_only=True)
class JobRecord:
    """A job as the store has it. Its times are in seconds since the epoch."""

    id: str
    prompt: str
    labels: Mapping[str, str] = attrs.field(hash=False)
    status: State | Status
    """Its state while a supervisor has it, and afterwards the status of its outcome."""
    outcome: Outcome | None
    """None while a supervisor has it. A job whose supervisor was killed is `interrupted`."""
    created: float
    updated: float


@attrs.frozen
class Resumption:
    """An interrupted job whose row has become ours."""

    key: str
    job: Job
    checkpoint: Checkpoint | None
    resumes: int
    """How often the job has been resumed, this time included."""
    so_far: Outcome


def find(db: Connection, id: str) -> JobRecord | None:
    row = _latest_run(db, id)
    return _record(db, row) if row else None


def select(
    db: Connection, status: str | None, labels: Mapping[str, str] | None, last: int | None
) -> list[JobRecord]:
    """Return the latest run of each job that matches, oldest first."""
    if status is not None and status not in _STATUSES:
        raise InputError(f"status must be one of {', '.join(_STATUSES)}, not {status!r:.60}")
    records: list[JobRecord] = []
    # Whole answers are read only for the rows that match, since they can be large.
    for row in history.select_jobs(db, labels=labels, single=True, may_be=status, answers=False):
        if last is not None and len(records) >= last:
            break
        if status in (None, _status(row)):
            (latest,) = history.select_jobs(db, id=row.id, single=True, limit=1)
            if latest.key == row.key:
                records.append(_record(db, latest))
    return records[::-1]


def _latest_run(db: Connection, id: str) -> history.JobRow | None:
    """A batch's job or a conversation's turn is found only if no single job has the id."""
    for single in (True, False):
        if rows := list(history.select_jobs(db, id=id, single=single, limit=1)):
            return rows[0]
    return None


def _status(row: history.JobRow) -> State | Status:
    # A job that was still queued when its supervisor was killed is resumed like any other.
    if row.standing == "pending" and row.batch is None:
        return "interrupted"
    return cast("State | Status", row.standing)


def _record(db: Connection, row: history.JobRow) -> JobRecord:
    status = _status(row)
    outcome = None
    if row.state is None:
        outcome = attrs.evolve(row.outcome, status=cast(Status, status))
    return JobRecord(
        id=row.id,
        prompt=history.prompt(db, row.key),
        labels=row.labels,
        status=status,
        outcome=outcome,
        created=row.created,
        updated=row.updated,
    )


def spec_of(job: Job) -> dict[str, Any]:
    """Return the settings to store. Of a secret variable, only the name is kept."""
    spec = {name: getattr(job, name) for name in _PLAIN_FIELDS}
    # The process that resumes the job may be in another directory.
    spec["images"] = [os.path.abspath(os.path.expanduser(path)) for path in job.images]
    if isinstance(job.check, list | tuple):
        spec["check"] = [_as_argument(each) for each in job.check]
    spec["limits"] = attrs.asdict(job.limits) if isinstance(job.limits, Limits) else job.limits
    secret = [name for name, value in job.env.items() if looks_secret(name, value)]
    spec["env"] = {name: value for name, value in job.env.items() if name not in secret}
    spec["secret_env"] = secret
    agents = [_storable(agent) for agent in (job.agent, *job.agent.fallback)]
    spec["agents"] = agents if all(agents) else None
    return spec


def _as_argument(argument: object) -> object:
    """A program takes a `Path` as an argument, but the store would write its `repr`."""
    return os.fspath(argument) if isinstance(argument, os.PathLike) else argument


def _storable(agent: Agent) -> dict[str, Any] | None:
    if any(looks_secret(name, value) for name, value in agent.secrets.items()):
        return None
    return settings_of(agent)


def claim(
    db: Connection, store: Store, id: str, agent: Agent | None, env: Mapping[str, str]
) -> Resumption:
    """Take an interrupted job over, or raise `InputError`. This runs inside one transaction."""
    row = _latest_run(db, id)
    if row is None:
        raise InputError(f"there is no job {id} in the store")
    if row.state is not None:
        raise AlreadyRunningError(id)
    if row.batch is not None:
        raise InputError(f"the job {id} is part of the batch {row.batch}, so run that again")
    if row.conversation is not None:
        raise InputError(f"the job {id} is a turn of {row.conversation}, so send a new message")
    if _status(row) != "interrupted":
        raise InputError(f"the job {id} was not interrupted: its status is {row.standing}")

    job = _restore(db, store.secrets, row, agent, env)
    checkpoint = queries.checkpoint(db, row.key)
    names = [each.name or each.kind for each in (job.agent, *job.agent.fallback)]
    if checkpoint and checkpoint.agent not in names:
        # A model, arguments and a conversation mean something only to the agent that had them.
        checkpoint = attrs.evolve(checkpoint, conversation_id=None)
        job = attrs.evolve(job, model=None, args=(), resume=None)
    resumes = history.claim_job(db, row.key, store.owner)
    return Resumption(row.key, job, checkpoint, resumes, row.outcome)


def give_back(store: Store, claimed: Resumption) -> None:
    """Leave a job that could not be started after all as interrupted."""
    outcome = attrs.evolve(claimed.so_far, status="interrupted")
    JobLog(store, JobPlace(claimed.key)).finish(outcome)


def _restore(
    db: Connection,
    secrets: Secrets,
    row: history.JobRow,
    agent: Agent | None,
    env: Mapping[str, str],
) -> Job:
    spec = queries.spec(db, row.key, secrets)
    if not spec:
        # Going on without its check or its limits could report a success that is none.
        raise InputError(f"the job {row.id} is from a release that did not store its settings")
    if missing := [name for name in spec["secret_env"] if name not in env]:
        names = ", ".join(missing)
        raise InputError(f"the store holds no secrets, so pass {names} of {row.id} again in `env`")
    if agent is None:
        if spec["agents"] is None:
            raise InputError(f"the store cannot hold the agent of {row.id}, so pass it again")
        first, *others = map(agent_from, spec["agents"])
        agent = attrs.evolve(first, fallback=others) if others else first
    return Job(
        queries.prompt_to_run(db, row.key, secrets),
        id=row.id,
        agent=agent,
        env={**spec["env"], **env},
        limits=spec["limits"],
        labels=row.labels,
        **{name: spec[name] for name in _PLAIN_FIELDS},
    )
