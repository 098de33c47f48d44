"""Does a batch's cost grow no faster than its size?

    python -m benchmarks.batch_scale    # 10,000 jobs against 100,000, in about eight minutes
    python -m benchmarks batch_scale    # 1,000 against 10,000

Each size runs in a process of its own, under MockClock, on scripted agents and the default store.
Every outcome is compared with what its injected fault must lead to.
"""

import random
import sys
import time
from collections import Counter

import trio
from trio.testing import MockClock

from supervisor import Job, open_supervisor
from supervisor.batch import BatchSettings, run_batch
from supervisor.testing import Scripted, call, crash, fail, hang, say, spend, stall

from .common import Result, in_fresh_process, peak_mb

SLACK = 1.2  # ten times the jobs may take twelve times as much
AT_ONCE = 16
WORK = call("make test", 20), spend(input=900, output=100, cost=0.01), say("done")

# The share of jobs, the script, and the status, attempts and stops that it must end with.
FAULTS = {
    "healthy": (80, Scripted(*WORK), ("succeeded", 1, 0)),
    "hung call": (6, Scripted(hang(), *WORK), ("succeeded", 1, 1)),
    "stalled model": (3, Scripted(stall(), *WORK), ("succeeded", 1, 1)),
    "crash": (6, Scripted(crash(), *WORK), ("succeeded", 2, 0)),
    "outage": (2, Scripted(fail("provider"), *WORK), ("succeeded", 1, 0)),
    "crashes for good": (3, Scripted(crash(), crash(), crash()), ("failed", 3, 0)),
}


def make_jobs(size):
    """The jobs, a tenth of which come after an earlier one, and what each must end with."""
    chance, faults = random.Random(size), list(FAULTS.values())
    jobs, expected = [], []
    for number in range(size):
        [(_, agent, ending)] = chance.choices(faults, [share for share, *_ in faults])
        after = [chance.randrange(number)] if number and chance.random() < 0.1 else []
        if after and expected[after[0]][0] != "succeeded":
            ending = "skipped", 0, 0
        jobs.append(Job(f"Task {number}", id=str(number), agent=agent, after=map(str, after)))
        expected.append(ending)
    return jobs, expected


async def run(size):
    jobs, expected = make_jobs(size)
    async with open_supervisor() as supervisor:
        settings = BatchSettings(jobs=AT_ONCE)
        result = await run_batch(supervisor, jobs, name="scale", settings=settings)
    endings = [(o.status, o.attempts, len(o.stops)) for o in result.outcomes]
    wrong = sum(got != wanted for got, wanted in zip(endings, expected, strict=True))
    return wrong, Counter(outcome.status for outcome in result.outcomes)


def cost_of(size):
    """Processor time, and memory over what the imports took, since that would flatter the ratio."""
    began, before = time.process_time(), peak_mb()
    wrong, statuses = trio.run(run, size, clock=MockClock(autojump_threshold=0))
    return time.process_time() - began, peak_mb() - before, wrong, statuses


def measure(small=1_000, large=10_000):
    costs = []
    for size in (small, large):
        seconds, mb, wrong, statuses = in_fresh_process(cost_of, size)
        counts = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
        figures = f"{seconds:.1f} s, {mb:.0f} MB; {counts}; {wrong} wrong"
        yield Result(f"a batch of {size:,} jobs", figures, "no wrong outcome", not wrong)
        costs.append((seconds, mb))
    most = SLACK * large / small
    for what, less, more in zip(("time", "memory"), *costs, strict=True):
        ratio = more / less
        yield Result(f"growth in {what}", f"{ratio:.1f} times", f"at most {most:g}", ratio <= most)


if __name__ == "__main__":
    missed = False
    for result in measure(10_000, 100_000):
        label = "met" if result.met else "MISSED"
        print(f"{label:7}{result.what}: {result.figures} (target: {result.target})", flush=True)
        missed |= not result.met
    sys.exit(missed)
