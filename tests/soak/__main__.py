"""Run real child processes with seeded faults, and fail if any outcome or resource goes wrong.

It runs in namespaces of its own, where it can fill a small disk and see every process that is left.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from tests.real_agents.run import isolated
from tests.soak.disk import small_disk
from tests.soak.soak import Soak

parser = argparse.ArgumentParser(prog="tox -e soak --", description=__doc__)
parser.add_argument("--minutes", type=float, default=1)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--jobs", type=int, default=12, help="at once")
options = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="soak-") as folder:
    if os.getppid() != 1 or "REAL_AGENTS_BIN" not in os.environ:
        again = [sys.executable, "-m", "tests.soak", *sys.argv[1:]]
        sys.exit(subprocess.call(isolated(again, agents_bin=folder)))
    with (
        small_disk(Path(folder, "disk"), 64 + 16 * round(options.minutes)) as disk,
        small_disk(Path(folder, "night-disk"), 32) as night_disk,
    ):
        soak = Soak(Path(folder), disk, night_disk, options.seed)
        trio.run(soak.run, 60 * options.minutes, options.jobs)

for name, count in sorted(soak.counts.items()):
    print(f"{name:<32}{count:>8,}")
print(*soak.problems, f"{len(soak.problems)} problems", sep="\n")
sys.exit(bool(soak.problems))
