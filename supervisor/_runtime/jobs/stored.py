"""A job's one stored form, which serves its row, a conversation and a Temporal order alike.

There is one rule for secrets. Of a secret variable only the name is stored, and whoever carries the
job on must supply its value again. Any other text is sealed by the store as it is written.
"""

import json
import os
from collections.abc import Callable, Mapping
from sqlite3 import Connection
from typing import Any

import attrs

from ..._core.errors import InputError
from ..._core.result import Result
from ..._core.secrets import Secrets, looks_secret
from ..._core.settings import given_limits
from ..._store import queries
from ..._store.codec import decode
from ..._store.job_rows import JobRow
from ...agents import Agent, ProcessAgent
from ...agents._registry import agent_from, settings_of
from .spec import CheckFunction, Job, Worktree, check_command, name_of

Data = dict[str, Any]

_PLAIN = ("model", "scrub_env", "args", "resume", "attempts", "after", "trial_of")
# An agent that data cannot describe is stored as its name and these, which hold for its stand-in.
_FENCE = ("permissions", "scrub_env", "sandbox", "sandbox_writable", "sandbox_hidden")


@attrs.frozen(kw_only=True)
class Supplied:
    """What the store cannot hold, as whoever carries a job on supplies it."""

    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """Variables to add to the job's, whatever their names."""
    secrets: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """Variables from which only the stored names are taken."""
    agent: Agent | None = None
    """It takes the place of all the job's agents."""
    check: CheckFunction | None = None
    """It takes the place of a check that was a function."""
    is_for_merge: bool = False
    """A check that was a function judged the job's answer, and a merge has none to give it."""
    agent_named: Callable[[str | None], Agent] | None = None
    """Finds an agent that the store could not hold whole."""
    is_for_checks: bool = False
    """If no agent is to run, then only its fence matters, and a missing secret may not."""


def to_stored(job: Job) -> Data:
    """Return all of a job but its id, its prompt and its labels, which have places of their own."""
    data = {name: getattr(job, name) for name in _PLAIN}
    # The process that carries the job on may be in another directory.
    data["cwd"] = job.cwd or os.getcwd()
    data["images"] = [os.path.abspath(os.path.expanduser(path)) for path in job.images]
    data["check"] = check_command(job)
    data["has_check_function"] = callable(job.check)
    data["limits"] = given_limits(job.limits)
    data["secret_env"] = _secret_names(job.env)
    data["env"] = {name: text for name, text in job.env.items() if name not in data["secret_env"]}
    data["agents"] = [_stored_agent(agent) for agent in (job.agent, *job.agent.fallback)]
    data = {name: value for name, value in data.items() if value}
    if job.worktree:
        data["worktree"] = attrs.asdict(job.worktree, filter=lambda _, value: bool(value))
    return data


def _secret_names(env: Mapping[str, str]) -> list[str]:
    return [name for name, value in env.items() if looks_secret(name, value)]


def _stored_agent(agent: Agent) -> Data:
    secret_env = _secret_names(agent.secrets)
    # Only an agent that is a program has an `env`, into which a secret could be put back.
    if (settings := settings_of(agent)) and (isinstance(agent, ProcessAgent) or not secret_env):
        return {"name": name_of(agent), "settings": settings, "secret_env": secret_env}
    fence = {name: value for name in _FENCE if (value := getattr(agent, name, None))}
    return {"name": agent.name, "fence": fence}


