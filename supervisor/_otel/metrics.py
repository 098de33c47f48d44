"""Count jobs, stops, retries and spend."""

import functools
from collections.abc import Callable

from opentelemetry import metrics

from .._core import events
from .._core.decision import STOPS, Decision
from .._core.secrets import Secrets
from .subject import Subject


class _Counters:
    def __init__(self, provider: metrics.MeterProvider) -> None:
        counter = provider.get_meter("supervisor").create_counter
        self.jobs = counter("supervisor.jobs", "{job}", "Jobs that have ended.")
        self.stops = counter("supervisor.stops", "{stop}", "Calls, turns and processes stopped.")
        self.retries = counter("supervisor.retries", "{retry}", "Retries and changes of agent.")
        self.tokens = counter("supervisor.tokens", "{token}", "Tokens that agents have used.")
        self.cost = counter("supervisor.cost", "{USD}", "The cost that agents have reported.")


_counters_of = functools.lru_cache(maxsize=1)(_Counters)


def count_job(subject: Subject, secrets: Secrets) -> Callable[[events.Event], None] | None:
    """Return a listener for one job's events, or None if the app collects no metrics."""
    provider = metrics.get_meter_provider()
    # The API's own providers record nothing, and the class of its default one is not public.
    if type(provider).__module__.startswith("opentelemetry.metrics"):
        return None
    counters = _counters_of(provider)
    agent = {"gen_ai.agent.name": secrets.mask(subject.agent)}

    def count(event: events.Event) -> None:
        match event:
            case events.AttemptStarted(agent=str(name)):
                agent["gen_ai.agent.name"] = secrets.mask(name)
            case Decision(action=action) if action in STOPS:
                counters.stops.add(1, {**agent, "supervisor.action": action})
            case Decision(action="retry" | "fall_back" as action):
                counters.retries.add(1, {**agent, "supervisor.action": action})
            case events.Usage(tokens=tokens, cost=cost):
                # By the conventions, input includes what was read from a cache.
                used = {"input": tokens.input + tokens.cached, "output": tokens.output}
                for direction, number in used.items():
                    counters.tokens.add(number, {**agent, "gen_ai.token.type": direction})
                if cost is not None:
                    counters.cost.add(cost, dict(agent))
            case events.Finished(outcome=outcome):
                counters.jobs.add(1, {**agent, "supervisor.status": outcome.status})

    return count
