"""What `supervisor exec` adds to a healthy command."""

import statistics
import subprocess
import sys
import time

from .common import Result

ROUNDS = 7
EXEC = [sys.executable, "-m", "supervisor", "exec", "--"]
# The second command ends just as `exec` begins to import its watch, which is the worst moment.
SECONDS = ("0", "1.01", "2")


def _timed(argv):
    began = time.perf_counter()
    subprocess.run(argv, check=True)
    return time.perf_counter() - began


def measure():
    for seconds in SECONDS:
        argv = ["sleep", seconds]
        added = statistics.median(_timed([*EXEC, *argv]) - _timed(argv) for _ in range(ROUNDS))
        what = f"exec, added to a command of {seconds} s"
        yield Result(what, f"{added:.2f} s", "at most 0.3 s", added <= 0.3)
