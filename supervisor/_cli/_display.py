"""Show what jobs do: live lines on a terminal, and plain ones anywhere else."""

import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import attrs

from .._batch.summary import with_masked_remarks
from .._core import events
from .._core.decision import Decision
from .._core.figures import clock
from .._core.outcome import Outcome
from .._core.text import plain
from .._runtime.supervisor import Supervisor, runner_of
from ._backlog import Line
from ._output import describe, postscript, summary
from ._printer import Printer

if TYPE_CHECKING:
    from ._live import LiveLines

LONGEST_LINE = 4_000
NEW_REMARK_AFTER = 3.0  # Text that follows a silence of these seconds begins a new line.


class Display:
    """Turns a supervisor's events and outcomes into lines.

    With `as_json`, stdout holds only outcomes, and the rest goes to stderr. A line begins with the
    time since its job started or, where there are `many` jobs, with the time of day.
    """

    def __init__(self, supervisor: Supervisor, *, as_json: bool, many: bool) -> None:
        self.footer: Callable[[], str] = lambda: ""
        """A last live line. It is called from another thread."""
        self._services = runner_of(supervisor).services
        self._store = self._services.store
        self._as_json = as_json
        self._many = many
        self._said = ""
        self._said_at = 0.0
        self._latest = ""
        self._date = ""
        self._accounts: set[str] = set()
        self._calls: dict[tuple[str, str | None], str] = {}
        self._live: LiveLines | None = None
        stream = sys.stderr if as_json else sys.stdout
        if sys.stdout.isatty() and stream.isatty():
            from . import _live  # Importing rich takes a while.

            mask = self._store.secrets.mask
            self._live = _live.LiveLines(stream, lambda: self.footer(), mask, many)
        self._printer = Printer(stream, self._live.print if self._live else None)

    @asynccontextmanager
    async def showing(self) -> AsyncIterator["Display"]:
        """Raises `OutputError` at the end, if stdout could not take all that it was given."""
        with ExitStack() as stack:
            if self._live:
                stack.enter_context(self._live.live)
            stack.enter_context(self._services.bus.observe(self._on_event))
            async with self._printer.printing():
                yield self

    def say(self, label: str, text: str, *, job: str | None = None) -> None:
        """The id of the `job` that the text is about comes first, and is never masked."""
        self._put(label, text, job=job)

    def write(self, text: str) -> None:
        """Print a page as it is, after all the lines so far."""
        self.write_masked(self._store.secrets.mask(text))

    def write_masked(self, text: str) -> None:
        """Print a page in which the caller has masked all but the names."""
        self._put_masked("", text.removesuffix("\n"), None, is_vital=True)

    async def drain(self) -> None:
        """Wait until every line so far has been written, which takes as long as the reader does."""
        await self._printer.drain()

    def outcome(self, outcome: Outcome) -> None:
        self._flush_text()
        if self._as_json:
            data = self._store.encode(outcome)
            self._printer.put(Line("", "", data, is_data=True, is_vital=True))
        secrets = self._store.secrets
        outcome = with_masked_remarks(outcome, secrets)
        if not self._many:  # A batch's summary has these.
            self._finish_answer(outcome)
            outcome = attrs.evolve(outcome, check_output=secrets.mask(outcome.check_output))
            for label, text in postscript(outcome):
                self._put_masked(label, text, outcome.elapsed, is_vital=True)
        text = summary(outcome, timed=self._many)
        self._put_masked(outcome.status, text, outcome.elapsed, is_vital=True)

    def _finish_answer(self, outcome: Outcome) -> None:
        """Print the answer of an agent that did not stream it."""
        streamed = self._latest.rstrip().endswith(outcome.text.strip()[-LONGEST_LINE // 2 :])
        if not (streamed or self._as_json or outcome.cause):
            self._said = outcome.text
            self._said_at = outcome.elapsed
            self._flush_text()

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
        if isinstance(event, events.Billed):
            if event.account in self._accounts:
                return
            self._accounts.add(event.account)
        about = self._calls.get((event.job, event.call)) if isinstance(event, Decision) else None
        if not (line := describe(event, about)):
            return
        self._flush_text()
        job = event.job if self._many and isinstance(event, Decision | events.Asked) else None
        self._put(*line, getattr(event, "at", 0.0), job=job)

    def _note_call(self, event: events.Event) -> None:
        """A call has no line of its own among many jobs, so a decision has to name it."""
        if isinstance(event, events.CallStarted):
            self._calls[event.job, event.call.id] = str(event.call)
        elif isinstance(event, events.CallEnded):
            self._calls.pop((event.job, event.record.call.id), None)

    def _on_text(self, event: events.Text) -> None:
        if event.at - self._said_at > NEW_REMARK_AFTER:
            self._end_remark()
        self._said_at = event.at
        self._said += event.text
        self._latest = self._latest[-LONGEST_LINE:] + event.text
        if "\n" in event.text or len(self._said) > LONGEST_LINE:
            text, held = self._store.secrets.mask_stream(self._said)
            lines, newline, rest = text.rpartition("\n")
            if newline:
                self._put_said(lines)
                self._said = rest + held
            else:
                self._said = held
                if rest:
                    self._put_said(rest)

    def _end_remark(self) -> None:
        """End the line, unless its last characters may be the beginning of a secret."""
        _, held = self._store.secrets.mask_stream(self._said)
        if not held:
            self._flush_text()

    def _flush_text(self) -> None:
        if self._said:
            self._put_said(self._said)
            self._said = ""

    def _put_said(self, text: str) -> None:
        prefix = self._prefix(self._said_at)
        # Masked as a whole, since a secret may have several lines.
        for line in plain(self._store.secrets.mask(text).removesuffix("\r")).split("\n"):
            self._printer.put(Line(prefix, "says", line))

    def _put(self, label: str, text: str, at: float | None = None, *, job: str | None) -> None:
        parts = (job, self._store.secrets.mask(text))
        self._put_masked(label, ": ".join(filter(None, parts)), at)

    def _put_masked(
        self, label: str, text: str, at: float | None, *, is_vital: bool = False
    ) -> None:
        prefix = self._prefix(at) if label else ""
        self._printer.put(Line(prefix, label, plain(text), is_vital=is_vital))

    def _prefix(self, at: float | None) -> str:
        if not self._many:
            return "" if at is None else f"{clock(at):>7} "
        now = time.localtime()
        prefix = time.strftime("%H:%M:%S ", now)
        date = time.strftime("%Y-%m-%d %Z", now)
        if date != self._date:
            self._date = date
            self._printer.put(Line(prefix, "date", date))
        return prefix


def open_display(
    supervisor: Supervisor, *, as_json: bool = False, many: bool = False
) -> AbstractAsyncContextManager[Display]:
    """With `many` jobs, only decisions and outcomes get lines of their own."""
    return Display(supervisor, as_json=as_json, many=many).showing()
