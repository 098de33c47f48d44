"""A conversation of a million events, against its first 100,000."""

from functools import partial

import trio

from .common import Result, in_fresh_process, peak_mb
from .fake_claude import Load
from .stream import supervise

ROUNDS = 10_000  # of 100 events and one call each


def peaks(turns):
    early = []

    def on_call(count):
        if count == ROUNDS // 10:
            early.append(peak_mb())

    load = Load(ROUNDS // turns)
    assert turns * load.lines >= 1_000_000
    trio.run(partial(supervise, load, turns=turns, on_call=on_call))
    return early[0], peak_mb()


def measure():
    for turns, name in ((1, "one turn"), (200, "200 turns")):
        early, late = in_fresh_process(peaks, turns)
        yield Result(
            f"a million events in {name}, against the first 100,000",
            f"{late:.1f} MB against {early:.1f} MB, {late / early:.2f}x",
            "at most 1.2x",
            late <= 1.2 * early,
        )
