"""The library installs no signal handler. The command line does."""

import os
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import trio

from .._watchdog.nursery import open_quiet_nursery

ORDERLY_SECONDS = 9.0
_MOST_DESCRIPTORS = 65_536


def run_until_signal(work: Callable[[], Awaitable[int]]) -> int:
    """Return the exit code of `work`, or cancel it on signal N and return 128 + N.

    A second signal exits at once. Even that leaves no process: each reaper sees its lifeline close.
    """
    _raise_descriptor_limit()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    received: list[int] = []

    async def listen(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
        received.append(await anext(signals))
        scope.cancel()
        with trio.move_on_after(ORDERLY_SECONDS):
            received.append(await anext(signals))
        os._exit(128 + received[-1])

    async def main() -> int:
        code = 1
        with trio.open_signal_receiver(*numbers) as signals:
            async with open_quiet_nursery() as nursery:
                with trio.CancelScope() as scope:
                    nursery.start_soon(listen, signals, scope)
                    code = await work()
                nursery.cancel_scope.cancel()
        return 128 + received[0] if received else code

    return trio.run(main)


def _raise_descriptor_limit() -> None:
    """Each child costs five descriptors, and a soft limit of 1,024 is common."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
