"""Does the cost of worktrees and results grow no faster than the number of jobs?

    python -m benchmarks results    # 100 jobs against 1,000

Each size has a new repository, and a process of its own. Every job gets a real worktree, in which
its agent writes one file. The agent is a function, so that nearly all of the time is git's and
ours. No worktree is removed, so the last job has 999 others beside it.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import trio

from supervisor import Job, open_supervisor
from supervisor.batch import BatchSettings, run_batch

from .common import Result, in_fresh_process

SLACK = 1.2  # ten times the jobs may take twelve times as long
FILES = 20


def make_repository(folder):
    folder.mkdir()
    for number in range(FILES):
        (folder / f"file-{number}").write_text(f"{number}\n")
    commit = "git -c user.name=bench -c user.email=bench@localhost commit -qm base"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, cwd=folder, check=True)


async def write_a_file(ctx):
    await trio.Path(ctx.cwd, ctx.task).write_text("done\n")
    return "done"


async def run(folder, size):
    """Return how many jobs lack the result that they should have."""
    jobs = [
        Job(f"task-{number}", id=f"task-{number}", agent=write_a_file, cwd=folder / "repo")
        for number in range(size)
    ]
    settings = BatchSettings(worktrees=True, stagger=0)
    async with open_supervisor(store=folder / "store.db") as supervisor:
        batch = await run_batch(supervisor, jobs, name="scale", settings=settings)
    return sum(
        not (outcome.result and [file.path for file in outcome.result.files] == [outcome.id])
        for outcome in batch.outcomes
    )


def cost_of(size):
    """Return the time that passed, and the processor time of this process and its children."""
    with tempfile.TemporaryDirectory() as folder:
        make_repository(Path(folder, "repo"))
        began = time.monotonic()
        used = sum(os.times()[:4])
        wrong = trio.run(run, Path(folder), size)
        return time.monotonic() - began, sum(os.times()[:4]) - used, wrong


def measure(small=100, large=1_000):
    times = []
    for size in (small, large):
        seconds, processor, wrong = in_fresh_process(cost_of, size)
        figures = f"{seconds:.1f} s, {processor:.1f} s of processor time; {wrong} wrong"
        yield Result(f"results for {size:,} jobs", figures, "no wrong result", not wrong)
        times.append(seconds)
    most = SLACK * large / small
    ratio = times[1] / times[0]
    yield Result("growth in time", f"{ratio:.1f} times", f"at most {most:g}", ratio <= most)
