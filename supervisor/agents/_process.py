"""What adapters for a child process share."""

import base64
import json
import os
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import attrs
import trio

from .._core.diagnosis.evidence import Sample
from .._core.diagnosis.snapshot import Snapshot
from .._core.errors import InputError, check_type
from .._core.text import one_line
from .._os import tree
from .._os.child import Child, find_program
from .._os.environment import GIT_LOCATIONS
from .._os.host.process import LinkError
from .._os.lines import MAX_LINE, LineSplitter
from .._os.measuring import TABLE_AGE, measure
from .._os.place import Place
from .._os.sandbox import Sandbox, find_bubblewrap
from ._interface import Agent, AgentError, Launch, Message, Report, Session, check_variables
from ._state_paths import state_paths

# What reading a message of the wrong shape raises.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
EXIT_SECONDS = 2.0

# A user's ProxyCommand may put the name into a shell command, so it holds nothing that one reads.
_HOST = re.compile(r"[\w\[][\w.@:/%\[\]+-]*", re.ASCII)

# On a short line, what `json.loads` and `dumps` do round these takes as long as they do.
_decode = json.JSONDecoder().raw_decode
_encode = json.JSONEncoder(separators=(",", ":")).encode


def _argv(command: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    words = [command] if isinstance(command, str | os.PathLike) else command
    is_list = isinstance(words, Sequence) and all(isinstance(w, str | os.PathLike) for w in words)
    if not (is_list and words and words[0]):
        raise InputError("command must name a program")
    return tuple(os.fspath(word) for word in words)


def _paths(paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not all(several):
        raise InputError("a path of the sandbox is empty")
    return tuple(os.fspath(path) for path in several)


def _a_flag(_: object, field: "attrs.Attribute[bool]", value: bool) -> None:
    check_type(field.name, value, bool)


def _check_host(agent: "ProcessAgent", _: object, host: str | None) -> None:
    if host is None:
        return
    if not (isinstance(host, str) and _HOST.fullmatch(host)):
        raise InputError(
            f"ssh must name a host, as in user@host, not {host!r:.60}; put options in ssh's config"
        )
    if agent.sandbox:
        raise InputError(f"the sandbox cannot be used over SSH, and this agent runs on {host}")


def need_real_time(what: str, clock_jumps: bool) -> None:
    if clock_jumps:
        raise AgentError(
            "launch", f"a real {what} cannot run under a jumping MockClock: script the agent"
        )


def read_event(
    data: bytes | str, receive: Callable[[dict[str, Any]], object], report: Report
) -> None:
    """Give `receive` a JSON object. Anything else, or one of the wrong shape, is a diagnostic."""
    text = (data if isinstance(data, str) else data.decode(errors="replace")).strip()
    try:
        message, end = _decode(text)
    except (ValueError, RecursionError):
        message, end = None, 0
    if type(message) is dict and end == len(text):
        try:
            receive(message)
        except MALFORMED as error:
            report.diagnostic(f"an event could not be read ({one_line(repr(error), 100)}): {text}")
    elif text:
        report.diagnostic(f"stray output: {text}")


async def run_child(child: Child, on_stdout: Callable[[bytes], object], report: Report) -> None:
    need_real_time("process", child.clock_jumps)
    try:
        await child.run(on_stdout)
    except LinkError as error:
        raise AgentError(error.cause.kind, error.cause.message) from None
    except OSError as error:
        raise AgentError("launch", f"cannot start {child.argv[0]}: {error.strerror}") from None
    finally:
        if child.survivors:
            report.diagnostic(f"could not end the processes {child.survivors}")
        if child.may_live_on:
            report.diagnostic(child.may_live_on)


def with_output(sample: Sample | None, output: str) -> Sample | None:
    """Add what the agent says that a call has printed, since we cannot read a pipe ourselves."""
    if not output:
        return sample
    return attrs.evolve(sample if isinstance(sample, Snapshot) else Snapshot(()), output=output)


def in_place_of(first: Agent, fallback: Agent) -> Agent:
    """Return `fallback` as it carries on a job of `first`: on the same host, and no less fenced."""
    host = host_of(first)
    name = fallback.name or fallback.kind
    if host_of(fallback) not in (None, host):
        where = host or "this machine"
        raise InputError(f"the fallback {name} runs on another host, and the work is on {where}")
    if not (isinstance(first, ProcessAgent) and (host or first.sandbox)):
        return fallback
    if not isinstance(fallback, ProcessAgent):
        raise InputError(f"the fallback {name} is no process, so it has no sandbox and no host")
    return attrs.evolve(
        fallback,
        ssh=host,
        sandbox=first.sandbox or fallback.sandbox,
        sandbox_writable=(*first.sandbox_writable, *fallback.sandbox_writable),
        sandbox_hidden=(*first.sandbox_hidden, *fallback.sandbox_hidden),
    )


def host_of(agent: Agent) -> str | None:
    return agent.ssh if isinstance(agent, ProcessAgent) else None


@attrs.frozen(kw_only=True)
class ProcessAgent(Agent):
    """An agent that is a program. It runs here, in a sandbox here, or on another host."""

    default_command: ClassVar[tuple[str, ...]] = ()
    """The `command` of an agent that is given none."""
    tested_versions: ClassVar[tuple[str, ...]] = ()
    """The versions against which ``supervisor doctor`` compares its ``--version``."""
    needs: ClassVar[tuple[str, ...]] = ()
    """Patterns for the variables that it keeps in a scrubbed environment, to reach its model."""
    nesting: ClassVar[tuple[str, ...]] = ()
    """Variables that it must not inherit when we ourselves run inside such an agent."""

    command: Sequence[str] = attrs.field(
        default=attrs.Factory(lambda self: self.default_command, takes_self=True), converter=_argv
    )
    """The program, and the arguments that come before ours.

    No shell reads it, and a relative path starts from the job's directory. Only Claude Code and
    Codex have a default.
    """
    env: Mapping[str, str] = attrs.field(
        factory=dict, repr=False, hash=False, validator=lambda _, __, env: check_variables(env)
    )
    """More environment variables for it. The values of those that look secret are never stored."""
    scrub_env: bool = attrs.field(default=False, validator=_a_flag)
    """Whether it inherits only an allowlist of variables, and those that it `needs`."""
    sandbox: bool = attrs.field(default=False, validator=_a_flag)
    """Whether it, its tools, the setup and the check can write only where the job needs to."""
    sandbox_writable: Sequence[str] = attrs.field(default=(), converter=_paths)
    """More paths that they may write to. A relative one starts at the job's directory."""
    sandbox_hidden: Sequence[str] = attrs.field(default=(), converter=_paths)
    """Paths or patterns that they cannot read."""
    ssh: str | None = attrs.field(default=None, validator=_check_host)
    """The host to run on, as `ssh` knows it."""

    @property
    def place(self) -> Place:
        """Where its jobs' setups and checks run."""
        sandbox = None
        if self.sandbox:
            writable = tuple(self.sandbox_writable)
            sandbox = Sandbox(writable=writable, hidden=tuple(self.sandbox_hidden))
        return Place(host=self.ssh, sandbox=sandbox, scrub_env=self.scrub_env)

    def environment(self, launch: Launch) -> dict[str, str]:
        """Return all the variables that its process gets."""
        drop = (*self.nesting, *launch.withheld)
        return self._own_place(launch).environment({**self.env, **launch.env}, drop=drop)

    def variables_to_keep(self, launch: Launch) -> tuple[str, ...]:
        """Return `needs`, and any more that depend on its command or on who serves its model."""
        return self.needs

    def child(self, launch: Launch, *arguments: str) -> Child:
        """Return its process, not yet started, for a `ProcessSession`. `arguments` follow
        `command`.
        """
        argv = [*self.command, *arguments, *launch.args]
        return self._own_place(launch).child(
            argv,
            env=self.environment(launch),
            cwd=launch.cwd,
            mark=launch.mark,
            clock_jumps=launch.clock_jumps,
            is_agent=True,
        )

    def check(self, launch: Launch) -> None:
        if self.ssh:
            # The program is looked for when we connect, since this must not wait for a network.
            if find_program("ssh", os.environ, os.sep) is None:
                raise InputError(f"reaching {self.ssh} needs ssh, and there is none on PATH")
        elif find_program(self.command[0], self.environment(launch), launch.cwd) is None:
            raise InputError(f"no such program, or not executable: {self.command[0]}")
        if self.sandbox:
            find_bubblewrap()

    @property
    def provider(self) -> str:
        return repr((self.kind, self.command, self.ssh, sorted(self.env.items())))

    @property
    def secrets(self) -> Mapping[str, str]:
        return self.env

    def _own_place(self, launch: Launch) -> Place:
        """Unlike a check, the agent needs its own state and the variables that reach its model."""
        place = place_for(self, launch)
        sandbox = place.sandbox
        if sandbox:
            paths = state_paths(self.kind, self.command, {**os.environ, **self.env, **launch.env})
            writable = (*sandbox.writable, *paths.folders)
            sandbox = attrs.evolve(
                sandbox, writable=writable, state=paths.others, settings=paths.settings
            )
        return attrs.evolve(place, sandbox=sandbox, keep=self.variables_to_keep(launch))


def place_for(agent: Agent, launch: Launch) -> Place:
    """Return where a job's programs run, whatever kind of agent it has."""
    place = agent.place if isinstance(agent, ProcessAgent) else Place()
    place = attrs.evolve(place, scrub_env=place.scrub_env or launch.scrub_env)
    if (worktree := launch.worktree) is None:
        return place
    sandbox = place.sandbox and attrs.evolve(
        place.sandbox, worktree=worktree.path, shown=(worktree.checkout, worktree.borrowed_from)
    )
    return attrs.evolve(place, sandbox=sandbox, drop=GIT_LOCATIONS)


class ChildSession(Session):
    """A session whose agent is a tree of processes."""

    child: Child

    def _with_images_in_place(self, message: Message) -> Message:
        """For an agent that is given images by their paths, which must hold where it runs."""
        images = []
        for image in message.images:
            path = self.child.give_file(image.path, base64.b64decode(image.base64))
            images.append(attrs.evolve(image, path=path))
        return attrs.evolve(message, images=tuple(images))

    @property
    def pid(self) -> int | None:
        return self.child.pid

    @property
    def returncode(self) -> int | None:
        return self.child.returncode

    @property
    def last_words(self) -> str:
        return self.child.stderr


class ProcessSession(ChildSession):
    """A child that speaks JSON lines. Subclasses give `receive` and `send`."""

    nursery: trio.Nursery
    """Lives as long as the child does. A task in it answers a request that has to wait."""

    def __init__(self, child: Child, report: Report) -> None:
        self.child = child
        self.report = report
        self._lines = LineSplitter()

    @abstractmethod
    def receive(self, message: dict[str, Any]) -> None:
        """Take one line. If it raises because of the line's shape, that becomes a diagnostic."""

    def write(self, message: object) -> None:
        """Send the child one line of JSON. This never blocks."""
        self.child.write(_encode(message).encode() + b"\n")

    def spawn(self, function: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Start a task, with the same tolerance for a bad message as `receive` has."""

        async def tolerant() -> None:
            try:
                await function(*arguments)
            except MALFORMED as error:
                self.report.diagnostic(f"a request could not be read: {error!r}")

        self.nursery.start_soon(tolerant)

    def on_stdout(self, chunk: bytes) -> None:
        """Split the child's output into lines, and give each to `receive`."""
        self._take(self._lines.feed(chunk))

    def on_exit(self) -> None:
        """The child has gone, and everything that it wrote has been through `on_stdout`."""
        self._take([self._lines.finish()])

    def selector(self, id: str) -> tree.Selector | None:
        """Picks a process of this call. Its POSIX session and descendants come with it."""
        return None

    async def run(self) -> None:
        async with trio.open_nursery() as self.nursery:
            await run_child(self.child, self.on_stdout, self.report)
            self.on_exit()
            self.nursery.cancel_scope.cancel()

    async def close(self, *, busy: bool) -> str | None:
        self.child.close_stdin()
        if not busy:  # a busy agent ignores end-of-file, so the reaper's SIGTERM comes at once
            with trio.move_on_after(EXIT_SECONDS):
                await self.child.exited.wait()
        return None

    async def inspect(self, id: str | None) -> Sample | None:
        selector = None
        if id is not None and (selector := self.selector(id)) is None:
            return None
        found = await self.child.processes(selector, max_age=TABLE_AGE)
        return await measure(found or await self.child.processes(selector))

    async def processes(self, id: str) -> Sequence[tree.Process]:
        selector = self.selector(id)
        return await self.child.processes(selector) if selector else []

    async def _inspect_helpers(self, is_shell: tree.Selector, since: float = 0.0) -> Sample | None:
        """Look at the agent's MCP servers and the user's hooks, which do a call's work unnamed.

        `is_shell` picks the agent's shell commands, and `since` leaves out older processes.
        """
        everything = await self.child.processes(max_age=TABLE_AGE)
        agent = next((process for process in everything if process.pid == self.pid), None)
        if agent is None:
            return None
        shells = await self.child.processes(is_shell, max_age=TABLE_AGE)

        def helpers() -> list[tree.Process]:
            found = []
            with suppress(*tree.VANISHED):
                # An agent may be a launcher and a worker, and both of those write to us.
                to_us = tree.stdout_path(agent)
                for process in everything:
                    with suppress(*tree.VANISHED):
                        is_helper = process not in shells and tree.stdout_path(process) != to_us
                        if is_helper and process.create_time() >= since - tree.START_SLACK:
                            found.append(process)
            return found

        return await measure(await tree.in_thread(helpers), "shared")

    def _take(self, lines: list[bytes | int]) -> None:
        receive, report = self.receive, self.report
        for line in lines:
            if isinstance(line, int):
                limit = f"{MAX_LINE >> 20} MiB"
                report.diagnostic(f"skipped a line of {line:,} bytes, over the limit of {limit}")
            else:
                read_event(line, receive, report)
