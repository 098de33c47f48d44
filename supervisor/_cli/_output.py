"""Put events and outcomes into words. An agent's text stays text in a terminal."""

from collections.abc import Iterator

from .._batch.summary import changed_nothing, size_of
from .._core import events
from .._core.decision import Decision
from .._core.figures import clock, counted
from .._core.outcome import Outcome
from .._core.result import FileChange, Result, remarks_on
from .._core.spending import spending
from .._core.text import one_line

CHECK_LINES = 20  # of a failed check, as a job ends; `show` has the rest


def figure(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:,.1f}"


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
        case events.Billed(account=account):
            return "account", account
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


def summary(outcome: Outcome, *, timed: bool = False) -> str:
    parts = [counted(outcome.attempts, "attempt"), counted(outcome.calls, "call")]
    if outcome.stops:
        parts.append(counted(len(outcome.stops), "stop"))
    if outcome.tokens.total:
        parts.append(counted(outcome.tokens.total, "token"))
    if outcome.attempts:
        parts.append(spending([outcome]).price(places=4))
        if timed:
            parts.append(f"took {clock(outcome.elapsed)}")
    cause = f": {outcome.cause.message}" if outcome.cause else ""
    return f"{outcome.id} ({', '.join(parts)}){cause}"


def postscript(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Yield a label and a line for each thing, besides its status, to say as a single job ends."""
    if outcome.cause and outcome.cause.kind == "check":
        for line in outcome.check_output.splitlines()[-CHECK_LINES:]:
            yield "check", line
    for refusal in outcome.refusals:
        yield "note", refusal
    for line in result_lines(outcome):
        yield "result", line


def result_lines(outcome: Outcome, most_files: int | None = None) -> list[str]:
    """Say what a job changed, and where that is kept. A job with no worktree gets no lines."""
    result = outcome.result
    if result is None:
        return []
    size = "it succeeded, but changed nothing" if changed_nothing(outcome) else size_of(result)
    places = {"branch": result.branch, "ref": result.ref, "path": result.path}
    where = [f"{name} {place}" for name, place in places.items() if place]
    return [size, *where, *file_lines(result, most_files), *remarks_on(result)]


def file_lines(result: Result, most: int | None = None) -> list[str]:
    lines = [_file_line(change) for change in result.files[:most]]
    if result.changed > len(lines):
        lines.append(f"and {counted(result.changed - len(lines), 'more file')}")
    return lines


def _file_line(change: FileChange) -> str:
    # A file's name may hold a line break, and the rest must not pass for a line of ours.
    name = change.path.replace("\n", "\\n")
    if change.added is None:
        return f"{name} (binary)"
    return f"{name} (+{change.added} -{change.removed})"
