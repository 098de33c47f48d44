import functools
import itertools
import json
import os
from typing import Any

import click

from .._core.deadlines.learned import describe
from .._core.deadlines.policy import STEP, Key, Policy, step_keys
from .._core.figures import columns
from .._core.text import one_line, plain
from .._os.project import project_of
from .._store import estimates
from . import _options
from ._config import load_config
from ._history import look_back
from ._output import figure


@click.command("deadlines")
@click.argument("text", default="")
@_options.config
@_options.store
@_options.as_json
@click.option("--project", metavar="DIR", help="Only what was learned in this directory's project.")
@click.option("--forget", is_flag=True, help="Forget what would be shown.")
def command(
    text: str,
    config: str | None,
    store: str | None,
    as_json: bool,
    project: str | None,
    forget: bool,
) -> int:
    """Show or forget the deadlines that have been learned.

    With TEXT, only those whose tool or command contains it.
    """
    policy = Policy(load_config(config).tools)
    place = project and _project_at(os.path.expanduser(project))
    with look_back(store) as db:
        db.execute("BEGIN IMMEDIATE" if forget else "BEGIN")
        policy.estimates.update(estimates.load(db))
        keys = {
            stored: key
            for stored in policy.estimates
            if (key := Key.parse(stored))
            and text.lower() in f"{key.tool} {key.shape}".lower()
            and (not place or _project_at(key.project) == place)
        }
        shown = {stored: key for stored, key in keys.items() if not key.shape.startswith(STEP)}
        if forget:
            # Its steps too, or they would hand a command back what it had learned.
            estimates.forget(db, itertools.chain(keys, *map(step_keys, shown)))
    rows = [describe(policy, key) for key in sorted(shown.values())]
    if as_json:
        for row in rows:
            click.echo(json.dumps(row))
    elif forget:
        click.echo(f"Forgot {len(rows):,} estimate{'' if len(rows) == 1 else 's'}.")
    elif rows:
        _print(rows)
        if config is None:
            click.echo("\nIf your jobs run with a --config, give it here too: it sets the clamps.")
    else:
        click.echo("Nothing matches." if policy.estimates else "Nothing has been learned yet.")
    return 0


@functools.cache
def _project_at(directory: str) -> str:
    return project_of(os.path.realpath(directory))


def _print(rows: list[dict[str, Any]]) -> None:
    for number, (project, group) in enumerate(itertools.groupby(rows, lambda r: r["project"])):
        click.echo(("\n" if number else "") + plain(project))
        table = [["tool", "samples", "SRTT s", "RTTVAR s", "deadline s", "set by", "command"]]
        for row in group:
            table.append(
                [
                    one_line(row["tool"], 60),
                    f"{row['samples']:,}",
                    *(figure(row[name]) for name in ("srtt", "rttvar", "deadline")),
                    row["basis"],
                    "(in the background)" if row["background"] else row["command"],
                ]
            )
        click.echo(columns(table, "<>>>><<"))
