import functools
import json
import os
import textwrap
from collections.abc import Callable
from typing import Any

import click

from .._core.errors import BusyError
from .._core.text import one_line, plain
from .._server.socket_client import call
from . import _options
from ._input import text_or_stdin
from ._paths import default_store

Show = Callable[[Any], int | None]


@click.group("team")
def command() -> None:
    """Reach the team that `supervisor serve` keeps.

    A person's address is "person". With - for a TEXT, it is read from stdin.
    """


def verb(show: Show | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """The function only declares a verb. Its parameters go to the server as they are."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @command.command(function.__name__)
        @click.option(
            "--socket",
            metavar="FILE",
            envvar="SUPERVISOR_SOCKET",
            help="[$SUPERVISOR_SOCKET, or the default store's]",
        )
        @click.option(
            "--from",
            "claimed",
            metavar="ADDRESS",
            envvar="SUPERVISOR_ADDRESS",
            help="Refuse unless this is who you are. [$SUPERVISOR_ADDRESS]",
        )
        @_options.as_json
        @functools.wraps(function)
        def send(socket: str | None, claimed: str | None, as_json: bool, **fields: Any) -> int:
            request = {"verb": function.__name__, "from": claimed, **fields}
            try:
                answer = call(os.path.expanduser(socket or _default_socket()), request)
            except BusyError as error:
                click.echo(f"supervisor: {error}", err=True)
                return 1
            if as_json:
                click.echo(json.dumps(answer))
            elif show:
                show(answer)
            return int(show is _show_turn and answer["cause"] is not None)

        return send

    return decorate


def _default_socket() -> str:
    return f"{default_store()}.sock"


def _echo(text: object) -> None:
    click.echo(plain(str(text)))


def _show_status(status: dict[str, Any]) -> None:
    _echo(f"You are {status['you']}, with {status['unread']} unread.")
    for member in status["members"]:
        notes = [
            member["coordinator"] and "coordinator",
            member["unread"] and f"{member['unread']} unread",
            member["trouble"] or (member["batch"] and f"holds batch {member['batch']}"),
        ]
        line = f"{member['address']:<16} {member['state']:<10} {', '.join(filter(None, notes))}"
        _echo(f"member  {line}".rstrip())
    for task in status["tasks"]:
        who = f"{task['givers'][0]} to {task['worker']}"
        _echo(f"task    {task['id']:<16} {task['state']:<10} {who}: {one_line(task['prompt'], 60)}")
    for task in status["tasks"]:
        if task["state"] == "gated":
            _echo(f"gate    {task['id']:<16} {_indented(task['gate']).lstrip()}")
            _echo(_indented(task["prompt"]))
    for asked in status["questions"]:
        who = f"{asked['asker']} to {asked['member']}"
        _echo(f"ask     {asked['id']:<16} {asked['status']:<10} {who}")
    for request in status["requests"]:
        _echo(
            f"request {request['id']:<16} {request['job']}: {_indented(request['text']).lstrip()}"
        )


def _show_mail(delivery: dict[str, Any] | None) -> None:
    if delivery is None:
        _echo("No mail.")
        return
    for mail in delivery["mail"]:
        _echo(f"Message {mail['id']} from {mail['sender']}:\n{_indented(mail['text'])}\n")
    _echo(f"To get newer mail, acknowledge this batch: {_program()} team ack {delivery['id']}")


def _program() -> str:
    return '"$SUPERVISOR_CLI"' if "SUPERVISOR_CLI" in os.environ else "supervisor"


def _indented(text: str) -> str:
    """So that no line of a message can pass for the heading of another."""
    return textwrap.indent(plain(text), "    ")


def _show_turn(turn: dict[str, Any]) -> None:
    if turn["text"]:
        _echo(turn["text"])
    stands = f"supervisor: {turn['id']} is {turn['status']}"
    if not turn["done"]:
        fetch = f"{_program()} team result {turn['id']}"
        click.echo(plain(f"{stands}, and goes on. For its answer, run: {fetch}"), err=True)
    elif turn["cause"]:
        click.echo(plain(f"{stands}: {turn['cause']}"), err=True)


_request = click.option(
    "--request", metavar="ID", help="Repeating an ID does nothing, and gives the first answer."
)
_patience = click.option(
    "--wait", metavar="SECONDS", type=float, help="Then print the text so far. [no limit]"
)


@verb(_show_status)
def status() -> None:
    """List members, tasks, gates, questions and requests."""


@verb(_echo)
@click.argument("to")
@click.argument("text", callback=text_or_stdin)
@_request
def mail() -> None:
    """Send a message, and print its id."""


@verb(_show_mail)
@click.option("--wait", metavar="SECONDS", type=float, help="Wait this long for mail to come.")
def read() -> None:
    """Show your oldest batch of mail, until you ack it."""


@verb()
@click.argument("batch", type=int)
def ack() -> None:
    """Acknowledge a batch of mail."""


@verb(_show_turn)
@click.argument("to")
@click.argument("text", callback=text_or_stdin)
@_patience
def ask() -> None:
    """Ask a member a question, and print the answer."""


@verb(_show_turn)
@click.argument("id")
@_patience
def result() -> None:
    """Print the answer to an earlier ask or say."""


@verb(_echo)
@click.argument("to")
@click.argument("prompt", metavar="TEXT", callback=text_or_stdin)
@click.option("--id", metavar="TASK", help="A name for it. [task-N]")
@click.option("--after", metavar="TASK", multiple=True, help="Start once this has succeeded.")
@click.option("--gate", metavar="QUESTION", help="Hold it until a person answers yes.")
@_request
def dispatch() -> None:
    """Give a member a task. Its outcome comes as mail."""


@verb()
@click.argument("ticket", metavar="TASK@DISPATCH")
@click.argument("text", callback=text_or_stdin)
@click.option("--failed", is_flag=True, help="The task cannot be done.")
def report() -> None:
    """Set the result of the task that you work on."""


@verb()
@click.argument("task")
def cancel() -> None:
    """End a task that you gave."""


@verb()
@click.argument("id")
@click.argument("answer", metavar="yes|no|TEXT", callback=text_or_stdin)
def answer() -> None:
    """Answer a request or, as a person, a gate."""


@verb(_show_turn)
@click.argument("to")
@click.argument("text", callback=text_or_stdin)
@_patience
@click.option("--queue/--no-queue", default=True, help="If it is busy, wait or exit 1. [queue]")
def say() -> None:
    """As a person: start a turn, and print the answer."""


@verb()
@click.argument("address")
def wake() -> None:
    """As a person: start a member, and point it to its mail."""


@verb()
@click.argument("address")
def sleep() -> None:
    """As a person: end a member's process when it is idle."""


@verb()
@click.argument("address")
def stop() -> None:
    """As a person: end a member's work until you wake it."""


@verb()
@click.argument("address")
def promote() -> None:
    """As a person: replace the coordinator."""
