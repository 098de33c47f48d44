import heapq
import json
import shlex
import textwrap
import time
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

import attrs
import click

from .._batch.summary import agent_and_model
from .._core.calls import CallRecord, Deadline
from .._core.decision import Decision
from .._core.figures import clock
from .._core.launch_record import LaunchRecord
from .._core.secrets import Secrets
from .._core.text import one_line, plain, uncoloured
from .._store import history, job_rows, queries
from .._store.codec import to_data
from .._store.history import AttemptRow
from .._store.job_rows import JobRow
from . import _options
from ._history import look_back
from ._output import explain, result_lines, summary
from ._overview import Overview, read_jobs, request_lines
from .report import outcome_data


@attrs.frozen
class _Story:
    """All that the store has about one run of a job."""

    row: JobRow
    overview: Overview
    prompt: str
    feedback: Sequence[str]
    text: str
    attempts: Sequence[AttemptRow]
    calls: Sequence[CallRecord]
    decisions: Sequence[Decision]
    earlier_runs: Sequence[str]


class _Moment(NamedTuple):
    at: float
    label: str
    text: str


@click.command("show")
@click.argument("job")
@_options.batch
@_options.store
@_options.as_json
def command(job: str, batch: str | None, store: str | None, as_json: bool) -> int:
    """Show a job's attempts, its calls, and each decision with its evidence."""
    with look_back(store) as db:
        db.execute("BEGIN")  # One snapshot of a job that runs.
        row, *others = job_rows.find_jobs(db, job, batch and history.find_batch(db, batch).name)
        story = _read(db, row)
    if others:
        click.echo(f"{len(others) + 1} jobs have this id; choose with --batch.", err=True)
    click.echo(json.dumps(_data(story)) if as_json else plain(_page(story)))
    return 0


def _read(db: Connection, row: JobRow) -> _Story:
    return _Story(
        row=row,
        overview=read_jobs(db, None, [row]),
        prompt=history.prompt(db, row.key),
        feedback=queries.feedback(db, row.key),
        text=row.outcome.text or queries.said(db, row.key),
        attempts=history.attempts(db, row.key),
        calls=queries.calls(db, row.key),
        decisions=queries.decisions(db, row.key),
        earlier_runs=job_rows.earlier_runs(db, row),
    )


def _data(story: _Story) -> dict[str, object]:
    row = story.row
    none = Secrets()  # The store has masked them.
    return {
        "id": row.id,
        "key": row.key,
        "batch": row.batch,
        "phase": row.phase,
        "prompt": story.prompt,
        "feedback": story.feedback,
        "outcome": outcome_data(row) | {"text": story.text},
        "attempts": to_data(tuple(story.attempts), none),
        "calls": to_data(tuple(story.calls), none),
        "decisions": to_data(tuple(story.decisions), none),
        "doing": story.overview.doing.get(row.key),
        "requests": [attrs.asdict(request) for request in story.overview.waiting],
    }


def _page(story: _Story) -> str:
    outcome = story.row.outcome
    timeline = [
        f"{clock(at):>7} {label.replace('_', ' '):<11} {_indent(text, 20)[20:]}"
        for at, label, text in _timeline(story)
    ]
    parts = [
        "\n".join(_heading(story)),
        _section("Prompt", story.prompt),
        *(_section("It was sent back with", text) for text in story.feedback),
        "\n".join(timeline),
        _section("It said", uncoloured(story.text)),
        _section("Denied or unanswered", "\n".join(outcome.refusals)),
        _section("The check printed", uncoloured(outcome.check_output)),
        _section("Result", "\n".join(result_lines(outcome))),
    ]
    return "\n\n".join(part for part in parts if part)


def _heading(story: _Story) -> Iterator[str]:
    row = story.row
    yield f"{row.standing} {summary(row.outcome, timed=not row.state)}"
    if row.batch:
        yield f"In the batch {row.batch}"
    if row.outcome.agent:
        yield f"Agent: {agent_and_model(row.outcome)}"
    if row.started:
        yield f"Started at {time.strftime('%Y-%m-%d %H:%M:%S %Z', time.localtime(row.started))}"
    if doing := story.overview.doing.get(row.key):
        yield f"Now, at {clock(row.outcome.elapsed)}: {one_line(doing, 500)}"
    for request in story.overview.waiting:
        yield from request_lines(request)
    for key in story.earlier_runs:
        yield f"An earlier run of it: supervisor show {key}"


