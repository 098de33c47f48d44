"""How long a job waits for its worktree, and how long the morning's merge takes.

    python -m benchmarks morning

A worktree of 20,000 files is timed from `start` to the agent's first step, against `git worktree
add`. A merge of 32 results with a check of 5 s is timed against running that check for each.
"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import trio

from supervisor import Job, open_supervisor

from .common import Result, best_of

FILES = 20_000
RESULTS = 32
CHECK_SECONDS = 5


def make_repository(folder, files):
    for number in range(files):
        file = folder / f"folder-{number % 200}" / f"file-{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"NUMBER = {number}\n" * 50)
    commit = "git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm base"
    subprocess.run(
        f"git init -q && git add . && {commit} && git gc -q", shell=True, cwd=folder, check=True
    )


def with_git(repo):
    began = time.monotonic()
    subprocess.run(["git", "worktree", "add", "-qd", "../linked"], cwd=repo, check=True)
    seconds = time.monotonic() - began
    subprocess.run(["git", "worktree", "remove", "../linked"], cwd=repo, check=True)
    return seconds


async def with_us(repo):
    async def agent(ctx):
        return str(time.monotonic())

    async with open_supervisor() as supervisor:
        began = time.monotonic()
        outcome = await supervisor.run(Job("Begin", agent=agent, cwd=repo, worktree=True))
    await trio.to_thread.run_sync(shutil.rmtree, f"{repo}.worktrees")
    return float(outcome.text) - began


async def merge(repo):
    async def agent(ctx):
        await trio.Path(ctx.cwd, ctx.task).write_text("done\n")
        return "done"

    async with open_supervisor(concurrency=4) as supervisor:
        jobs = (Job(f"task-{n}", agent=agent, cwd=repo, worktree=True) for n in range(RESULTS))
        ids = [(await run.wait()).id for run in [supervisor.start(job) for job in jobs]]
        began = time.monotonic()
        steps = await supervisor.merge(ids, into="morning", check=f"sleep {CHECK_SECONDS}")
    assert {step.verdict for step in steps} == {"merged"}
    return time.monotonic() - began


def measure():
    with tempfile.TemporaryDirectory() as folder:
        make_repository(large := Path(folder, "large"), FILES)
        git, ours = best_of(5, lambda: with_git(large), lambda: trio.run(with_us, large))
        figures = f"{ours:.2f} s, against {git:.2f} s: {ours / git:.2f} times"
        yield Result(f"a worktree of {FILES:,} files", figures, "at most 1.2", ours <= 1.2 * git)

        make_repository(small := Path(folder, "small"), 200)
        seconds = trio.run(merge, small)
        in_turn = RESULTS * CHECK_SECONDS
        figures = f"{seconds:.1f} s, against {in_turn} s of checks in turn"
        yield Result(f"merging {RESULTS} results", figures, "a tenth", seconds <= in_turn / 10)
