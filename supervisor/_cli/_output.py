"""Put events and outcomes into words. An agent's text stays text in a terminal."""

from collections.abc import Sequence

from .._core import events
from .._core.decision import Decision
from .._core.outcome import Outcome
from .._core.text import one_line, plain

_WIDEST = 60  # one long cell must not push every row off the screen


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def figure(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:,.1f}"


def columns(rows: Sequence[Sequence[str]], align: str) -> str:
    """A table. `align` has a `<` or a `>` for each column."""
    rows = [[" ".join(plain(cell).split()) for cell in row] for row in rows]
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def describe(event: events.Event, call: str | None = None) -> tuple[str, str] | None:
    """A label and a line, for the events that a person should see. `call` is a decision's."""
    match event:
        case events.CallStarted(call=started, deadline=deadline):
            basis = deadline.basis.replace("learned", f"learned from {deadline.samples} calls")
            return "call", f"{started} (deadline {deadline.seconds:.4g} s, {basis})"
        case events.CallEnded(record=record):
            return record.status.replace("_", " "), f"{record.call} ({record.duration:.1f} s)"
        case Decision():
            return event.action.replace("_", " "), explain(event, call)
        case events.Asked(request=request) if request.call:
            given = request.call.command or repr(request.call.input)
            return "asks", f"may it use {request.call.tool}: {given}"
        case events.Asked(request=request):
            return "asks", request.question or ""
        case events.Discarded(text=text) if text:
            return "discard", f"from a resume that failed: {one_line(text, 200)}"
        case events.Diagnostic(message=message):
            return "note", message
        case events.Missed(count=count):
            return "note", f"the display fell behind by {count:,} events; the store has them"
    return None


def explain(decision: Decision, call: str | None = None) -> str:
    call = call or decision.tool
    subject = f"{call}: " if call else ""
    if call and decision.elapsed is not None:
        subject = f"{call} after {decision.elapsed:.1f} s: "
    until = "" if decision.due is None else f"; next look at {decision.due:.4g} s"
    return f"{subject}{decision.reason}{until}"


def summary(outcome: Outcome) -> str:
    parts = [_count(outcome.attempts, "attempt"), _count(outcome.calls, "call")]
    if outcome.stops:
        parts.append(_count(len(outcome.stops), "stop"))
    if outcome.tokens.total:
        parts.append(_count(outcome.tokens.total, "token"))
    parts.append("cost unknown" if outcome.cost is None else f"${outcome.cost:.4f}")
    cause = f": {outcome.cause.message}" if outcome.cause else ""
    return f"{outcome.id} ({', '.join(parts)}){cause}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
