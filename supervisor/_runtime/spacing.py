"""Under a clock that jumps, keep any two jobs from acting at the same instant.

Trio runs the tasks of one instant in no particular order, and jobs share estimates, providers, caps
and slots. Two that acted at once could therefore end differently from run to run. So each job
begins, and comes back from a pause, a few nanoseconds after the one before it. All its later times
count from there, and so they never meet another job's. This is what geometers call perturbation.

Within a job, the race is between an agent that is still acting and our cutting it off. So we cut
it off only once it has done all that it can do at this instant.
"""

import heapq
import itertools
import random
from typing import NoReturn

import trio

from .._watchdog.clock import Clock

# A hundred steps stay within the timer's `TIE`, and one is many floats wide even after a day.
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
        self._clock = clock
        self._random = random.Random(seed)
        self._waiting: list[tuple[str, int, trio.Event]] = []
        self._resting = list[trio.Event]()
        self._numbers = itertools.count()
        self._under_way: set[str] = set()
        self._idle = trio.lowlevel.ParkingLot()

    async def wait(self, key: str, id: str) -> None:
        """Return at an instant that this job has to itself. Of several, the least id goes first."""
        if self._clock.jumps:
            turn = trio.Event()
            self._under_way.add(key)
            heapq.heappush(self._waiting, (id, next(self._numbers), turn))
            self._idle.unpark()
            await turn.wait()

    async def wait_for_rest(self) -> None:
        """Return once no other task can run. No time passes."""
        if self._clock.jumps:
            self._resting.append(rest := trio.Event())
            self._idle.unpark()
            await rest.wait()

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
        if len(self._under_way) > len(self._waiting):
            until = trio.current_time() + self._random.uniform(SHORTEST_STEP, LONGEST_STEP)
            while (left := until - trio.current_time()) > 0:
                next_deadline = trio.lowlevel.current_statistics().seconds_to_next_deadline
                self._clock.jump(min(left, max(next_deadline, 0.0)))
                await self._settle(counter)
        heapq.heappop(self._waiting)[-1].set()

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
