"""One page that says how a batch went, and what needs a look."""

from collections import Counter
from collections.abc import Iterable, Sequence

from .._core.outcome import Outcome
from .._core.text import one_line

MOST_LINES = 50
# What needs a person comes first.
ORDER = (
    "waiting", "failed", "blocked", "interrupted", "cancelled", "paused", "working", "monitoring",
    "skipped", "pending", "queued", "succeeded",
)  # fmt: skip


def count(standings: Iterable[str]) -> str:
    counts = Counter(standings)
    total = counts.total()
    parts = ", ".join(f"{counts[word]:,} {word}" for word in ORDER if counts[word])
    return f"{total:,} job{'' if total == 1 else 's'}{': ' if parts else ''}{parts}"


def spending(outcomes: Sequence[Outcome]) -> str:
    known = [outcome.cost for outcome in outcomes if outcome.cost is not None]
    unknown = sum(outcome.cost is None and outcome.attempts > 0 for outcome in outcomes)
    cost = f"${sum(known):,.2f}" + (f", and {unknown:,} of unknown cost" if unknown else "")
    calls, tokens = sum(o.calls for o in outcomes), sum(o.tokens.total for o in outcomes)
    return f"{calls:,} calls, {tokens:,} tokens, {cost if known else 'cost unknown'}"


def summarise(name: str, outcomes: Sequence[Outcome], halted: str | None) -> str:
    lines = [f"Batch {name}", count(o.status for o in outcomes), spending(outcomes)]
    if halted:
        lines.append(f"It halted: {halted}")
    troubled = [o for o in outcomes if o.status not in ("succeeded", "pending")]
    troubled.sort(key=lambda outcome: ORDER.index(outcome.status))
    for outcome in troubled[:MOST_LINES]:
        why = f": {one_line(outcome.cause.message, 200)}" if outcome.cause else ""
        lines.append(f"{outcome.status} {outcome.id}{why}")
    if len(troubled) > MOST_LINES:
        lines.append(f"and {len(troubled) - MOST_LINES:,} more, which `supervisor report` lists")
    if mended := [o.id for o in outcomes if o.stops and o.status == "succeeded"]:
        ids = one_line(", ".join(mended), 200)
        lines.append(f"Recovered from a stop, which `supervisor show JOB` explains: {ids}")
    # A cause may quote an agent, and this may end up in a terminal.
    return "".join("".join(filter(str.isprintable, line)) + "\n" for line in lines)
