"""Show what jobs do: live lines on a terminal, and plain ones anywhere else."""

import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from typing import TYPE_CHECKING, NoReturn, TextIO

import trio

from .._core import events
from .._core.decision import Decision
from .._core.outcome import Outcome
from .._core.text import plain
from .._runtime.supervisor import Supervisor, runner_of
from .._watchdog.nursery import open_services
from ._output import clock, describe, summary

if TYPE_CHECKING:
    from ._live import LiveLines

MAX_BACKLOG = 10_000  # lines that wait for a reader who has stopped reading
LONGEST_LINE = 4_000
DRAIN_SECONDS = 5.0


class Display:
    """With `as_json`, stdout holds only outcomes, and the rest goes to stderr."""

    def __init__(self, supervisor: Supervisor, *, as_json: bool, many: bool) -> None:
        self._services = runner_of(supervisor).services
        self._store = self._services.store
        self._as_json = as_json
        self._many = many
        self._stream = sys.stderr if as_json else sys.stdout
        self._unwritten: list[tuple[TextIO, str, str, str]] = []
        self._wake = trio.Event()
        self._writing = trio.Lock()
        self._said, self._said_at = "", 0.0
        self._latest = ""
        self._calls: dict[tuple[str, str | None], str] = {}
        self._live: LiveLines | None = None
        self.footer: Callable[[], str] = lambda: ""
        """A last live line. It is called from another thread."""

    @asynccontextmanager
    async def showing(self) -> AsyncIterator["Display"]:
        with ExitStack() as stack:
            if sys.stdout.isatty() and self._stream.isatty():
                from ._live import LiveLines  # Importing rich takes a while.

                mask = self._store.secrets.mask
                self._live = LiveLines(self._stream, lambda: self.footer(), mask, self._many)
                stack.enter_context(self._live.live)
            stack.enter_context(self._services.bus.observe(self._on_event))
            async with open_services(self._keep_writing):
                try:
                    yield self
                    await self._drain()
                finally:
                    with trio.move_on_after(DRAIN_SECONDS, shield=True):
                        await self._drain()

    def say(self, label: str, text: str, prefix: str = "") -> None:
        if len(self._unwritten) < MAX_BACKLOG:
            self._put(self._stream, prefix, label, plain(self._store.secrets.mask(text)))

    def outcome(self, outcome: Outcome) -> None:
        self._flush_text()
        streamed = self._latest.rstrip().endswith(outcome.text.strip()[-LONGEST_LINE // 2 :])
        if not (streamed or self._many or self._as_json or outcome.cause):
            self._said, self._said_at = outcome.text, outcome.elapsed
            self._flush_text()
        if self._as_json:
            self._put(sys.stdout, "", "", self._store.encode(outcome))
        self.say(outcome.status, summary(outcome), f"{clock(outcome.elapsed):>7} ")

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Text):
            if not self._many and event.parent is None:
                self._on_text(event)
            return
        if self._live:
            self._live.follow(event, time.monotonic())
        routine = isinstance(event, events.CallStarted | events.CallEnded | events.Diagnostic)
        if self._many and routine:
            self._note_call(event)
            return
        about = self._calls.get((event.job, event.call)) if isinstance(event, Decision) else None
        if not (line := describe(event, about)):
            return
        self._flush_text()
        prefix = f"{clock(getattr(event, 'at', 0)):>7} "
        job = f"{event.job}: " if self._many and isinstance(event, Decision | events.Asked) else ""
        self.say(line[0], job + line[1], prefix)

    def _note_call(self, event: events.Event) -> None:
        """A call has no line of its own among many jobs, so a decision has to name it."""
        if isinstance(event, events.CallStarted):
            self._calls[event.job, event.call.id] = str(event.call)
        elif isinstance(event, events.CallEnded):
            self._calls.pop((event.job, event.record.call.id), None)

    def _on_text(self, event: events.Text) -> None:
        self._said_at = event.at
        self._said += event.text
        self._latest = self._latest[-LONGEST_LINE:] + event.text
        if "\n" in event.text or len(self._said) > LONGEST_LINE:
            text, held = self._store.secrets.mask_stream(self._said)
            lines, newline, rest = text.rpartition("\n")
            self._said = lines if newline else rest
            self._flush_text()
            self._said = (rest if newline else "") + held

    def _flush_text(self) -> None:
        said, self._said = self._store.secrets.mask(self._said), ""
        for line in said.split("\n") if said else ():
            self.say("says", line, f"{clock(self._said_at):>7} ")

    def _put(self, stream: TextIO, prefix: str, label: str, text: str) -> None:
        self._unwritten.append((stream, prefix, label, text))
        self._wake.set()

    async def _keep_writing(self) -> NoReturn:
        while True:
            await self._wake.wait()
            self._wake = trio.Event()
            await self._drain()

    async def _drain(self) -> None:
        async with self._writing:
            lines, self._unwritten = self._unwritten, []
            # In a thread, so that a pager at the end of our pipe holds up no agent.
            await trio.to_thread.run_sync(self._write, lines, abandon_on_cancel=True)

    def _write(self, lines: list[tuple[TextIO, str, str, str]]) -> None:
        for stream, prefix, label, text in lines:
            try:
                if self._live and stream is self._stream:
                    self._live.print(prefix, label, text)
                else:
                    stream.write(f"{prefix}{label:<11} {text}\n" if label else f"{text}\n")
                    stream.flush()
            except OSError:  # the reader has gone, and the jobs matter more than the display
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def open_display(
    supervisor: Supervisor, *, as_json: bool = False, many: bool = False
) -> AbstractAsyncContextManager[Display]:
    """With `many` jobs, only decisions and outcomes get lines of their own."""
    return Display(supervisor, as_json=as_json, many=many).showing()
