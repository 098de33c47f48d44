"""What the config gives an MCP client. Every job that the client asks for is made here."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from .._core.errors import InputError
from .._runtime.jobs.spec import Job, preflight
from ..agents import Agent


def _real_paths(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(os.path.expanduser(path)) for path in paths)


@attrs.frozen(kw_only=True)
class Grant:
    """The agents and the directories that a client may use. The first of each is the default."""

    agents: Mapping[str, Agent]
    directories: tuple[str, ...] = attrs.field(converter=_real_paths)
    check: str | None = None
    jobs: int = 4

    def covers(self, directory: str) -> bool:
        return any(Path(directory).is_relative_to(root) for root in self.directories)

    def job(self, prompt: str, agent: str, directory: str, *, worktree: bool) -> Job:
        """Return a job that is allowed and able to start, or raise `InputError`. This blocks."""
        agent = agent or next(iter(self.agents))
        if agent not in self.agents:
            allowed = ", ".join(self.agents)
            raise InputError(f"the config gives you the agents {allowed}, not {agent!r:.80}")
        if "\0" in directory:
            raise InputError("a directory's name cannot hold a NUL character")
        # A link may have taken the directory's place since the job was first started.
        directory = os.path.realpath(
            os.path.join(self.directories[0], os.path.expanduser(directory))
        )
        if not self.covers(directory):
            allowed = ", ".join(self.directories)
            raise InputError(f"the config gives you the directories in {allowed}, not {directory}")
        named = attrs.evolve(self.agents[agent], name=agent)
        job = Job(prompt, agent=named, cwd=directory, check=self.check, worktree=worktree)
        preflight(job)
        return job
