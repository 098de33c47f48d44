"""What the config gives an MCP client. Every job that the client asks for is made here."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from .._core.errors import InputError
from .._runtime.jobs.spec import Job, preflight
from ..agents import Agent

LABELS = {"started_by": "mcp"}
"""The labels of every job that a client has started."""


@attrs.frozen(kw_only=True)
class Order:
    """All that a client can choose, apart from the prompt. It is stored as the job's labels."""

    agent: str
    directory: str
    worktree: bool

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> "Order":
        return cls(
            agent=labels.get("agent", ""),
            directory=labels.get("directory", ""),
            worktree=labels.get("worktree") == "yes",
        )

    @property
    def labels(self) -> dict[str, str]:
        worktree = "yes" if self.worktree else "no"
        return {**LABELS, "agent": self.agent, "directory": self.directory, "worktree": worktree}


def _real_paths(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(os.path.expanduser(path)) for path in paths)


@attrs.frozen(kw_only=True)
class Grant:
    """The agents and the directories that a client may use. The first of each is the default."""

    agents: Mapping[str, Agent]
    directories: tuple[str, ...] = attrs.field(converter=_real_paths)
    check: str | None = None
    jobs: int = 4

    def order(self, agent: str, directory: str, *, worktree: bool) -> Order:
        """Fill in the defaults, and follow any links in the directory. This blocks."""
        if "\0" in directory:
            raise InputError("a directory's name cannot hold a NUL character")
        path = os.path.join(self.directories[0], os.path.expanduser(directory))
        agent = agent or next(iter(self.agents))
        return Order(agent=agent, directory=os.path.realpath(path), worktree=worktree)

    def covers(self, directory: str) -> bool:
        return any(Path(directory).is_relative_to(root) for root in self.directories)

    def job(self, id: str, prompt: str, order: Order) -> Job:
        """Return a job that is allowed and able to start, or raise `InputError`. This blocks."""
        if order.agent not in self.agents:
            allowed = ", ".join(self.agents)
            raise InputError(f"the config gives you the agents {allowed}, not {order.agent!r:.80}")
        # A link may have taken the directory's place since the job was first started.
        directory = os.path.realpath(order.directory)
        if not self.covers(directory):
            allowed = ", ".join(self.directories)
            raise InputError(f"the config gives you the directories in {allowed}, not {directory}")
        agent = self.agents[order.agent]
        job = Job(
            prompt, agent=agent, id=id, cwd=order.directory, check=self.check, labels=order.labels
        )
        preflight(job)
        return job