def from_stored(data: Data, prompt: str, supplied: Supplied, *, what: str, **fields: Any) -> Job:
    """Return the job again, or raise `InputError` to say what must be supplied for `what`."""
    known = {**supplied.secrets, **supplied.env}
    secret_env = data.get("secret_env", ())
    if not supplied.is_for_checks:
        _require(secret_env, known, what)
    env = {**data.get("env", {}), **{name: known[name] for name in secret_env if name in known}}
    agent = supplied.agent
    if agent is None:
        agent, *others = (_restored_agent(each, supplied, what) for each in data["agents"])
        if others:
            agent = attrs.evolve(
                agent, fallback=[attrs.evolve(each, fallback=()) for each in others]
            )
    plain = {
        name: data[name] for name in (*_PLAIN, "cwd", "images", "check", "limits") if name in data
    }
    if data.get("has_check_function") and not (supplied.is_for_merge or supplied.is_for_checks):
        if supplied.check is None:
            raise InputError(f"the store cannot hold the check of {what}, so pass it again")
        plain["check"] = supplied.check
    worktree = None
    if (stored := data.get("worktree")) is not None:
        results = stored.get("builds_on", {})
        builds_on = {id: decode(json.dumps(result), Result) for id, result in results.items()}
        worktree = Worktree(**{**stored, "builds_on": builds_on})
    return Job(
        prompt, agent=agent, env={**env, **supplied.env}, worktree=worktree, **plain, **fields
    )


def _require(names: list[str], known: Mapping[str, str], what: str) -> None:
    if missing := ", ".join(name for name in names if name not in known):
        raise InputError(f"the store holds no secrets, so give {missing} of {what} again")


def _restored_agent(stored: Data, supplied: Supplied, what: str) -> Agent:
    settings = stored.get("settings")
    secret_env = stored.get("secret_env", [])
    if settings and (not secret_env or supplied.is_for_checks):
        return agent_from(settings)
    fence = stored.get("fence") or {n: v for n in _FENCE if (v := (settings or {}).get(n))}
    if supplied.agent_named:
        try:
            agent = supplied.agent_named(stored["name"])
        except InputError:
            if not (settings or supplied.is_for_checks):
                raise
        else:
            if not settings:
                return fenced(agent, fence)
            # Its own key comes before one of the same name in our environment, which may be
            # another account's.
            supplied = attrs.evolve(supplied, secrets={**supplied.secrets, **agent.secrets})
    if settings:
        known = {**supplied.secrets, **supplied.env}
        if any(name not in known for name in secret_env):
            names = ", ".join(secret_env)
            raise InputError(
                f"the store cannot hold {names} of the agent of {what}, so give it again"
            )
        env = {**settings["env"], **{name: known[name] for name in secret_env}}
        return agent_from({**settings, "env": env})
    if supplied.is_for_checks:
        return agent_from(
            {"kind": "command", "command": ["true"], "name": stored["name"] or "", **fence}
        )
    raise InputError(f"the store cannot hold the agent of {what}, so pass it again")


def fenced(agent: Agent, fence: Data) -> Agent:
    """Return an agent, and its fallbacks, with these settings. Lists of paths are added to."""
    changes: Data = {}
    for name, value in fence.items():
        if not hasattr(agent, name):
            raise InputError(
                f"an agent of the kind {agent.kind} is no process, so it has no {name}"
            )
        is_list = isinstance(value, list | tuple)
        changes[name] = tuple(dict.fromkeys((*getattr(agent, name), *value))) if is_list else value
    # The permissions are those of this one agent.
    passed_on = {name: value for name, value in fence.items() if name != "permissions"}
    fallback = [fenced(other, passed_on) for other in agent.fallback]
    return attrs.evolve(agent, fallback=fallback, **changes)


def read_job(db: Connection, row: JobRow, secrets: Secrets, supplied: Supplied) -> Job:
    """Return the job that a row describes, or raise `InputError`."""
    data = queries.spec(db, row.key, secrets)
    if not data:
        # Going on without its check or its limits could report a success that is none.
        raise InputError(f"the job {row.id} is from a release that did not store its settings")
    job = from_stored(data, row.id, supplied, what=row.id, id=row.id, labels=row.labels)
    # This comes last, since a missing variable is better named than found missing from a prompt.
    prompt = queries.prompt_to_run(db, row.key, secrets, strict=not supplied.is_for_checks)
    return attrs.evolve(job, prompt=prompt)
