import os
import sys
import tempfile

import click
import trio

from .._core.settings import Retry
from .._runtime.jobs.spec import Job
from .._runtime.supervisor import Supervisor, open_supervisor
from ..agents import ClaudeCode, Context, Function
from . import _ui
from ._signals import run_until_signal
from .run import run_and_show

_AGENT = os.path.join(os.path.dirname(__file__), "_demo_agent.py")
_INTRODUCTION = """\
This demo uses no key, model or network. Its agent is a bundled script that speaks Claude Code's
protocol. The runtime and the child processes are real, and the limits are the defaults.
"""


@click.command("demo")
@_ui.option
def command(ui: _ui.Address | None) -> int:
    """Watch a scripted agent deadlock, serve, wait for a lock, crash and finish."""
    click.echo(_INTRODUCTION)

    async def work() -> int:
        agent = ClaudeCode(command=[sys.executable, "-I", _AGENT])
        async with (
            open_supervisor(retry=Retry(backoff=0.5)) as supervisor,
            _ui.open_ui(supervisor, ui),
        ):
            job = Job("Build and publish the site.", id="demo", agent=agent, cwd=folder)
            code = await run_and_show(supervisor, job, as_json=False)
            if ui:
                await _stay(supervisor, folder)
            return code

    with tempfile.TemporaryDirectory(prefix="supervisor-demo-") as folder:
        return run_until_signal(work)


async def _stay(supervisor: Supervisor, folder: str) -> None:
    """Give the person something to do in the live view, and time to look round it."""
    agent = Function(_announce, permissions="ask")
    supervisor.start(Job("Announce the new site.", id="announce", agent=agent, cwd=folder))
    click.echo("\nA second job now waits for you in the live view. Ctrl-C ends the demo.")
    await trio.sleep_forever()


async def _announce(ctx: Context) -> None:
    ctx.say("I need your approval. Nothing will really be sent.")
    with ctx.tool_call("send_mail", {"to": "everyone", "text": "The site is up."}) as call:
        allowed = await call.permit()
    ctx.say("You approved it." if allowed else "It was not approved, so I stop here.")
