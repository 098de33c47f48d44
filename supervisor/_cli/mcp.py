from __future__ import annotations

import os
import signal
from typing import TYPE_CHECKING

import click
import trio

from .._core.errors import InputError
from .._mcp.settings import McpSettings
from .._store.mail import CLIENT, PERSON
from .._team.settings import TeamSettings, check_name
from ..agents._interface import with_settings
from ..agents._team_server import sdk_is_installed
from . import _options, _ui
from ._config import Config, load_config
from ._paths import default_store
from ._signals import run_until_signal

if TYPE_CHECKING:
    from .._mcp.grant import Grant


@click.command("mcp")
@_options.config
@_options.store
@click.option(
    "--socket",
    metavar="FILE",
    envvar="SUPERVISOR_SOCKET",
    help="A team's socket. [$SUPERVISOR_SOCKET, or the store's]",
)
@click.option(
    "--from",
    "member",
    metavar="ADDRESS",
    envvar="SUPERVISOR_ADDRESS",
    help="Serve only the team's tools, to this member. [$SUPERVISOR_ADDRESS]",
)
@_ui.option
def command(
    config: str | None,
    store: str | None,
    socket: str | None,
    member: str | None,
    ui: _ui.Address | None,
) -> int:
    """Serve MCP on stdin and stdout, for an agent or an editor."""
    # The SDK is optional and slow to import, so the modules that use it are imported only below.
    if not sdk_is_installed():
        raise InputError("this needs the extra: pip install 'trio-agent-supervisor[mcp]'")
    path = os.path.expanduser(socket or f"{store or default_store()}.sock")
    if member:
        return _serve_member(path, member)
    settings = load_config(config)
    members = settings.section(TeamSettings).members
    if not socket:  # With a socket, the team may be one that another config describes.
        for name in settings.section(McpSettings).members or ():
            if name not in members:
                raise InputError(f"mcp.members: the team has no member named {name}")
    has_team = bool(socket or members)
    return _serve_client(settings, store, path if has_team else None, ui)


def _serve_member(socket: str, address: str) -> int:
    if check_name(address, "an address") == PERSON:
        raise InputError("an MCP client cannot act as the person")
    from .._mcp.server import make_server, serve_stdio
    from .._mcp.team_tools import TeamTools

    team = TeamTools(socket, address)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # This server holds nothing that needs saving.
    trio.run(serve_stdio, make_server(team.instructions, team.tools()))
    return 0


def _serve_client(
    config: Config, store: str | None, socket: str | None, ui: _ui.Address | None
) -> int:
    settings = config.section(McpSettings)
    grant = _grant(config, settings)

    from .._batch.settings import BatchSettings
    from .._mcp.job_tools import JobTools
    from .._mcp.jobs import ClientJobs
    from .._mcp.server import make_server, serve_stdio
    from .._mcp.team_tools import TeamTools
    from .._runtime.supervisor import runner_of
    from .._watchdog.nursery import open_quiet_nursery

    async def work() -> int:
        async with (
            config.open(store) as supervisor,
            _ui.open_ui(supervisor, ui),
            open_quiet_nursery() as nursery,
        ):
            runner = runner_of(supervisor)
            parts: list[JobTools | TeamTools] = []
            if grant:
                worktrees = config.section(BatchSettings)
                parts.append(JobTools(ClientJobs(runner, nursery, grant, worktrees)))
            if socket:
                parts.append(TeamTools(socket, CLIENT, settings.members))
            instructions = " ".join(part.instructions for part in parts)
            tools = [tool for part in parts for tool in part.tools()]
            await serve_stdio(make_server(instructions, tools, runner.services.store.secrets))
            nursery.cancel_scope.cancel()  # The jobs end as interrupted, and can be resumed.
        return 0

    return run_until_signal(work)


def _grant(config: Config, settings: McpSettings) -> Grant | None:
    """Return what the client's jobs may use, or None if it may start none."""
    from .._mcp.grant import Grant

    names = settings.agents
    if names is None:
        names = list(config.agents) or config.agent_names
    try:
        agents = {name: config.agent(name) for name in names}
    except InputError as error:
        raise InputError(f"mcp.agents: {error}") from None
    if settings.permissions:
        agents = {n: with_settings(a, permissions=settings.permissions) for n, a in agents.items()}

    directories = settings.directories
    if directories is None:
        directories = [os.getcwd()]
        # Some editors start their servers there, and it would give the client the whole machine.
        if agents and directories == [os.sep]:
            raise InputError("this server was started in /, so set mcp.directories in the config")
    if not (agents and directories):
        return None
    return Grant(agents=agents, directories=directories, check=settings.check, jobs=settings.jobs)
