"""A healthy job of 20 quick shell calls, on the real Claude Code with a mock model."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.real_agents.rig import ANSWER, Rig
from tests.real_agents.run import install, isolated

from .common import Result

CALLS, ROUNDS, IN_A_BATCH = 20, 11, 5
BARE = ["claude", "--allowedTools", "Bash", "--output-format", "json", "-p"]
SUPERVISOR = [sys.executable, "-m", "supervisor"]
ALLOWED = ["--permissions", "allow", "--json"]


def _time_all():
    """This runs in isolation."""
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        names = [f"call{n:02}" for n in range(CALLS)]
        prompt = rig.plan(*map(rig.shell, names))
        numbers = itertools.count()

        def timed(*argv, jobs=1):
            rig.log.write_text("")
            began = time.perf_counter()
            output = subprocess.check_output(
                argv, cwd=rig.project, env=rig.env, stdin=subprocess.DEVNULL, timeout=120
            )
            seconds = time.perf_counter() - began
            assert ANSWER in output.decode()
            assert all(len(rig.times(f"{name}-end")) == jobs for name in names)
            return seconds

        def batch(jobs):
            file = Path(folder, f"jobs-{next(numbers)}.jsonl")
            file.write_text("\n".join(json.dumps({"id": n, "prompt": prompt}) for n in range(jobs)))
            return timed(*SUPERVISOR, "batch", file, "--jobs", "1", *ALLOWED, jobs=jobs)

        def one_round():
            bare = statistics.mean(timed(*BARE, prompt) for _ in range(2))
            # What a batch pays once is in both, so the difference is what its jobs cost.
            in_a_batch = (batch(1 + IN_A_BATCH) - batch(1)) / IN_A_BATCH
            return bare, in_a_batch, timed(*SUPERVISOR, "run", *ALLOWED, prompt)

        # The first round fills the caches, and makes the agent's home and our store.
        return [one_round() for _ in range(1 + ROUNDS)][1:]


def measure(npm_dir):
    argv = isolated([sys.executable, "-m", __name__], install(npm_dir))
    done = subprocess.run(argv, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    bare, job, run = map(statistics.median, zip(*json.loads(done.stdout), strict=True))
    figures = f"{job:.2f} s against {bare:.2f} s, {job / bare:.2f}x"
    what = f"a batch's job of {CALLS} shell calls, against the bare CLI"
    yield Result(what, figures, "at most 1.1x", job <= 1.1 * bare)
    yield Result(
        "what `run` adds to that", f"{run - job:.2f} s", "at most 0.25 s", run - job <= 0.25
    )


if __name__ == "__main__":
    print(json.dumps(_time_all()))
