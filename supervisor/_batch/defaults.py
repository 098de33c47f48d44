"""Give jobs the check, the permissions and the sandbox of the `[batch]` table."""

import functools
import os
from collections.abc import Sequence

import attrs

from .._os.project import checkout_of
from .._runtime.jobs.place import host_of, with_sandbox
from .._runtime.jobs.spec import Command, Job, as_script
from .._runtime.jobs.stored import fenced
from ..agents import Agent
from .settings import BatchSettings


def with_defaults(jobs: Sequence[Job], settings: BatchSettings) -> Sequence[Job]:
    if not (
        settings.check or settings.permissions or settings.sandbox or settings.sandbox_writable
    ):
        return jobs
    from_the_top = functools.cache(functools.partial(_from_the_top, settings.check))
    given = []
    for job in jobs:
        agent = _permitted(job.agent, settings)
        check = job.check
        if settings.check and not check:
            check = settings.check if host_of(agent) else from_the_top(job.cwd)
        agent = with_sandbox(agent) if settings.sandbox else agent
        if settings.sandbox_writable and getattr(agent, "sandbox", False):
            agent = fenced(agent, {"sandbox_writable": settings.sandbox_writable})
        given.append(attrs.evolve(job, agent=agent, check=check))
    return given


def _permitted(agent: Agent, settings: BatchSettings) -> Agent:
    """An agent that has been given a policy keeps it, and so do its fallbacks."""
    if agent.permissions or not settings.permissions:
        return agent
    fallback = [_permitted(other, settings) for other in agent.fallback]
    return attrs.evolve(agent, permissions=settings.permissions, fallback=fallback)


def _from_the_top(check: Command, cwd: str | None) -> Command:
    """The way up is relative, so that it leads to the top of a worktree too."""
    folder = os.path.realpath(cwd or os.getcwd())
    up = os.path.relpath(checkout_of(folder) or folder, folder)
    if up == os.curdir:
        return check
    return f"cd {up} || exit; {as_script(check)}"
