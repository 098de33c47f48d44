"""How long a person waits for each command, with a small store and repository and with large ones.

    python -m benchmarks commands

The small store has 100 finished jobs of 10 calls each, in one batch, and the small repository has
200 files. The large ones have 100 times as many. In each, the commands then run a night of 4 jobs
in worktrees, whose agent is a shell that writes one file. Each time is the least of three.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio
import trio.testing
from trio_websocket import open_websocket_url

from supervisor import Job, open_supervisor
from supervisor.batch import BatchSettings, run_batch
from supervisor.testing import Scripted, call, say, spend

from .common import Result, in_fresh_process
from .morning import make_repository

JOBS, FILES, TIMES = 100, 200, 100
ROUNDS = 3
CONFIG = 'agent = "sh"\n[agents.sh]\nkind = "command"\ncommand = ["sh"]\n[batch]\nstagger = 0\n'


def fill(store, size):
    async def main():
        steps = [call(f"make part-{n}", 1 + n, result="built\n" * 40) for n in range(10)]
        agent = Scripted(*steps, spend(input=9_000, output=500, cost=0.1), say("Done. " * 50))
        jobs = [Job(f"Task {n}. " * 20, id=f"past-{n}", agent=agent) for n in range(size)]
        async with open_supervisor(store=store) as supervisor:
            # Only what is in the file matters here, and not that it would survive a power cut.
            supervisor._services.store.database.connection.execute("PRAGMA synchronous = OFF")  # noqa: SLF001
            settings = BatchSettings(stagger=0)
            assert (await run_batch(supervisor, jobs, name="past", settings=settings)).succeeded

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


class Project:
    def __init__(self, folder, scale):
        self._folder = folder
        make_repository(folder / "repo", FILES * scale)
        in_fresh_process(fill, folder / "store.db", JOBS * scale)
        (folder / "config.toml").write_text(CONFIG)
        who = {"NAME": "bench", "EMAIL": "bench@localhost"}
        identity = {f"GIT_{r}_{k}": v for r in ("AUTHOR", "COMMITTER") for k, v in who.items()}
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), **identity}
        self._options = {"cwd": folder / "repo", "env": env, "stdin": subprocess.DEVNULL}

    def _argv(self, words):
        config = ["--config", "../config.toml"] if words[0] in ("run", "batch", "merge") else []
        return [sys.executable, "-m", "supervisor", *words, "--store", "../store.db", *config]

    def timed(self, *words):
        began = time.perf_counter()
        done = subprocess.run(self._argv(words), capture_output=True, text=True, **self._options)
        assert done.returncode == 0, (words, done.stderr)
        return time.perf_counter() - began

    def first_load(self):
        """From the connection to the last job. A browser then needs a moment to draw them."""

        async def load(address):
            began = time.perf_counter()
            async with open_websocket_url(address, max_message_size=1 << 24) as socket:
                await socket.send_message('{"type": "follow"}')
                while json.loads(await socket.get_message()).get("more") is not False:
                    pass
                return time.perf_counter() - began

        with subprocess.Popen(self._argv(["ui"]), stderr=subprocess.PIPE, **self._options) as ui:
            try:
                url = ui.stderr.readline().decode().split()[-1]
                return trio.run(load, url.replace("http", "ws").replace("/?", "/api?"))
            finally:
                ui.terminate()

    def one_round(self, number):
        night = f"../night-{number}.jsonl"
        jobs = [{"id": f"job-{number}-{n}", "prompt": f"echo 1 >{number}-{n}"} for n in range(4)]
        (self._folder / "repo" / night).write_text("\n".join(map(json.dumps, jobs)))
        return {
            "run": self.timed("run", "true"),
            "batch, of 4 jobs in worktrees": self.timed("batch", night, "--worktrees"),
            "status": self.timed("status"),
            "status of the night": self.timed("status", night),
            "show": self.timed("show", "past-7"),
            "report of the night": self.timed("report"),
            "report of all the past jobs": self.timed("report", "past"),
            "report of them as a page": self.timed("report", "past", "--html"),
            "diff": self.timed("diff", jobs[0]["id"]),
            "merge, of the 4": self.timed(
                "merge", "--batch", night, "--into", f"morning-{number}", "--check", "true"
            ),
            "clean, of the 4": self.timed("clean"),
            "the page's first load": self.first_load(),
        }


def measure():
    times = []
    for scale in (1, TIMES):
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder), scale)
            rounds = [project.one_round(number) for number in range(ROUNDS)]
        times.append({name: min(each[name] for each in rounds) for name in rounds[0]})
    for name, small in times[0].items():
        large = times[1][name]
        figures = (
            f"{small:.2f} s, and {large:.2f} s at {TIMES} times the size: {large / small:.1f}x"
        )
        yield Result(name, figures, f"at most {TIMES}x", large <= TIMES * small)
