"""Entering and leaving a supervised call, against `trio.move_on_after`."""

import time

import trio

from supervisor import open_watchdog

from .common import Result

CALLS, ROUNDS = 5000, 40


async def _time_both():
    async def timed(enter, argument):
        await trio.lowlevel.checkpoint()
        began = time.process_time()
        for _ in range(CALLS):
            with enter(argument):
                pass
        return (time.process_time() - began) / CALLS

    async with open_watchdog() as watchdog:
        times = [
            (await timed(watchdog.call, "fetch"), await timed(trio.move_on_after, 60))
            for _ in range(ROUNDS)
        ]
    return map(min, zip(*times, strict=True))


def measure():
    ours, trios = trio.run(_time_both)
    figures = f"{ours * 1e6:.1f} us against {trios * 1e6:.1f} us, {ours / trios:.2f}x"
    yield Result("a call, against trio.move_on_after", figures, "at most 2x", ours <= 2 * trios)
