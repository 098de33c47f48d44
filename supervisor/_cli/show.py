import json
import textwrap
from collections.abc import Iterator, Sequence

import click

from .._core.calls import CallRecord, Deadline
from .._core.decision import Decision
from .._core.figures import clock
from .._core.secrets import Secrets
from .._core.text import one_line, plain
from .._store import history, queries
from .._store.codec import to_data
from .._store.history import AttemptRow
from . import _options
from ._config import look_back
from ._output import explain, summary
from .report import outcome_data

Line = tuple[float, int, str, str]  # when, its rank among those of that moment, label, text

batch_option = click.option("--batch", metavar="BATCH", help="If several have a job of this id.")


@click.command("show")
@click.argument("job")
@batch_option
@_options.store
@_options.as_json
def command(job: str, batch: str | None, store: str | None, as_json: bool) -> int:
    """Show a job's attempts, its calls, and each decision with its evidence."""
    with look_back(store) as db:
        db.execute("BEGIN")  # one snapshot of a job that runs
        row, *others = history.find_jobs(db, job, batch and history.find_batch(db, batch).name)
        prompt, attempts = history.prompt(db, row.key), history.attempts(db, row.key)
        calls, decisions = queries.calls(db, row.key), queries.decisions(db, row.key)
        text = row.outcome.text or queries.said(db, row.key)
        earlier = history.earlier_runs(db, row)
    if others:
        click.echo(f"{len(others) + 1} jobs have this id; choose with --batch.", err=True)
    if as_json:
        details = {"attempts": (*attempts,), "calls": (*calls,), "decisions": (*decisions,)}
        data = {name: to_data(items, Secrets()) for name, items in details.items()}
        about = {"id": row.id, "key": row.key, "batch": row.batch, "prompt": prompt}
        click.echo(json.dumps({**about, "outcome": outcome_data(row) | {"text": text}, **data}))
        return 0

    lines = [f"{row.standing} {summary(row.outcome)}"]
    lines += [f"In the batch {row.batch}"] if row.batch else []
    lines += [f"An earlier run of it: supervisor show {key}" for key in earlier]
    lines += ["", "Prompt:", _indent(prompt, 2), ""]
    timeline = sorted(_timeline(attempts, calls, decisions), key=lambda line: line[:2])
    for at, _, label, said in timeline:
        lines.append(f"{clock(at):>7} {label.replace('_', ' '):<11} {_indent(said, 20)[20:]}")
    lines += ["", "It said:", _indent(text, 2)] if text else []
    click.echo(plain("\n".join(lines)))
    return 0


def _indent(text: str, by: int) -> str:
    """So that nothing an agent wrote can pass for a line of ours."""
    return textwrap.indent(text, " " * by, lambda line: True)


def _timeline(
    attempts: Sequence[AttemptRow], calls: Sequence[CallRecord], decisions: Sequence[Decision]
) -> Iterator[Line]:
    for attempt in attempts:
        resumes = f", which resumes {attempt.resumed}" if attempt.resumed else ""
        yield attempt.at, 2, "attempt", f"number {attempt.number}{resumes}"
        if attempt.cause and attempt.ended_at is not None:
            rank = 0 if attempt.ended_at > attempt.at else 2
            yield attempt.ended_at, rank, "ended", f"{attempt.cause.kind}: {attempt.cause.message}"
    for record in calls:
        how = record.status.replace("_", " ")
        how += "" if record.status == "running" else f" after {record.duration:.1f} s"
        result = f"\n{one_line(record.result, 160)}" if record.result.strip() else ""
        if seen := record.evidence:
            when = "now" if record.status == "running" else "when last seen"
            result = f"\n{when} {seen.finding}: {seen.reason}{result}"
        yield record.start, 3, "call", f"{record.call} ({how}){result}"
    for decision in decisions:
        yield decision.at, 1, decision.action, "\n".join([explain(decision), *_grounds(decision)])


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
