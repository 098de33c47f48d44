"""How long a team's verb takes to start. Agents run one for each message that they read or send."""

import statistics
import subprocess
import sys
import time

from .common import Result

ROUNDS = 31
CLICK = [sys.executable, "-c", "import click"]
# There is no server, so this does all of a verb's own work and then exits with 2.
VERB = [sys.executable, "-m", "supervisor", "team", "status", "--socket", "/nonexistent"]


def _timed(argv, code):
    began = time.perf_counter()
    assert subprocess.run(argv, capture_output=True).returncode == code
    return time.perf_counter() - began


def measure():
    pairs = [(_timed(VERB, 2), _timed(CLICK, 0)) for _ in range(ROUNDS)]
    ours, click = map(statistics.median, zip(*pairs, strict=True))
    figures = f"{ours * 1e3:.0f} ms against {click * 1e3:.0f} ms, {ours / click:.2f}x"
    yield Result("a team verb, against importing click", figures, "at most 2x", ours <= 2 * click)
