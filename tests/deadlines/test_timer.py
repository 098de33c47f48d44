import time

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock, wait_all_tasks_blocked

from supervisor import CallTooSlowError, Profile, open_watchdog
from supervisor._watchdog.clock import Clock
from supervisor._watchdog.nursery import open_services
from supervisor._watchdog.timer import Countdown, Timer


class HandClock(trio.abc.Clock):
    """Moved by hand. It is no MockClock, so the timer takes it for the real one."""

    time = 0.0

    def start_clock(self):
        pass

    def current_time(self):
        return self.time

    def deadline_to_sleep_time(self, deadline):
        return 0 if deadline <= self.time else 999

    async def run_for(self, seconds):
        for _ in range(2 * seconds):
            self.time += 0.5
            await wait_all_tasks_blocked()


@pytest.fixture
def clock():
    return HandClock()


TOOLS = {"other": Profile(floor=1, cold_start=10, ceiling=20)}


@pytest.mark.parametrize("timer_wakes_first", [True, False])
async def test_a_suspension_is_charged_to_nobody_and_teaches_nothing(clock, timer_wakes_first):
    async with open_watchdog(tools=TOOLS) as watchdog:
        with watchdog.call("t"):
            await clock.run_for(5)
            clock.time += 8 * 3600
            if timer_wakes_first:
                await wait_all_tasks_blocked()
        assert 5 <= watchdog.call("t").deadline.srtt <= 6


async def test_a_hang_is_still_stopped_after_a_suspension(clock):
    async with open_watchdog(tools=TOOLS) as watchdog:
        with pytest.raises(CallTooSlowError), watchdog.call("t") as call:
            await clock.run_for(5)
            clock.time += 8 * 3600
            await clock.run_for(10)
        assert 8 * 3600 + 9 <= clock.time <= 8 * 3600 + 11
        assert "deadline of 10 s" in call.stopped.reason


@pytest.mark.slow
async def test_a_blocked_loop_stops_no_call():
    """On the real clock."""
    async with open_watchdog(tools={"other": Profile(cold_start=3)}) as watchdog:
        with watchdog.call("t") as call:
            time.sleep(4)  # noqa: ASYNC251
            await trio.sleep(0.1)
    assert call.stopped is None


async def test_time_never_runs_backwards_while_the_timer_is_starved(clock):
    timer = Timer(Clock())
    async with open_services(timer.run):
        timer.after(1000, list)
        readings = []
        for _ in range(100):
            clock.time += 0.25
            readings.append(timer.now())
    assert readings == sorted(readings)


async def test_a_mock_clocks_jump_is_no_suspension(mock_clock):
    async with open_watchdog(tools=TOOLS) as watchdog:
        with pytest.raises(CallTooSlowError), watchdog.call("t"):
            mock_clock.jump(3600)
            await trio.sleep_forever()


async def test_a_simulated_day_needs_no_ticks(autojump_clock):
    class Steps(trio.abc.Instrument):
        count = 0

        def before_task_step(self, task):
            self.count += 1

    trio.lowlevel.add_instrument(steps := Steps())
    async with open_watchdog() as watchdog:
        with watchdog.call("t", timeout=86_400):
            await trio.sleep(86_400)
    assert steps.count < 20


@given(st.lists(st.tuples(st.integers(0, 100), st.booleans()), max_size=40), st.integers(1, 10))
def test_each_alarm_that_is_left_rings_once_and_on_time(plans, copies):
    async def main():
        timer, rung = Timer(Clock()), []
        async with open_services(timer.run):
            alarms = [
                (timer.at(when, lambda when=when: rung.append((when, round(timer.now())))), keep)
                for when, keep in plans * copies
            ]
            for alarm, keep in alarms * 2:
                if not keep:
                    timer.cancel(alarm)
            await trio.sleep(101)
        assert rung == sorted((when, when) for when, keep in plans * copies if keep)

    trio.run(main, clock=MockClock(autojump_threshold=0))


async def test_cancelled_alarms_do_not_pile_up():
    timer = Timer(Clock())
    alarm = timer.after(1000, list)
    for _ in range(5000):
        previous, alarm = alarm, timer.after(1000, list)
        timer.cancel(previous)
    assert len(timer._heap) < 100


async def test_a_countdown_rings_from_its_last_start(autojump_clock):
    timer, rung = Timer(Clock()), []
    async with open_services(timer.run):
        countdown = Countdown(timer, lambda: rung.append(round(timer.now())))
        for seconds, pause in ((10, 5), (10, 20), (50, 1), (4, 100)):
            countdown.start(seconds)
            await trio.sleep(pause)
        countdown.start(1)
        countdown.stop()
        await trio.sleep(10)
    assert rung == [15, 30]
