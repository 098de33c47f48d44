"""One page that says how a batch went, and what needs a look. `status` and `report` share parts."""

from collections import Counter
from collections.abc import Iterable, Sequence

import attrs

from .._core.comparison import compare
from .._core.figures import clock, columns, counted
from .._core.outcome import Outcome
from .._core.result import Result, remarks_on
from .._core.secrets import Secrets
from .._core.spending import spending
from .._core.text import one_line

MOST_LINES = 50
# What needs a person comes first.
ORDER = (
    "waiting", "blocked", "failed", "interrupted", "cancelled", "paused", "working", "monitoring",
    "skipped", "pending", "queued", "succeeded",
)  # fmt: skip


def summarise(
    name: str, outcomes: Sequence[Outcome], halted: str | None, earlier: Sequence[Outcome] = ()
) -> str:
    """`earlier` has the outcomes of runs that were later replaced, whose spend still counts."""
    lines = [f"Batch {name}", *held(outcomes)]
    lines += [count(o.status for o in outcomes), totals(outcomes, earlier)]
    if halted:
        lines.append(f"It halted: {halted}")
    troubled = [o for o in outcomes if o.status not in ("succeeded", "pending", "blocked")]
    troubled.sort(key=lambda outcome: ORDER.index(outcome.status))
    lines += limited([_trouble(outcome) for outcome in troubled])
    lines += caveats(outcomes)
    changes = [
        f"{result_title(outcome)}: {size_of(outcome.result)}, in {outcome.result.ref}"
        for outcome in outcomes
        if outcome.result and outcome.result.changed
    ]
    lines += limited(changes)
    lines += comparison(outcomes)
    # A cause may quote an agent, and this may end up in a terminal.
    return "".join("".join(filter(str.isprintable, line)) + "\n" for line in lines)


def with_masked_remarks(outcome: Outcome, secrets: Secrets) -> Outcome:
    """Mask the words of others that a summary quotes. Ids, refs and paths stay whole."""
    cause = outcome.cause
    if cause:
        cause = attrs.evolve(cause, message=secrets.mask(cause.message))
    return attrs.evolve(outcome, cause=cause, refusals=tuple(map(secrets.mask, outcome.refusals)))


def held(outcomes: Iterable[Outcome], most: int | None = MOST_LINES) -> list[str]:
    return limited([why_held(outcome) for outcome in outcomes if outcome.status == "blocked"], most)


def why_held(outcome: Outcome) -> str:
    why = one_line(outcome.cause.message, 500) if outcome.cause else "it is blocked"
    return f"Held {outcome.id}: {why}"


def count(standings: Iterable[str]) -> str:
    counts = Counter(standings)
    parts = ", ".join(f"{counts[word]:,} {word}" for word in ORDER if counts[word])
    return counted(counts.total(), "job") + (f": {parts}" if parts else "")


def totals(
    outcomes: Sequence[Outcome], earlier: Sequence[Outcome] = (), fixes: Sequence[Outcome] = ()
) -> str:
    spent = spending([*outcomes, *earlier, *fixes])
    line = f"{counted(spent.calls, 'call')}, {counted(spent.tokens, 'token')}, {spent.price()}"
    if reruns := sum(outcome.attempts > 0 for outcome in earlier):
        line += f", with {counted(reruns, 'earlier run')} counted"
    if fixes:
        jobs = counted(len(fixes), "job")
        line += f", counting {jobs} that fixed merges ({spending(fixes).price()})"
    return line


def caveats(outcomes: Sequence[Outcome], most: int | None = MOST_LINES) -> list[str]:
    """Return what a person should know about the jobs that succeeded."""
    successes = [outcome for outcome in outcomes if outcome.status == "succeeded"]
    refused = [
        f"{outcome.id} succeeded, but {one_line('; '.join(outcome.refusals), 500)}"
        for outcome in successes
        if outcome.refusals
    ]
    lines = limited(refused, most)
    lacking = [
        f"{o.id} succeeded, but {line}"
        for o in successes
        if o.result
        for line in remarks_on(o.result)
    ]
    lines += limited(lacking, most)
    if idle := [outcome.id for outcome in successes if changed_nothing(outcome)]:
        lines.append(f"Succeeded, but changed nothing: {_ids(idle, most)}")
    if mended := [outcome.id for outcome in successes if outcome.stops]:
        ids = _ids(mended, most)
        lines.append(f"Recovered from a stop, which `supervisor show JOB` explains: {ids}")
    return lines


def comparison(outcomes: Iterable[Outcome]) -> list[str]:
    """Return the lines of a table with a row for each agent, if the batch compares them."""
    scores = compare(outcomes)
    if not scores:
        return []
    rows = [["AGENT", "PASSED", "MEAN TIME", "TOKENS", "COST", "STOPS"]]
    for score in scores:
        passed = f"{score.passed:,} of {score.jobs:,}"
        tokens = f"{score.spent.tokens:,}"
        stops = f"{score.stops:,}"
        rows.append([score.agent, passed, clock(score.seconds), tokens, score.spent.price(), stops])
    return ["", *columns(rows, "<>>>>>").split("\n")]


def changed_nothing(outcome: Outcome) -> bool:
    """Whether a job succeeded in a worktree, and left it as it was."""
    result = outcome.result
    return outcome.status == "succeeded" and result is not None and not result.changed


def agent_and_model(outcome: Outcome) -> str:
    if outcome.agent and outcome.model:
        return f"{outcome.agent} with {outcome.model}"
    return outcome.agent or ""


def result_title(outcome: Outcome) -> str:
    title = f"Result of {outcome.id}"
    if outcome.status != "succeeded":
        title += f" ({outcome.status})"
    if outcome.agent:
        title += f", by {agent_and_model(outcome)}"
    return title


def size_of(result: Result) -> str:
    if not result.changed:
        return "no change"
    return f"{counted(result.changed, 'file')}, +{result.added:,} -{result.removed:,}"


def limited(lines: list[str], most: int | None = MOST_LINES) -> list[str]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[:most], left_out(len(lines) - most)]


def left_out(number: int) -> str:
    return f"and {number:,} more, which `supervisor report` lists"


def _ids(ids: list[str], most: int | None) -> str:
    return ", ".join(limited([one_line(id, 100) for id in ids], most))


def _trouble(outcome: Outcome) -> str:
    why = f": {one_line(outcome.cause.message, 200)}" if outcome.cause else ""
    return f"{outcome.status} {outcome.id}{why}"
