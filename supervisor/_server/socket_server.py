"""Serve a team on a Unix socket that only its owner can open."""

import errno
import functools
import importlib.metadata
import json
import logging
import os
import socket
import stat
import struct
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

import trio

from .._core.errors import InputError, check_type
from .._os.lines import LineSplitter
from .._runtime.jobs.spec import AgentLike, Path
from .._runtime.supervisor import Supervisor, runner_of
from .._team.served import ServedTeam, only_team, serve_team
from .._team.settings import DEPTH, MESSAGES, Member, TeamSettings
from .._team.team import Team
from .._watchdog.nursery import open_quiet_nursery
from .socket_client import MAX_REQUEST
from .socket_verbs import reply_to

TRANSFER_SECONDS = 30.0
LONGEST_PATH = 103  # bytes, on macOS; Linux takes four more

logger = logging.getLogger("supervisor")


@asynccontextmanager
async def open_team(
    supervisor: Supervisor,
    members: Mapping[str, Member | AgentLike],
    *,
    coordinator: str | None = None,
    socket: Path | None = None,
    depth: int = DEPTH,
    messages: int = MESSAGES,
) -> AsyncIterator[Team]:
    """Host a team. Agents that are programs need the `socket`, to reach it with the CLI.

    Leaving the block interrupts the team's turns, and opening it again carries them on.
    """
    check_type("members", members, Mapping)
    names: dict[str, object] = {address: {} for address in members}
    settings = TeamSettings(members=names, coordinator=coordinator, depth=depth, messages=messages)
    team = {a: m if isinstance(m, Member) else Member(m) for a, m in members.items()}
    services = runner_of(supervisor).services
    with ExitStack() as stack:
        stack.enter_context(only_team(services.store))
        env, listener = {}, None
        if socket is not None:
            path = os.path.abspath(os.path.expanduser(socket))  # noqa: ASYNC240
            env = {
                "SUPERVISOR_SOCKET": path,
                "SUPERVISOR_CLI": await services.clock.run_blocking(_cli_path),
            }
            listener = stack.enter_context(_listening(path))
            stack.enter_context(services.requests.attend())
        async with (
            serve_team(supervisor, team, settings, env) as served,
            open_quiet_nursery() as nursery,
        ):
            if listener:
                nursery.start_soon(
                    trio.serve_listeners, functools.partial(_serve, served), [listener]
                )
            yield Team(served)
            nursery.cancel_scope.cancel()


def _cli_path() -> str:
    """Where the installer put it, which PATH may not say, least of all in a login shell."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("trio-agent-supervisor") or ():
            if file.name == "supervisor":
                return os.path.abspath(file.locate())
    raise InputError("the supervisor command is not installed, so agents could not reach the team")


@contextmanager
def _listening(path: str) -> Iterator[trio.SocketListener]:
    if len(os.fsencode(path)) > LONGEST_PATH:
        raise InputError(f"the socket's path is over {LONGEST_PATH} bytes, so give another: {path}")
    with socket.socket(socket.AF_UNIX) as sock:
        try:
            _remove_if_abandoned(path)
            sock.bind(path)
        except OSError as error:
            reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise InputError(f"cannot make the socket {path}: {reason}") from None
        try:
            os.chmod(path, 0o600)  # nobody can connect before `listen`
            sock.listen(socket.SOMAXCONN)
            yield trio.SocketListener(trio.socket.from_stdlib_socket(sock))
        finally:
            with suppress(OSError):
                os.unlink(path)


def _remove_if_abandoned(path: str) -> None:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


def _peer(stream: trio.SocketStream) -> int:
    if sys.platform == "linux":
        credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("3i", credentials)[0])
    return stream.getsockopt(0, 2)  # SOL_LOCAL, LOCAL_PEERPID


async def _serve(served: ServedTeam, stream: trio.SocketStream) -> None:
    """Whatever a client does, only its own connection suffers."""
    try:
        line = None
        with trio.move_on_after(TRANSFER_SECONDS):
            line = await _receive(stream)
        if line is None:
            return
        if isinstance(line, int):
            await _send(stream, {"error": f"the request is over {MAX_REQUEST >> 20} MiB"})
            return
        async with open_quiet_nursery() as nursery:
            # An agent whose command is killed no longer waits, and its clocks must run again.
            nursery.start_soon(_cancel_on_hang_up, stream, nursery.cancel_scope)
            await _send(stream, await reply_to(served, _peer(stream), line))
            nursery.cancel_scope.cancel()
    except trio.BrokenResourceError:
        pass
    except Exception:
        logger.exception("a request to the team failed")


async def _receive(stream: trio.SocketStream) -> bytes | int | None:
    lines = LineSplitter(MAX_REQUEST)
    async for chunk in stream:
        if complete := lines.feed(bytes(chunk)):
            return complete[0]
    return None


async def _send(stream: trio.SocketStream, reply: Mapping[str, object]) -> None:
    with trio.move_on_after(TRANSFER_SECONDS):
        await stream.send_all(json.dumps(reply).encode() + b"\n")


async def _cancel_on_hang_up(stream: trio.SocketStream, scope: trio.CancelScope) -> None:
    with suppress(trio.BrokenResourceError):
        async for _ in stream:
            pass
    scope.cancel()
