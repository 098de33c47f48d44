import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import attrs


@attrs.frozen
class Result:
    what: str
    figures: str
    target: str = ""
    met: bool | None = None
    """None for a figure that has no target."""


def in_fresh_process(function, *arguments):
    """So that no measurement inherits another's heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def best_of(rounds, *measurements):
    """The least time of each. They take turns, so that a noisy spell falls on all alike."""
    times = [[measure() for measure in measurements] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def peak_mb():
    """This process's peak resident memory. `ru_maxrss` would include its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
