"""Ten times the work should take about ten times as long."""

from functools import partial

from .common import Result, best_of, in_fresh_process
from .fake_claude import Load
from .stream import cpu_seconds

# The usual size, and the load that has a given size.
SIZES = {
    "calls": (1000, lambda n: Load(n, text_deltas=0, input_deltas=1)),
    "events": (50_000, lambda n: Load(n // 500, text_deltas=500, calls=0)),
    "open calls": (1000, lambda n: Load(1, text_deltas=0, input_deltas=1, calls=n)),
    # The line holds the result twice.
    "bytes in a line": (5_000_000, lambda n: Load(3, text_deltas=0, result_size=n // 2)),
}


def measure():
    for name, (usual, load) in SIZES.items():
        runs = (partial(in_fresh_process, cpu_seconds, load(n)) for n in (usual, 10 * usual))
        small, large = best_of(3, *runs)
        yield Result(
            f"{10 * usual:,} {name}, against {usual:,}",
            f"{large:.2f} s against {small:.2f} s, {large / small:.1f}x",
            "at most 12x",
            large <= 12 * small,
        )
