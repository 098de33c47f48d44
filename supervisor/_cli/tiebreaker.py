import json

import attrs
import click
import trio

from .._core.errors import InputError
from .._core.text import one_line, plain
from ..tiebreakers import benchmark
from . import _options
from ._config import load_config


@click.command("tiebreaker")
@_options.config
@_options.as_json
def command(config: str | None, as_json: bool) -> int:
    """Try the tiebreaker on labelled calls.

    This asks the config's tiebreaker 32 short questions, and runs no command.
    """
    tiebreaker = load_config(config).tiebreaker
    if tiebreaker is None:
        raise InputError("the config has no [tiebreaker] to try")
    getattr(tiebreaker, "check", lambda: None)()
    calls = trio.run(benchmark, tiebreaker)
    for call in calls:
        if as_json:
            click.echo(json.dumps(attrs.asdict(call)))
        elif call.verdict is None or call.is_spared != call.is_healthy:
            said = f"{call.verdict.action}: {call.verdict.reason}" if call.verdict else call.problem
            click.echo(f"missed: {call.command}\n  {plain(one_line(said, 200))}")
    if not as_json:
        spared = [call.is_spared for call in calls if call.is_healthy]
        stopped = [not call.is_spared for call in calls if not call.is_healthy]
        click.echo(f"It spared {sum(spared)} of {len(spared)} healthy calls.")
        click.echo(f"It let {sum(stopped)} of {len(stopped)} hung calls be stopped.")
    return 0 if all(call.verdict for call in calls) else 1
