"""A `timeout` that needs no number. A command that is soon over waits for no import of ours."""

import errno
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from importlib import import_module

import click

from .._core.text import plain
from .._os.reaper import become_subreaper

UNWATCHED_SECONDS = 1.0
STOPPED = 124  # These are the codes of timeout(1).
_CANNOT_RUN, _NOT_FOUND = 126, 127
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--limit",
    metavar="SECONDS",
    type=click.FloatRange(0, 1e8, min_open=True),
    default=3600.0,
    help="Stop it after this long, whatever it is doing. [3600]",
)
def command(argv: tuple[str, ...], limit: float) -> int:
    """Run a command, and stop it if it can never finish.

    It keeps its own streams and exit code. If it is stopped, the reason and the place go to
    stderr, and the exit code is 124.

    Then all that it started is ended. A command that ends by itself may leave a daemon behind, as
    it would without us. The code is 127 or 126 if it cannot be found or run.

    It keeps its terminal, and gets the signals that we get. As with `timeout`, a signal to the
    whole group reaches it twice, and SIGKILL does not reach it. In a terminal's foreground, SIGINT
    and SIGQUIT are left to the terminal.
    """
    if not limit > 0:  # A range lets "nan" through.
        raise click.BadParameter("it must be a number of seconds", param_hint="--limit")
    become_subreaper()
    inherited = _children()
    try:
        # It stays in our process group and keeps our descriptors, as if we were not here.
        process = subprocess.Popen(argv, close_fds=False)
    except OSError as error:
        _say(f"cannot run {argv[0]}: {error.strerror}")
        return _NOT_FOUND if error.errno == errno.ENOENT else _CANNOT_RUN
    _pass_on_signals(process)

    began = time.monotonic()
    with suppress(subprocess.TimeoutExpired):
        return _exit_code(process.wait(min(UNWATCHED_SECONDS, limit / 2)))

    # The command may end while we import the watch, and must not have to wait for that.
    importing = threading.Thread(target=import_module, args=(f"{__package__}._exec_watch",))
    importing.start()
    while importing.is_alive():
        if process.poll() is not None:
            os._exit(_exit_code(process.returncode))
        importing.join(0.01)
    from ._exec_watch import watch

    if why := watch(process, limit, inherited, ran_for=time.monotonic() - began):
        _say(f"stopped {argv[0]} {why}")
        return STOPPED
    return _exit_code(process.returncode)


def _children() -> set[int]:
    """A shell that `exec`s us hands on its children, such as the `tee` of `> >(tee log)`."""
    with suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as file:
        return set(map(int, file.read().split()))
    return set()


def _exit_code(returncode: int) -> int:
    if returncode == -signal.SIGINT:  # A shell stops its script only if we die of it too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return returncode if returncode >= 0 else 128 - returncode


def _pass_on_signals(process: "subprocess.Popen[bytes]") -> None:
    def pass_on(number: int, frame: object) -> None:
        # The terminal has sent it to the command as well, and a second Ctrl-C means more than one.
        if not (number in _FROM_THE_KEYBOARD and _is_in_the_foreground()):
            process.send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)


def _is_in_the_foreground() -> bool:
    for fd in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(fd) == os.getpgrp()
    return False


def _say(message: str) -> None:
    with suppress(OSError):  # The exit code is then all that we can give.
        click.echo(plain(f"supervisor: {message}"), err=True)
