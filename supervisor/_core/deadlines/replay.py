"""Run a policy over calls that have already been made."""

import heapq
import math
from collections.abc import Sequence

import attrs

from ..calls import Deadline, Kind
from .policy import Policy


@attrs.frozen
class PastCall:
    project: str
    start: float
    tool: str
    kind: Kind
    command: str | None
    timeout: float | None
    background: bool
    duration: float
    healthy: bool
    """Whether it returned by itself, with a result or an error."""


def replay(policy: Policy, calls: Sequence[PastCall]) -> list[Deadline]:
    """Each call's deadline, in the order given, from only what was known when it began."""
    deadlines: dict[int, Deadline] = {}
    running: list[tuple[float, int]] = []
    project = None
    # A project at a time: each has its own clock, and none learns from another.
    for index in sorted(range(len(calls)), key=lambda i: (calls[i].project, calls[i].start)):
        call = calls[index]
        if call.project != project:
            project, running = call.project, []
        while running and running[0][0] <= call.start:
            _, ended = heapq.heappop(running)
            if calls[ended].healthy:
                policy.returned(deadlines[ended], calls[ended].duration)
            elif calls[ended].duration >= deadlines[ended].seconds:
                # Any sooner, and the agent's own timeout came first, which teaches us nothing.
                policy.stopped(deadlines[ended])
        deadlines[index] = policy.deadline(
            call.project, call.tool, call.kind, call.command, call.timeout, call.background
        )
        heapq.heappush(running, (call.start + call.duration, index))
    return [deadlines[index] for index in range(len(calls))]


@attrs.frozen
class Score:
    """How a policy did. All but `hung` is over healthy calls, and is None if there were none."""

    healthy: int
    outlived: int
    hung: int
    mean: float | None = None
    median: float | None = None
    p95: float | None = None


def score(results: Sequence[tuple[PastCall, Deadline]]) -> Score:
    seconds = sorted(deadline.seconds for call, deadline in results if call.healthy)
    if not seconds:
        return Score(0, 0, len(results))
    return Score(
        healthy=len(seconds),
        outlived=sum(call.healthy and call.duration > d.seconds for call, d in results),
        hung=len(results) - len(seconds),
        mean=math.fsum(seconds) / len(seconds),
        median=(seconds[len(seconds) // 2] + seconds[(len(seconds) - 1) // 2]) / 2,
        p95=seconds[math.ceil(0.95 * len(seconds)) - 1],  # by nearest rank
    )
