import json
import os
import re
import resource
import sys
from contextlib import suppress
from typing import Any

import attrs
import click
import trio

from .._core.errors import InputError, StoreError
from .._core.figures import columns
from .._core.secrets import Secrets
from .._core.text import one_line, plain
from .._os import snapshot, stacks, tree
from .._os.child import Child, find_program, run_to_end
from .._os.host.child import HostChild
from .._os.host.process import LinkError
from .._os.sandbox import find_bubblewrap
from .._store.engine.schema import connect, sqlite_problem
from .._watchdog.nursery import open_quiet_nursery
from ..agents import Agent, Launch, ProcessAgent
from . import _options
from ._config import Config, load_config
from ._paths import default_store
from ._signals import run_until_signal

VERSION_SECONDS = 20.0
_DESCRIPTORS_EACH = 5
_VERSION = re.compile(r"(?<![\d.])\d+(\.\d+)+([-+][\w.]+)?")
_RUNGS = "Rungs: 1 stop a call, 2 interrupt the turn, 3 restart and resume, 4 start fresh."

Finding = dict[str, Any]


@click.command("doctor")
@_options.config
@_options.store
@_options.as_json
def command(config: str | None, store: str | None, as_json: bool) -> int:
    """Check the agents, the store and this machine. It spends no tokens.

    It lists each agent with its version, whether that was tested, and its rungs. It starts a trial
    process, and says whether there is a sandbox, whether we can see what a thread waits for, and
    which readers of stacks there are. It exits with 1 if a configured agent, the store or the trial
    has a problem.

    It runs an agent's program only with --version, and never a native or command one. It connects
    to an agent's ssh host and to no other server, so it cannot tell whether an agent is logged in.
    """
    settings = load_config(config)
    getattr(settings.tiebreaker, "check", lambda: None)()  # it is part of the config
    stored = _store(os.path.abspath(os.path.expanduser(store or default_store())))

    async def work() -> int:
        agents, processes = await _agents(settings), await _processes()
        findings = [*agents, stored, processes]
        lines = map(json.dumps, findings) if as_json else _in_words(agents, stored, processes)
        for line in lines:
            click.echo(plain(line))
        # Nobody needs every agent that can be named without a config.
        return int(any(f["problem"] and f.get("configured", True) for f in findings))

    return run_until_signal(work)


async def _agents(settings: Config) -> list[Finding]:
    findings = []
    async with trio.open_nursery() as nursery:
        for name in settings.agent_names:
            agent = settings.agent(name)
            finding = {
                "check": "agent",
                "name": name,
                "kind": agent.kind,
                "configured": name in settings.agents,
                "rungs": agent.rungs,
                **dict.fromkeys(("path", "version", "tested", "problem", "host")),
                "tested_versions": agent.tested_versions if isinstance(agent, ProcessAgent) else (),
            }
            findings.append(finding)
            nursery.start_soon(_examine, agent, finding)
    return findings


async def _examine(agent: Agent, finding: Finding) -> None:
    launch = Launch(cwd=os.getcwd(), model=agent.model)
    try:
        await trio.to_thread.run_sync(agent.check, launch)
        if isinstance(agent, ProcessAgent):
            if agent.ssh:
                # We cannot know which of the host's directories its jobs will name.
                launch = Launch(cwd=os.sep, model=agent.model)
                await _examine_host(agent, agent.ssh, launch, finding)
            else:
                env = agent.environment(launch)
                finding["path"] = find_program(agent.command[0], env, launch.cwd)
            # Any other program might take `--version` for a task, and spend tokens on it.
            if agent.tested_versions:
                finding["version"] = await _version(agent, launch)
                finding["tested"] = finding["version"] in agent.tested_versions
    except (InputError, OSError) as error:
        secrets = Secrets({**os.environ, **agent.secrets})
        problem = error.cause.message if isinstance(error, LinkError) else str(error)
        finding["problem"] = one_line(secrets.mask(problem), 400)


async def _examine_host(agent: ProcessAgent, host: str, launch: Launch, finding: Finding) -> None:
    """Connect as a job would, and start a process there that waits for its input."""
    program = agent.command[0]
    argv = ["/bin/sh", "-c", "read line"]
    child = HostChild(host, argv, env=agent.environment(launch), cwd=launch.cwd)
    facts: Finding = {}

    async def ask() -> None:
        await child.started.wait()
        facts.update(await child.facts(program))
        child.close_stdin()

    async with open_quiet_nursery() as nursery:
        nursery.start_soon(ask)
        await child.run(lambda _: None)
        nursery.cancel_scope.cancel()
    if not facts:
        raise InputError(f"a trial process on {host} ended with code {child.returncode}")
    finding["host"] = {"name": host, **{key: facts[key] for key in ("python", "waits_hidden")}}
    finding["path"] = facts["path"]
    if facts["path"] is None:
        raise InputError(
            f"no such program on {host}: {program}; give its full path in command, since the PATH "
            f"of a command that ssh runs there is {facts['search_path']}"
        )


