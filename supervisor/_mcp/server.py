"""Serve tools over stdio, on the official SDK."""

import functools
import importlib.metadata
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import attrs
import trio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from .._core.errors import BusyError, InputError, StoreError
from .._core.secrets import Secrets
from .._watchdog.nursery import open_quiet_nursery
from .results import note

Function = Callable[..., Awaitable[object]]

_CHUNK = 1 << 16
# Gemini CLI adds this to every tool, so that its model can put calls in order.
_ADDED_BY_CLIENTS = ("wait_for_previous",)


@attrs.frozen
class Tool:
    """A function for the client's model to call. Its name and docstring are what the model sees."""

    function: Function
    read_only: bool = False
    more: str = ""
    """What to add to the docstring, such as the choices that the config gives."""


class _StrictServer(MCPServer[Any]):
    """Refuses an argument that a tool does not have.

    The SDK would drop it, and a job that was given `cwd` would then run in the wrong directory.
    """

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> Any:
        for tool in await self.list_tools():
            if tool.name == name:
                _check_names(arguments, list(tool.input_schema["properties"]))
        return await super().call_tool(name, arguments, context)


def _check_names(given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in (*known, *_ADDED_BY_CLIENTS):
            takes = ", ".join(known) or "none"
            raise ToolError(f"this tool has no argument {name!r:.80}; it takes {takes}")


def make_server(
    instructions: str, tools: Iterable[Tool], secrets: Secrets | None = None
) -> MCPServer[Any]:
    """The `secrets` are masked in refusals, which may quote git or a path."""
    version = importlib.metadata.version("trio-agent-supervisor")
    server = _StrictServer(
        "supervisor", instructions=instructions, version=version, log_level="WARNING"
    )
    for tool in tools:
        server.add_tool(
            _with_refusals(tool.function, secrets or Secrets()),
            description=" ".join(f"{tool.function.__doc__} {tool.more}".split()),
            annotations=ToolAnnotations(read_only_hint=tool.read_only),
        )
    return server


def _with_refusals(function: Function, secrets: Secrets) -> Function:
    """The SDK shows the model the message of a `ToolError`, and hides that of any other error."""

    @functools.wraps(function)
    async def call(**arguments: object) -> object:
        try:
            return await function(**arguments)
        except (InputError, StoreError, BusyError) as error:
            raise ToolError(note(secrets.mask(str(error)))) from None

    return call


async def serve_stdio(server: MCPServer[Any]) -> None:
    """Serve until the client closes our stdin."""
    # The SDK reads stdin in a thread that cancellation cannot end, so a signal would hang us. We
    # therefore give it a pipe of our own, which reaches its end when we are cancelled.
    client = os.dup(0)
    read_end, write_end = os.pipe()
    os.dup2(read_end, 0)
    os.close(read_end)
    async with open_quiet_nursery() as nursery:
        nursery.start_soon(_relay, client, trio.lowlevel.FdStream(write_end))
        await server.run_stdio_async()
        nursery.cancel_scope.cancel()


async def _relay(source: int, sink: trio.lowlevel.FdStream) -> None:
    async with sink:
        with suppress(OSError):
            while chunk := await trio.to_thread.run_sync(
                os.read, source, _CHUNK, abandon_on_cancel=True
            ):
                await sink.send_all(chunk)
