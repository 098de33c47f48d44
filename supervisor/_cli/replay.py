import csv
import fnmatch
import json
import sys
from collections import defaultdict
from collections.abc import Mapping

import attrs
import click

from .._core.calls import Deadline
from .._core.deadlines.policy import DEFAULTS, Policy
from .._core.deadlines.replay import PastCall, replay, score
from .._core.errors import InputError
from .._core.figures import columns
from .._core.settings import Profile
from .._core.text import one_line
from .._store.past_calls import past_calls
from . import _options
from ._config import load_config
from ._history import look_back
from ._output import figure
from ._trace import Trace, as_trace, read_trace


@click.command("replay")
@click.argument("path", metavar="[TRACE]", required=False)
@_options.config
@_options.store
@_options.as_json
@click.option("--per-call", is_flag=True, help="Print the calls as CSV, each with its deadline.")
@click.option("--no-learning", is_flag=True, help="Give every call its cold start.")
@click.option("--project", "globs", metavar="GLOB", multiple=True, help="Only these projects.")
def command(
    path: str | None,
    config: str | None,
    store: str | None,
    as_json: bool,
    per_call: bool,
    no_learning: bool,
    globs: tuple[str, ...],
) -> int:
    """Try the deadline policy on past calls.

    They come from TRACE, a CSV file or - for stdin, or else from the store.

    Each call gets a deadline from only what was known when it began. For each tool, this counts the
    healthy calls that outlive theirs, and gives the mean, median and 95th percentile.

    A trace is UTF-8, of up to 64 MiB. It needs the columns start_s, tool and duration_s, and its
    calls may overlap. It may have project, within which estimates carry over; command and
    declared_timeout_s; background, which is 1 if the call returned at once; kind, by default that
    of Claude Code's tool of that name; and outcome, which is hung, or else the healthy ok or error.
    Other columns are passed through, and --per-call adds deadline_s.
    """
    if path is not None and store is not None:
        raise InputError("give a trace or --store, not both")
    if per_call and as_json:
        raise InputError("give --per-call or --json, not both")
    profiles = load_config(config).tools
    if path is None:
        with look_back(store) as db:
            trace = as_trace(past_calls(db))
    else:
        trace = read_trace(path)
    if globs:
        trace = _only(trace, globs)
    deadlines = replay(Policy(_unlearning(profiles) if no_learning else profiles), trace.calls)
    if per_call:
        _print_calls(trace, deadlines)
    else:
        _print_scores(trace.calls, deadlines, as_json=as_json)
    return 0


def _only(trace: Trace, globs: tuple[str, ...]) -> Trace:
    projects = {call.project for call in trace.calls}
    chosen = set()
    for glob in globs:
        if not (found := {p for p in projects if p == glob or fnmatch.fnmatchcase(p, glob)}):
            known = one_line(", ".join(sorted(projects)), 300) or "none"
            raise InputError(f"no project matches {glob}; there are {known}")
        chosen |= found
    kept = [i for i, call in enumerate(trace.calls) if call.project in chosen]
    return Trace(trace.header, [trace.rows[i] for i in kept], [trace.calls[i] for i in kept])


def _unlearning(profiles: Mapping[str, Profile]) -> dict[str, Profile]:
    everything = {**{str(kind): Profile() for kind in DEFAULTS}, **profiles}
    return {name: attrs.evolve(profile, learn=False) for name, profile in everything.items()}


def _print_calls(trace: Trace, deadlines: list[Deadline]) -> None:
    # Our own output can be replayed again, and then its deadlines are replaced.
    kept = [i for i, name in enumerate(trace.header) if name.strip().lower() != "deadline_s"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*(trace.header[i] for i in kept), "deadline_s"])
    for row, deadline in zip(trace.rows, deadlines, strict=True):
        writer.writerow([*(row[i] for i in kept), round(deadline.seconds, 3)])


def _print_scores(calls: list[PastCall], deadlines: list[Deadline], *, as_json: bool) -> None:
    results = list(zip(calls, deadlines, strict=True))
    by_tool = defaultdict(list)
    for call, deadline in results:
        by_tool[call.tool].append((call, deadline))
    tools = sorted(by_tool, key=lambda tool: (-len(by_tool[tool]), tool))
    scores = [*((tool, score(by_tool[tool])) for tool in tools), (None, score(results))]
    if as_json:
        for tool, s in scores:
            click.echo(json.dumps({"tool": tool, **attrs.asdict(s)}))
    elif not calls:
        click.echo("There are no calls to replay.")
    else:
        rows = [("tool", "healthy", "outlived", "hung", "mean s", "median s", "p95 s")]
        for tool, s in scores:
            counts = f"{s.healthy:,}", f"{s.outlived:,}", f"{s.hung:,}"
            name = one_line(tool or "all tools", 60)
            rows.append((name, *counts, figure(s.mean), figure(s.median), figure(s.p95)))
        click.echo(columns(rows, "<>>>>>>"))
        click.echo("\noutlived: healthy calls that were still running at their deadline.")
        click.echo("A live run looks at such a call, and spares it if it is working.")
