"""Under a clock that jumps, keep any two jobs from acting at the same instant.

Trio runs the tasks of one instant in no particular order, and jobs share estimates, providers, caps
and slots. Two that acted at once could therefore end differently from run to run. So each attempt
begins a few nanoseconds after the one before it. All its later times count from there, and so they
never meet another job's. This is what geometers call perturbation.

Jobs that start together all get past their provider before the first of them acts, as they would in
real time. So one outage pauses them once, and not once each.

Within a job, the race is between an agent that is still acting and our cutting it off. So we cut
it off only once it has done all that it can do at this instant.
"""

import heapq
import itertools
import random
from typing import NoReturn

import trio

from .._watchdog.clock import Clock

# A step is many floats wide even after a day.
SHORTEST_STEP = 1e-9
LONGEST_STEP = 1e-8
_MOST_ROUNDS = 2_000  # An app's task that polls with `trio.sleep(0)` never comes to rest.
_TASK = "supervisor spacing"


class _StepCounter(trio.abc.Instrument):
    steps = 0

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self.steps += task.name != _TASK


class Spacing:
    """Lets waiting jobs go one at a time. `Services` owns it, and the supervisor runs `run`."""

    def __init__(self, clock: Clock, seed: int) -> None:
        self._drift = 0.0
        self._clock = clock
        self._random = random.Random(seed)
        self._waiting: list[tuple[bool, str, int, trio.Event]] = []
        self._resting = list[trio.Event]()
        self._numbers = itertools.count()
        self._under_way: set[str] = set()
        self._idle = trio.lowlevel.ParkingLot()

    async def line_up(self, id: str) -> None:
        """Of the jobs that come here together, let one go at a time, in the order of their ids."""
        await self._wait(id, needs_instant=False)

    async def set_apart(self, key: str, id: str) -> None:
        """Return at an instant that this job has to itself, once none is left in the line."""
        self._under_way.add(key)
        await self._wait(id, needs_instant=True)

    async def _wait(self, id: str, *, needs_instant: bool) -> None:
        if self._clock.jumps:
            turn = trio.Event()
            heapq.heappush(self._waiting, (needs_instant, id, next(self._numbers), turn))
            self._idle.unpark()
            await turn.wait()

    async def wait_for_rest(self) -> None:
        """Return once no other task can run. No time passes."""
        if self._clock.jumps:
            self._resting.append(rest := trio.Event())
            self._idle.unpark()
            await rest.wait()

    @property
    def most_drift(self) -> float:
        """By how much a job can be behind the time that it would have had alone."""
        return self._drift + LONGEST_STEP * len(self._waiting)

    def leave(self, key: str) -> None:
        self._under_way.discard(key)

    async def run(self) -> NoReturn:
        trio.lowlevel.current_task().name = _TASK
        while True:
            if not (self._waiting or self._resting):
                await self._idle.park()
            counter = _StepCounter()
            trio.lowlevel.add_instrument(counter)
            try:
                while self._waiting or self._resting:
                    await self._let_one_go(counter)
            finally:
                trio.lowlevel.remove_instrument(counter)

    async def _let_one_go(self, counter: _StepCounter) -> None:
        await self._settle(counter)
        if not self._waiting:
            return
        # A job that is on its own keeps its round times.
        needs_instant, _, _, turn = heapq.heappop(self._waiting)
        if needs_instant and len(self._under_way) > 1 + len(self._waiting):
            step = self._random.uniform(SHORTEST_STEP, LONGEST_STEP)
            self._drift += step
            until = trio.current_time() + step
            while (left := until - trio.current_time()) > 0:
                next_deadline = trio.lowlevel.current_statistics().seconds_to_next_deadline
                self._clock.jump(min(left, max(next_deadline, 0.0)))
                await self._settle(counter)
        turn.set()

    async def _settle(self, counter: _StepCounter) -> None:
        await _come_to_rest(counter)
        while self._resting:
            for rest in self._resting:
                rest.set()
            self._resting.clear()
            await _come_to_rest(counter)


async def _come_to_rest(counter: _StepCounter) -> None:
    """Wait until no other task can run.

    This task stays runnable meanwhile. If it slept, or used `wait_all_tasks_blocked`, a test that
    calls that would wake before its jobs had begun.
    """
    for _ in range(_MOST_ROUNDS):
        before = counter.steps
        # One whole round of Trio's scheduler lies between these two.
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint()
        if counter.steps == before:
            return
