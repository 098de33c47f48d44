"""A live line for each open call, below the lines that scroll."""

import time
from collections.abc import Callable
from typing import TextIO

import attrs
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .._core import events
from .._core.decision import Decision
from .._core.text import plain

MOST_LINES = 12
_STYLES = {
    **dict.fromkeys(("ok", "succeeded", "allow"), "green"),
    **dict.fromkeys(
        ("extend", "hand back", "warn", "retry", "pause", "asks", "start fresh"), "yellow"
    ),
    **dict.fromkeys(("stop", "stopped", "interrupt", "end process", "give up", "failed"), "red"),
    **dict.fromkeys(("call", "note"), "dim"),
}


@attrs.define
class _Open:
    name: str
    began: float
    due: float


class LiveLines:
    """The foot of a terminal: a bar for each open call, which Rich redraws from its own thread."""

    def __init__(
        self, stream: TextIO, footer: Callable[[], str], mask: Callable[[str], str], many: bool
    ) -> None:
        self._open: dict[tuple[str, str | None], _Open] = {}
        self._footer = footer
        self._mask = mask
        self._many = many
        self.live = Live(
            console=Console(file=stream, highlight=False),
            get_renderable=self._render,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def follow(self, event: events.Event, now: float) -> None:
        match event:
            case events.CallStarted(job=job, call=call):
                name = plain(self._mask(f"{job}: {call}" if self._many else str(call)))
                self._open[job, call.id] = _Open(name, now, event.deadline.seconds)
            case events.CallEnded(job=job):
                self._open.pop((job, event.record.call.id), None)
            case Decision(job=job, due=float(due)) if line := self._open.get((job, event.call)):
                line.began = now - (event.elapsed or 0)
                line.due = due

    def print(self, prefix: str, label: str, text: str) -> None:
        padded = f"{label:<11} " if label else ""
        line = Text.assemble((prefix, "dim"), (padded, _STYLES.get(label, "bold")), text)
        self.live.console.print(line, soft_wrap=True)

    def _render(self) -> RenderableType:
        table = Table.grid(padding=(0, 1))
        now = time.monotonic()
        lines = list(self._open.values())
        for line in lines[:MOST_LINES]:
            elapsed = now - line.began
            table.add_row(
                ProgressBar(line.due, min(elapsed, line.due), width=19),
                Text(f"{elapsed:.0f} of {line.due:.4g} s", no_wrap=True),
                Text(line.name, no_wrap=True, overflow="ellipsis"),
            )
        if len(lines) > MOST_LINES:
            table.add_row("", "", f"and {len(lines) - MOST_LINES} more calls")
        whole = Table.grid()
        whole.add_row(table)
        if footer := self._footer():
            whole.add_row(Text(plain(footer), "bold"))
        return whole
