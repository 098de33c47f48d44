"""The turns that Claude Code's model has scheduled for itself, which have no task of their own."""

import time
from collections.abc import Iterable
from typing import Any

from ..._core.background import Task
from ..._core.text import one_line
from .._interface import Report

# ScheduleWakeup reaches an hour ahead, rounded up to the minute. Anything later is no mere wait.
FURTHEST = 3700.0
LATENESS = 90.0  # Claude Code adds jitter to the time that it announces.


class Wakeups:
    """Reports each scheduled turn as a task, so that the job stays open for it."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._known: set[str] = set()

    def update(self, crons: Iterable[dict[str, Any]]) -> None:
        """Take the whole list, which comes as each turn ends."""
        listed = {f"wakeup-{cron['id']}": cron for cron in crons}
        for id in self._known - listed.keys():
            self._report.task_updated(id, "ended")
        for id in listed.keys() - self._known:
            self._report.task_started(_task(id, listed[id]))
        self._known = set(listed)


def _task(id: str, cron: dict[str, Any]) -> Task:
    description = f"a scheduled turn: {one_line(str(cron.get('prompt')), 10_000)}"
    seconds = max(0.0, (cron.get("next_fire_at") or 0) / 1000 - time.time())
    # Only the model knows whether it is waiting for one that recurs or is far off.
    if cron.get("recurring") or seconds > FURTHEST:
        return Task(id, "monitor", description)
    return Task(id, "wakeup", description, timeout=seconds + LATENESS)
