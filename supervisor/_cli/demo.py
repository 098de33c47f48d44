import os
import sys
import tempfile

import click

from .._core.settings import Profile, Retry
from .._runtime.job import Job
from .._runtime.supervisor import open_supervisor
from ..agents import ClaudeCode
from ._signals import run_until_signal
from .run import run_and_show

_AGENT = os.path.join(os.path.dirname(__file__), "_demo_agent.py")
_INTRODUCTION = """\
This demo uses no key, model or network. Its agent is a bundled script that speaks Claude Code's
protocol. The runtime and the child processes are real; the deadlines are cut to seconds.
"""


@click.command("demo")
def command() -> int:
    """Watch a scripted agent hang, crash and finish."""
    click.echo(_INTRODUCTION)

    async def work() -> int:
        agent = ClaudeCode(command=[sys.executable, "-I", _AGENT])
        async with open_supervisor(
            tools={"shell": Profile(floor=1, cold_start=4, ceiling=20)}, retry=Retry(backoff=0.5)
        ) as supervisor:
            job = Job("Build and publish the site.", id="demo", agent=agent, cwd=folder)
            return await run_and_show(supervisor, job, as_json=False)

    with tempfile.TemporaryDirectory(prefix="supervisor-demo-") as folder:
        return run_until_signal(work)
