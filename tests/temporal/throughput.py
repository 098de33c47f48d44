"""Jobs a second, with one worker and with two: `python -m tests.temporal.throughput`."""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.temporal.rig import Rig, dev_server

SLOTS = 4
# A name, the agent's task, and how many jobs.
LOADS = [("1 s of waiting", "nap", 80), ("no work", "one", 200)]


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def measure(folder, workers, task, count):
    """From the submitter's start to its exit. Each row has a fresh server."""
    with dev_server(folder) as address:
        (server,) = psutil.Process().children()
        rig = Rig(folder, address, os.defpath)
        try:
            fleet = [rig.worker(f"w{n}", f"--jobs={SLOTS}") for n in range(workers)]
            parts = [server], [psutil.Process(worker.process.pid) for worker in fleet]
            before = [sum(map(cpu_seconds, part)) for part in parts]
            began = time.monotonic()
            outcomes = rig.submit({f"job-{n}": task for n in range(count)}).outcomes(0)
            seconds = time.monotonic() - began
            after = [sum(map(cpu_seconds, part)) for part in parts]
        finally:
            rig.close()
    assert len(outcomes) == len(rig.log("call")) == count
    return count / seconds, *(1000 * (b - a) / count for a, b in zip(before, after, strict=True))


def main():
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}")
    print("| each job | jobs | workers | jobs a second | server CPU a job | worker CPU a job |")
    print("|---|---|---|---|---|---|")
    for name, task, count in LOADS:
        for workers in (1, 2):
            with tempfile.TemporaryDirectory() as folder:
                rate, server, worker = measure(Path(folder), workers, task, count)
            figures = f"{rate:.1f} | {server:.0f} ms | {worker:.0f} ms"
            print(f"| {name} | {count} | {workers} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
