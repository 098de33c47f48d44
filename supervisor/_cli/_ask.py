"""Take a person's answer from the terminal. The display has shown the request."""

import os
import sys
import termios

import trio

from .._core.requests import Request
from .._core.text import plain
from .._runtime.pending import Answer, Ask


def terminal_asker() -> Ask | None:
    """None if nobody is at a terminal."""
    if not (sys.stdin and sys.stdin.isatty()):
        return None
    one_at_a_time = trio.Lock()

    async def ask(request: Request) -> Answer:
        async with one_at_a_time:
            # A descriptor of our own, so that making it non-blocking leaves the shell's alone.
            fd = os.open(os.ttyname(sys.stdin.fileno()), os.O_RDWR | os.O_NOCTTY)
            async with trio.lowlevel.FdStream(fd) as terminal:
                termios.tcflush(fd, termios.TCIFLUSH)  # what was typed earlier answers nothing
                prompt = f"Allow {request.call}? [y/N]" if request.call else "Type an answer."
                await terminal.send_all(f"\r\x1b[K{plain(f'{request.job}: {prompt}')}\n".encode())
                line = (await terminal.receive_some()).decode(errors="replace").strip()
        return line.lower() in ("y", "yes") if request.call else line or None

    return ask
