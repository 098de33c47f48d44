"""A healthy job of 20 quick shell calls, on the real Claude Code with a mock model."""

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

CALLS, ROUNDS = 20, 21
BARE = ["claude", "--allowedTools", "Bash", "--output-format", "json", "-p"]
SUPERVISED = [sys.executable, "-m", "supervisor", "run", "--permissions", "allow", "--json"]


def _time_both():
    """This runs in isolation."""
    with tempfile.TemporaryDirectory() as folder, Rig(folder) as rig:
        names = [f"call{n:02}" for n in range(CALLS)]
        prompt = rig.plan(*map(rig.shell, names))

        def timed(argv):
            rig.log.write_text("")
            began = time.perf_counter()
            output = subprocess.check_output(
                [*argv, prompt], cwd=rig.project, env=rig.env, stdin=subprocess.DEVNULL, timeout=120
            )
            seconds = time.perf_counter() - began
            assert ANSWER in output.decode()
            assert all(len(rig.times(f"{name}-end")) == 1 for name in names)
            return seconds

        # The first pair fills the caches, and makes the agent's home and our store.
        return [(timed(SUPERVISED), timed(BARE)) for _ in range(1 + ROUNDS)][1:]


def measure(npm_dir):
    argv = isolated([sys.executable, "-m", __name__], install(npm_dir))
    done = subprocess.run(argv, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    ours, bare = map(statistics.median, zip(*json.loads(done.stdout), strict=True))
    yield Result(
        f"{CALLS} shell calls, against the bare CLI",
        f"{ours:.2f} s against {bare:.2f} s, {ours / bare:.2f}x",
        "at most 1.3x",
        ours <= 1.3 * bare,
    )


if __name__ == "__main__":
    print(json.dumps(_time_both()))
