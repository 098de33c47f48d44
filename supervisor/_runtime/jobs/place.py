"""Where a job's agent runs: here, in a sandbox, or on another host."""

import attrs

from ..._core.errors import InputError
from ..._core.launch_record import LaunchRecord
from ...agents import Agent, Launch, ProcessAgent, Session
from ...agents._process import ChildSession
from ...agents._process import host_of as host_of


def describe_launch(agent: Agent, launch: Launch, session: Session) -> LaunchRecord:
    """Say how a session was started. Variables are only named, since any might be a secret."""
    settings: dict[str, object] = {"permissions": agent.permissions, "model": launch.model}
    if isinstance(agent, ProcessAgent):
        settings["env"] = sorted({*agent.env, *launch.env})
        settings["scrub_env"] = agent.scrub_env or launch.scrub_env
        settings["sandbox"] = agent.sandbox
        if agent.sandbox:
            settings["sandbox_writable"] = list(agent.sandbox_writable)
            settings["sandbox_hidden"] = list(agent.sandbox_hidden)
    command = session.child.argv if isinstance(session, ChildSession) else ()
    given = {name: value for name, value in settings.items() if value}
    return LaunchRecord(tuple(command), host_of(agent), launch.cwd, given)


def refuse_on_host(agent: Agent, feature: str) -> None:
    """Raise `InputError` if `agent` runs on another host, where there is no `feature`."""
    if host := host_of(agent):
        name = agent.name or agent.kind
        raise InputError(f"{feature} cannot be used over SSH, and the agent {name} runs on {host}")


def with_sandbox(agent: Agent) -> Agent:
    """Turn the sandbox on for an agent and its fallbacks, as `--sandbox` does."""
    if not isinstance(agent, ProcessAgent):
        raise InputError(f"an agent of the kind {agent.kind} is no process, so it has no sandbox")
    fallback = tuple(map(with_sandbox, agent.fallback))
    return attrs.evolve(agent, sandbox=True, fallback=fallback)
