import click
import trio

from .._core import events
from .._core.errors import InputError
from .._runtime.jobs.spec import Job, preflight
from .._runtime.supervisor import runner_of
from .._server.socket_server import open_team
from .._team.settings import Member, MemberSettings, TeamSettings
from ..agents._interface import with_settings
from . import _options, _ui
from ._config import Config, load_config
from ._display import Display, open_display
from ._paths import default_store
from ._signals import run_until_signal


@click.command("serve")
@_options.config
@_options.store
@click.option("--socket", metavar="FILE", help="[the store's path with .sock added]")
@_ui.option
def command(
    config: str | None, store: str | None, socket: str | None, ui: _ui.Address | None
) -> int:
    """Keep the team that the config describes, until a signal."""
    settings = load_config(config)
    described = settings.section(TeamSettings)
    if not described.members:
        raise InputError("the config describes no team; add a [team.members.NAME] table")
    members = {address: _member(settings, address, m) for address, m in described.members.items()}
    path = socket or f"{store or default_store()}.sock"

    async def work() -> int:
        async with (
            settings.open(store) as supervisor,
            open_display(supervisor, many=True) as display,
        ):
            with runner_of(supervisor).services.bus.observe(lambda event: _show(display, event)):
                async with (
                    open_team(
                        supervisor,
                        members,
                        coordinator=described.coordinator,
                        socket=path,
                        depth=described.depth,
                        messages=described.messages,
                    ) as team,
                    _ui.open_ui(supervisor, ui, team=team),
                ):
                    display.say("serving", f"{', '.join(members)} at {path}")
                    await trio.sleep_forever()
        return 0

    return run_until_signal(work)


def _member(config: Config, address: str, given: MemberSettings) -> Member:
    try:
        agent = config.agent(given.agent)
        agent = with_settings(agent, permissions=given.permissions or agent.permissions)
        preflight(Job("a turn", agent=agent, cwd=given.cwd))
    except InputError as error:
        raise InputError(f"team.members.{address}: {error}") from None
    return Member(agent, cwd=given.cwd, model=given.model, gated=given.gated, mcp=given.mcp)


def _show(display: Display, event: events.Event) -> None:
    if isinstance(event, events.Finished):
        display.outcome(event.outcome)
