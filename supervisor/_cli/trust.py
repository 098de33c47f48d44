"""`supervisor trust`: agree to a project's config, after reading it."""

import sys

import click

from .._core.errors import InputError
from .._core.text import plain
from . import _trust
from ._config import read_bytes, table_in
from ._paths import PROJECT_CONFIG, project_config


@click.command("trust")
@click.option("--yes", is_flag=True, help="Do not ask, as in CI.")
def command(yes: bool) -> int:
    """Show this project's supervisor.toml, and agree to use it."""
    if (path := project_config()) is None:
        raise InputError(f"there is no {PROJECT_CONFIG} here; `supervisor init` writes one")
    content = read_bytes(path)
    table_in(path, content)  # It is not loaded yet, since a config can name a module to import.
    click.echo(plain(f"{path} holds:\n\n{content.decode('utf-8-sig').strip()}\n"))
    if not (yes or _trust.is_trusted(path, content)):
        if not (sys.stdin and sys.stdin.isatty()):
            raise InputError("there is no terminal to ask at; give --yes to trust it")
        if not click.confirm("Its commands will run as you, and its permissions hold. Trust it?"):
            return 1
    _trust.trust(path, content)
    click.echo("It is trusted until it changes.")
    return 0