async def _version(agent: ProcessAgent, launch: Launch) -> str | None:
    with trio.move_on_after(VERSION_SECONDS):
        # Goose's subcommand `acp` does not know the flag.
        argv = [*(word for word in agent.command if word != "acp"), "--version"]
        # Asking for a version must not make the folders that a sandbox would.
        place = attrs.evolve(agent.place, sandbox=None)
        child = place.child(argv, env=agent.environment(launch), cwd=launch.cwd)
        done = await run_to_end(child, keep=4096)
        if done.returncode and agent.default_command:  # no protocol promises that the flag exists
            raise InputError(f"--version exited with code {done.returncode}: {done.stderr}")
        found = _VERSION.search(done.stdout)
        return found and found[0]
    raise InputError(f"--version did not return in {VERSION_SECONDS:g} s")


def _store(path: str) -> Finding:
    """It is not made if it does not exist."""
    finding: Finding = {"check": "store", "path": path, "exists": os.path.exists(path)}
    folder, problem = os.path.dirname(path), None
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if lacking := sqlite_problem():
        problem = lacking
    elif not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        problem = f"{folder} is not a folder that we can write to"
    elif finding["exists"] and not os.access(path, os.W_OK):
        problem = "it is read-only"
    elif finding["exists"]:
        try:
            connect(path).close()
        except StoreError as error:
            problem = str(error.__cause__ or error)
    return {**finding, "problem": problem}


async def _processes() -> Finding:
    """Start a real child, the way that an agent is started."""
    child = Child([sys.executable, "-V"], env=os.environ, cwd=os.sep)
    problem = None
    try:
        with trio.move_on_after(VERSION_SECONDS):
            await child.run(lambda _: None)
    except OSError as error:
        problem = f"cannot start a process: {error}"
    if not problem and child.returncode != 0:
        problem = f"a trial process ended with code {child.returncode}: {child.stderr}"
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return {
        "check": "processes",
        "subreaper": child.has_subreaper,
        "io_counters": tree.counts_io(),
        "waits_hidden": await _why_waits_are_hidden(),
        "stack_readers": await trio.to_thread.run_sync(stacks.readers),
        "no_sandbox": await trio.to_thread.run_sync(_why_there_is_no_sandbox),
        "descriptors": descriptors,
        "problem": problem,
    }


def _why_there_is_no_sandbox() -> str | None:
    try:
        find_bubblewrap()
    except InputError as error:
        return str(error)
    return None


async def _why_waits_are_hidden() -> str | None:
    """Try to read what a child waits for. Like an agent's tools, it is not our own child."""
    child = Child([sys.executable, "-ISc", "input()"], env=os.environ, cwd=os.sep)
    why: str | None = "a trial process could not be started"

    async def run() -> None:
        with suppress(OSError):
            await child.run(lambda _: None)
        nursery.cancel_scope.cancel()

    with trio.move_on_after(VERSION_SECONDS):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            await child.started.wait()
            why = await trio.to_thread.run_sync(snapshot.why_waits_are_hidden, child.pid or 0)
            nursery.cancel_scope.cancel()
    return why


def _in_words(agents: list[Finding], store: Finding, processes: Finding) -> list[str]:
    rows = [("AGENT", "KIND", "RUNGS", "VERSION", "STATE")]
    rows += [
        (a["name"], a["kind"], " ".join(map(str, a["rungs"])), a["version"] or "-", _state(a))
        for a in agents
    ]
    stored = store["problem"] or ("usable" if store["exists"] else "will be made on first use")
    reaping = (
        "a subreaper ends every descendant"
        if processes["subreaper"]
        else "no subreaper, so a process that detaches and clears its environment can survive"
    )
    evidence = "CPU, I/O and sockets" if processes["io_counters"] else "CPU, output and sockets"
    if hidden := processes["waits_hidden"]:
        evidence += f" only: {hidden}. So every quiet call is doubtful, and none is found stuck."
    else:
        evidence += ", and what each thread waits for"
    descriptors = processes["descriptors"]
    return [
        columns(rows, "<<<<<"),
        "",
        _RUNGS,
        f"Store: {store['path']}: {stored}",
        f"Processes: {processes['problem'] or reaping}",
        f"Evidence: {evidence}",
        f"Stacks: {_readers_in_words(processes['stack_readers'])}",
        f"Sandbox: {processes['no_sandbox'] or 'bubblewrap works'}",
        *dict.fromkeys(_host_in_words(agent["host"]) for agent in agents if agent["host"]),
        f"Descriptors: {descriptors:,}, for about {descriptors // _DESCRIPTORS_EACH:,} agents",
    ]


def _readers_in_words(readers: dict[str, str | None]) -> str:
    wanted = {"Python": "py-spy", "JVM": "jcmd, from a JDK", "native": "eu-stack, from elfutils"}
    return "; ".join(
        f"{runtime} by {os.path.basename(path)}" if path else f"{runtime} needs {wanted[runtime]}"
        for runtime, path in readers.items()
    )


def _host_in_words(host: Finding) -> str:
    waits = "what each thread waits for can be read"
    if hidden := host["waits_hidden"]:
        waits = f"no call will be found stuck: {hidden}"
    return f"Host {host['name']}: reached, with Python {host['python']}, and {waits}"


def _state(agent: Finding) -> str:
    if agent["problem"]:
        return str(agent["problem"]) if agent["configured"] or agent["path"] else "not installed"
    if agent["tested"] is None:
        return "found, and not run" if agent["path"] else "set up, and not contacted"
    if agent["tested"]:
        return "tested"
    verdict = "untested" if agent["version"] else "it gives no version"
    return f"{verdict} (tested: {', '.join(agent['tested_versions'])})"
