"""Compare several agents by how their jobs went."""

from collections import defaultdict
from collections.abc import Iterable

import attrs

from .outcome import Outcome
from .spending import Spending, spending

# A job that was cancelled, skipped or cut off says nothing about its agent.
_JUDGED = ("succeeded", "failed", "blocked")


@attrs.frozen
class AgentScore:
    """How one agent did. The figures cover only its jobs that succeeded, failed or were blocked."""

    agent: str
    jobs: int
    passed: int
    seconds: float
    """The mean time of a job."""
    spent: Spending
    stops: int


def compare(outcomes: Iterable[Outcome]) -> list[AgentScore]:
    """Return a score for each agent, the highest share of passes first.

    Only trials count. Elsewhere, agents had different tasks or finished each other's.
    """
    by_agent = defaultdict[str, list[Outcome]](list)
    for outcome in outcomes:
        if outcome.agent and outcome.status in _JUDGED and outcome.trial_of:
            by_agent[outcome.agent].append(outcome)
    scores = [_score(agent, own) for agent, own in by_agent.items()]
    return sorted(scores, key=lambda score: (-score.passed / score.jobs, score.agent))


def _score(agent: str, outcomes: list[Outcome]) -> AgentScore:
    return AgentScore(
        agent=agent,
        jobs=len(outcomes),
        passed=sum(outcome.status == "succeeded" for outcome in outcomes),
        seconds=round(sum(outcome.elapsed for outcome in outcomes) / len(outcomes), 3),
        spent=spending(outcomes),
        stops=sum(len(outcome.stops) for outcome in outcomes),
    )
