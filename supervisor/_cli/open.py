import os
import shlex
from collections.abc import Sequence

import attrs
import click

from .._core.errors import InputError
from .._core.secrets import Secrets
from .._core.text import plain
from .._os.environment import GIT_LOCATIONS
from .._runtime.jobs.spec import name_of, with_fallbacks
from .._runtime.jobs.stored import read_job
from .._store import queries
from ..agents import ProcessAgent
from ..agents._acp.programs import program_in
from . import _options
from ._config import load_config
from ._history import find_job, look_back

# The word with which each program is given a conversation, when a person runs it.
_RESUMES = {
    "claude-code": "--resume",
    "codex": "resume",
    "gemini": "--resume",
    "qwen": "--resume",
    "opencode": "--session",
}
_SPEAKS_ACP = ("acp", "--acp", "--experimental-acp")


@click.command("open")
@click.argument("job")
@_options.batch
@_options.config
@_options.store
def command(job: str, batch: str | None, config: str | None, store: str | None) -> int:
    """Go on yourself in the agent's own program, in the job's worktree and conversation.

    What you commit there becomes part of the job's result. An agent that has no such program gives
    you a shell there.
    """
    row = find_job(store, job, batch)
    if row.state:
        raise InputError(f"the job {row.id} is running")
    supplied = attrs.evolve(load_config(config).supplied(), is_for_checks=True)
    with look_back(store) as db:
        jobs = with_fallbacks(read_job(db, row, Secrets(os.environ), supplied))
        checkpoint = queries.checkpoint(db, row.key)
    last = next((each for each in jobs if name_of(each.agent) == row.outcome.agent), jobs[0])
    agent = last.agent
    folder = checkpoint and checkpoint.cwd
    if not folder:
        raise InputError(f"the job {row.id} never ran")
    if isinstance(agent, ProcessAgent) and agent.ssh:
        raise InputError(f"the job {row.id} ran on {agent.ssh}, in {folder}")
    if not os.path.isdir(folder):
        result = row.outcome.result
        kept = f"; its work is on the branch {result.branch}" if result else ""
        raise InputError(f"{folder} is gone{kept}")

    argv = [os.environ.get("SHELL", "/bin/sh")]
    env = {name: value for name, value in os.environ.items() if name not in GIT_LOCATIONS}
    if isinstance(agent, ProcessAgent):
        argv = _interactive(agent, row.outcome.conversation_id) or argv
        env |= agent.env
        if agent.sandbox:
            click.echo("The job had a sandbox, and this has none.", err=True)
    click.echo(plain(f"In {folder}: {shlex.join(argv)}"), err=True)
    os.chdir(folder)
    try:
        os.execvpe(argv[0], argv, {**env, **last.env, "PWD": folder})
    except OSError as error:
        raise InputError(f"cannot start {argv[0]}: {error.strerror}") from None


def _interactive(agent: ProcessAgent, conversation: str | None) -> list[str] | None:
    command: Sequence[str] = agent.command
    program = program_in(command) if agent.kind == "acp" else None
    resume = _RESUMES.get(program.names[0] if program else agent.kind)
    if resume is None or conversation is None:
        return None
    return [*(word for word in command if word not in _SPEAKS_ACP), resume, conversation]