def _section(title: str, text: str) -> str:
    return f"{title}:\n{_indent(text, 2)}" if text else ""


def _indent(text: str, by: int) -> str:
    """Indent every line, so that nothing an agent wrote can pass for a line of ours."""
    return textwrap.indent(text, " " * by, lambda line: True)


def _timeline(story: _Story) -> Iterator[_Moment]:
    """Merge the attempts, calls and decisions by time.

    The store has each kind in its true order, which a merge keeps even where times are equal.
    """
    attempts = [moment for attempt in story.attempts for moment in _attempt(attempt)]
    decisions = [
        _Moment(decision.at, decision.action, "\n".join([explain(decision), *_grounds(decision)]))
        for decision in story.decisions
    ]
    calls = map(_call, story.calls)
    return heapq.merge(attempts, decisions, calls, key=_order)


def _order(moment: _Moment) -> tuple[float, int]:
    """Within one millisecond, an attempt ends, we decide, the next begins, and it makes a call."""
    return moment.at, {"ended": 0, "attempt": 2, "call": 3}.get(moment.label, 1)


def _attempt(attempt: AttemptRow) -> Iterator[_Moment]:
    title = f"number {attempt.number}"
    if attempt.resumed:
        title += f", which resumes {attempt.resumed}"
    if attempt.agent:
        title += f", by {attempt.agent}"
    details = _launch(attempt.launch) if attempt.launch else ()
    yield _Moment(attempt.at, "attempt", "\n".join([title, *details]))
    if attempt.cause and attempt.ended_at is not None:
        why = uncoloured(attempt.cause.message)
        yield _Moment(attempt.ended_at, "ended", f"{attempt.cause.kind}: {why}")


def _launch(launch: LaunchRecord) -> Iterator[str]:
    if launch.command:
        yield f"command: {shlex.join(launch.command)}"
    yield f"host: {launch.host or 'this machine'}"
    if launch.account:
        yield f"account: {launch.account}"
    if launch.cwd:
        yield f"directory: {launch.cwd}"
    if launch.settings:
        settings = launch.settings.items()
        pairs = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings)
        yield f"settings: {', '.join(pairs)}"


def _call(record: CallRecord) -> _Moment:
    status = record.status.replace("_", " ")
    is_open = record.status == "running"
    lines = [f"{record.call} ({status} {'for' if is_open else 'after'} {record.duration:.1f} s)"]
    if seen := record.evidence:
        when = "now" if is_open else "when last seen"
        lines.append(f"{when} {seen.finding or seen.state}: {seen.reason}")
        lines += seen.places
    if record.result.strip():
        lines.append(one_line(uncoloured(record.result), 160))
    return _Moment(record.start, "call", "\n".join(lines))


def _grounds(decision: Decision) -> Iterator[str]:
    if decision.deadline:
        yield f"deadline: {_deadline(decision.deadline)}"
    if evidence := decision.evidence:
        found = dict.fromkeys(filter(None, (evidence.state, evidence.finding)))
        yield f"evidence: {', '.join(found)}: {evidence.reason}"
        if evidence.processes:
            work = f"read {evidence.read:,} bytes, wrote {evidence.written:,}"
            yield f"  used {evidence.cpu:.1%} of a core, {work}"
        yield from (f"  process: {one_line(command, 160)}" for command in evidence.processes)
    if verdict := decision.verdict:
        yield f"tiebreaker: {verdict.action}: {verdict.reason}"


def _deadline(deadline: Deadline) -> str:
    bounds = f"floor {deadline.floor:g} s, ceiling {deadline.ceiling:g} s"
    text = f"{deadline.seconds:.4g} s ({deadline.basis}; {bounds})"
    if deadline.srtt is None or deadline.rttvar is None:
        return text
    usual = f"{deadline.srtt:.3g} s, give or take {deadline.rttvar:.3g}"
    return f"{text}; {deadline.samples:,} like it took {usual}"
