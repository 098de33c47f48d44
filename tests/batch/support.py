"""What the batch tests share."""

import json
import subprocess
import sys
import time
from collections import Counter

import psutil
import trio

from supervisor import Job, Retry, open_supervisor
from supervisor.batch import BatchSettings, run_batch

SUPERVISOR = [sys.executable, "-m", "supervisor"]


async def batch(jobs, *, store=None, options=None, settings=None, **others):
    """Under a mock clock, the wall clock is Trio's."""
    options = {"retry": Retry(backoff=10), "wall_clock": trio.current_time, **(options or {})}
    async with open_supervisor(store=store, **options) as supervisor:
        settings = BatchSettings(**{"stagger": 0, **(settings or {})})
        return await run_batch(supervisor, jobs, settings=settings, **{"name": "b", **others})


def numbered(count, agent, **fields):
    return [Job(f"task {n}", id=f"j{n}", agent=agent, **fields) for n in range(count)]


def statuses(result):
    return [outcome.status for outcome in result.outcomes]


class Worker:
    """A function agent that takes a while, and remembers when it was asked to do what."""

    def __init__(self, seconds=10, failing=()):
        self.seconds, self.failing = seconds, set(failing)
        self.starts = []
        self.busy = self.most_busy = 0

    async def __call__(self, ctx):
        self.starts.append((ctx.task, trio.current_time()))
        self.busy += 1
        self.most_busy = max(self.most_busy, self.busy)
        try:
            await trio.sleep(self.seconds)
        finally:
            self.busy -= 1
        if ctx.task in self.failing:
            raise RuntimeError("it went wrong")
        return f"did {ctx.task}"

    @property
    def runs(self):
        return Counter(task for task, _ in self.starts)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


class Project:
    """A folder with a config, whose agent runs the line of its prompt that begins with `$ `."""

    AGENT = "eval \"$(sed -n 's/^\\$ //p' | head -n 1)\""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self.configure()

    def configure(self, batch=""):
        agent = f'[agents.sh]\nkind = "command"\ncommand = {json.dumps(["sh", "-c", self.AGENT])}'
        rest = f"[retry]\nattempts = 1\nbackoff = 0\n[batch]\nstagger = 0\n{batch}"
        (self.folder / "config.toml").write_text(f"{agent}\n{rest}\n")

    def write(self, **jobs):
        """Each is a shell command, or a pair of one and the job's other fields."""
        pairs = {id: (job, {}) if isinstance(job, str) else job for id, job in jobs.items()}
        lines = ({"id": id, "prompt": f"$ {line}", **more} for id, (line, more) in pairs.items())
        (self.folder / "jobs.jsonl").write_text("".join(json.dumps(j) + "\n" for j in lines))

    def start(self, *arguments):
        argv = [
            "batch",
            "jobs.jsonl",
            "--agent",
            "sh",
            "--config",
            "config.toml",
            "--store",
            "s.db",
            "--json",
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        process = subprocess.Popen(
            [*SUPERVISOR, *argv, *arguments], cwd=self.folder, text=True, **pipes
        )
        self.started.append(process)
        return process

    def finish(self, process):
        """Its exit code, its statuses by id, and its stderr."""
        out, err = process.communicate(timeout=90)
        outcomes = [json.loads(line) for line in out.splitlines()]
        assert len({outcome["id"] for outcome in outcomes}) == len(outcomes)
        return process.returncode, {o["id"]: o["status"] for o in outcomes}, err

    def wait_for(self, name):
        until((self.folder / name).exists)

    def processes(self):
        """Those that work in the folder, as a batch and all that it starts do."""
        found = psutil.process_iter(["cwd", "status"])
        live = (p for p in found if p.info["status"] != psutil.STATUS_ZOMBIE)
        return [p for p in live if (p.info["cwd"] or "").startswith(str(self.folder))]

    def close(self):
        for process in self.started:
            with process:
                process.kill()
