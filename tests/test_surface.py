"""What programs may rely on. surface.txt may gain names and fields, and never lose one.

`python -m tests.test_surface` prints the file.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import pkgutil
import re
import shutil
import tempfile
from pathlib import Path
from typing import get_args

import attrs
import click
from click.testing import CliRunner

import supervisor
from supervisor._cli import _config, cli
from supervisor._core import calls, decision, events, outcome, result
from supervisor._runtime.conversations.pooled_slot import ConversationStatus
from supervisor._server import job_pages, messages, overview, plots
from supervisor._server.board import Board
from supervisor._store import history, job_rows, mail, tasks
from supervisor._team import status
from supervisor._team.settings import MemberSettings
from supervisor._watchdog.watchdog import WatchedCall
from supervisor.agents._function import OpenCall
from supervisor.agents._registry import KINDS, class_of
from supervisor.tiebreakers._registry import KINDS as TIEBREAKERS

HERE = Path(__file__).parent
# Users are given these, and never name them.
GIVEN = (
    WatchedCall, OpenCall, outcome.Tally, ConversationStatus, mail.Delivery, mail.Mail,
    tasks.TeamTask, status.TeamStatus, status.MemberStatus, status.OpenRequest,
    result.Result, result.FileChange,
)  # fmt: skip
LISTED_AS = {tasks.TeamTask: "Task"}
MADE_BY_US = (
    "Supervisor", "Run", "Conversation", "Watchdog", "Team", "LiveView", "Context", "OpenCall",
)  # fmt: skip
WORDS = {
    "status": outcome.Status,
    "cause": outcome.CauseKind,
    "state": events.State,
    "action": decision.Action,
    "kind": calls.Kind,
    "call status": calls.CallStatus,
}


@dataclasses.dataclass
class Shown:
    text: str

    def __repr__(self):
        return self.text


def signature(function):
    def bare(parameter):
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, str | float | int | None):
            default = Shown("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    given = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(p) for p in given if p.name != "self"]))


def describe(name, thing, *, made_by_us=False):
    if not callable(thing) or get_args(thing):
        yield name
    elif isinstance(thing, enum.EnumType):  # The rest of it differs between Pythons.
        yield f"{name}: {' '.join(thing.__members__)}"
    elif not inspect.isclass(thing):
        yield f"{'async ' * inspect.iscoroutinefunction(thing)}{name}{signature(thing)}"
    else:
        made_by_us |= thing.__name__ in MADE_BY_US or not inspect.isfunction(thing.__init__)
        yield name if made_by_us or getattr(thing, "_is_protocol", 0) else name + signature(thing)
        fields = attrs.fields_dict(thing) if attrs.has(thing) else {}
        members = dict(vars(thing))
        if thing.__name__ in MADE_BY_US:
            members |= dict.fromkeys(re.findall(r"self\.(\w+)[^(\n]* = ", inspect.getsource(thing)))
        for member, value in sorted(members.items()):
            overrides = any(member in dir(base) for base in thing.__bases__)
            if not (member.startswith("_") or overrides) and (made_by_us or member not in fields):
                yield from describe(f"{name}.{member}", value)


def python():
    found = [m.name for m in pkgutil.walk_packages(supervisor.__path__, "supervisor.")]
    seen = set()
    for path in ["supervisor", *(name for name in found if "._" not in name)]:
        module = importlib.import_module(path)
        for name in module.__all__:
            thing = getattr(module, name)
            yield from (
                [f"{path}.{name}"] if id(thing) in seen else describe(f"{path}.{name}", thing)
            )
            seen.add(id(thing))
    for cls in GIVEN:
        yield from describe(f"given {LISTED_AS.get(cls, cls.__name__)}", cls, made_by_us=True)
    for name, words in WORDS.items():
        yield f"{name}: {' '.join(get_args(words))}"


def commands(command=cli, path="$ supervisor"):
    words = [
        p.human_readable_name
        if isinstance(p, click.Argument)
        else "|".join(p.opts + p.secondary_opts)
        for p in command.params
    ]
    yield " ".join([path, *words])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def keys(cls):
    return " ".join(field.alias for field in attrs.fields(cls))


def config():
    tables = {
        "tools.NAME": supervisor.Profile,
        "limits": supervisor.Limits,
        "retry": supervisor.Retry,
        "pool": supervisor.PoolSettings,
        "team.members.NAME": MemberSettings,
        **{name: pkgutil.resolve_name(cls) for name, cls in _config._SECTIONS.items()},
        **{f"agents.NAME of kind {kind}": class_of(kind) for kind in KINDS},
        **{f"tiebreaker of kind {kind}": cls for kind, cls in TIEBREAKERS.items()},
    }
    yield f"config: {' '.join(_config._KEYS)}"
    yield from (f"[{name}] {keys(cls)}" for name, cls in tables.items())


def shapes(name, data):
    """The keys of each object in some JSON."""
    if isinstance(data, list):
        yield from dict.fromkeys(line for item in data for line in shapes(name, item))
    elif isinstance(data, dict):
        yield f"{name}: {' '.join(data)}"
        for key, value in data.items():
            if key not in ("input", "counts") and (name, key) != ("status --json", "jobs"):
                yield from shapes(f"{name}.{key}", value)


def output():
    with tempfile.TemporaryDirectory() as folder:
        store = shutil.copy(HERE / "store/fixtures/v1.db", folder)
        for command in ("report", "status", "show mended", "deadlines", "replay"):
            text = CliRunner().invoke(cli, [*command.split(), "--json", "--store", store]).stdout
            name = f"{command.split()[0]} --json"
            yield from shapes(name, [json.loads(line) for line in text.splitlines()])
        with history.open_history(store) as db:
            key = job_rows.find_jobs(db, "mended")[0].key
            board = Board()
            board.take(board.read(db), 0)
            texts, going_on = board.changes(0)
            page = job_pages.job(db, key, job_pages.Cursor(), first=True)[0]
            calls = plots.calls_of(db, page["calls"][0]["deadline"]["key"])
            yield from shapes("< status", overview.with_sums(overview.read(db), board, 0))
            yield from shapes("< jobs", {"jobs": list(map(json.loads, texts)), **going_on})
            yield from shapes("< job", page)
            yield from shapes("< tools.calls", calls)
    yield from (f"> {name}: {keys(cls)}".strip() for name, cls in messages.TYPES.items())


def surface():
    return [*python(), *commands(), *config(), *output()]


def test_the_surface_is_as_pinned():
    assert surface() == (HERE / "surface.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")
