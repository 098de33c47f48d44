"""The command line. Each module without an underscore is one command, named `command`."""

import gc
import importlib
import io
import os
import pkgutil
import sys

import click

from .._core.errors import BusyError, InputError, StoreError, first_of
from .._core.text import plain
from ._streams import OutputError, discard, open_closed_streams

# These are the fault of the input or of the machine, so a traceback would help nobody.
_EXPECTED = (InputError, BusyError, StoreError, OutputError, OSError, click.ClickException)


class _Commands(click.Group):
    """Imports only the command that is run, to keep start-up quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trio-agent-supervisor")
def cli() -> None:
    """Leave AI coding agents unattended."""
    # The command has been imported by now, so the collector that `main` turned off can go on.
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def main() -> None:
    # Importing makes much that lives to the end, and looking for garbage in it is wasted time.
    gc.disable()
    open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An agent's text may not fit the locale.
    try:
        sys.exit(_run())
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.Abort:
        sys.exit(130)
    except _EXPECTED as error:
        _complain(error)
    except ExceptionGroup as group:
        _, unexpected = group.split(_EXPECTED)
        if unexpected:
            raise
        _complain(first_of(group))
    sys.exit(2)


def _run() -> int:
    try:
        code: int = cli(prog_name="supervisor", standalone_mode=False)
    finally:
        try:
            sys.stdout.flush()
        except OSError as error:
            discard(1)  # Python would try once more as it exits, and print a traceback.
            if not isinstance(error, BrokenPipeError):
                raise OutputError(f"cannot write to stdout: {error.strerror}") from None
    return code


def _complain(error: BaseException) -> None:
    message = " ".join(plain(_describe(error)).splitlines())
    try:
        click.echo(f"supervisor: {message}", err=True)
    except OSError:  # The exit code is all that we can give.
        discard(2)


def _describe(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    try:
        os.getcwd()
    except FileNotFoundError:
        if isinstance(error, FileNotFoundError):
            return "the current directory has been deleted; change to one that exists"
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
