"""The command line. Each module without an underscore is one command, named `command`."""

import gc
import importlib
import io
import pkgutil
import sys

import click

from .._core.errors import InputError, StoreError
from .._core.text import plain


class _Commands(click.Group):
    """Imports only the command that is run, to keep start-up quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        # Importing makes much that lives to the end, and looking for garbage in it is wasted time.
        gc.disable()
        try:
            command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        finally:
            gc.freeze()
            gc.enable()
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trio-agent-supervisor")
def cli() -> None:
    """Leave AI coding agents unattended."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an agent's text may not fit the locale
    try:
        sys.exit(cli(prog_name="supervisor", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.Abort:
        sys.exit(130)
    except (InputError, StoreError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"supervisor: {' '.join(plain(message).splitlines())}", err=True)
    sys.exit(2)
