"""A watch on a call that has processes, whose samples are scripted."""

import pytest
import trio

from supervisor import Profile
from supervisor._core.deadlines.policy import Policy
from supervisor._core.diagnosis.evidence import ProcessSample
from supervisor._core.secrets import Secrets
from supervisor._watchdog.clock import Clock
from supervisor._watchdog.nursery import open_services
from supervisor._watchdog.timer import Timer
from supervisor._watchdog.watch import Watch, Watcher


class Scripted(Watch):
    inspectable, tool, kind, input = True, "Bash", "shell", None

    def __init__(self, watcher, totals):
        self._watcher, self.totals, self.decisions = watcher, totals, []
        self.deadline = watcher.policy.deadline("p", self.tool, self.kind)

    async def inspect(self):
        totals = self.totals(self.elapsed)
        if totals == "stuck":
            await trio.sleep_forever()
        return None if totals is None else (ProcessSample(1, "make", **totals),)

    def decided(self, decision):
        self.decisions.append(decision)


async def watch(totals, meanwhile=None):
    """The stop of a call that never ends, with a deadline of 100 s and a ceiling of 1000."""
    timer, policy = Timer(Clock()), Policy({"shell": Profile(cold_start=100, ceiling=1000)})
    async with open_services(timer.run) as nursery:
        call = Scripted(Watcher(nursery.start_soon, timer, policy, Secrets()), totals)
        call.begin()
        if meanwhile:
            await meanwhile(call)
        await trio.sleep(10_000)
    assert [d for d in call.decisions if d.action != "extend"] == [call.stopped]
    return call.stopped


@pytest.mark.parametrize(
    ("totals", "stop"),
    [
        pytest.param(lambda t: {}, 100, id="idle"),
        pytest.param(lambda t: {"cpu": min(t, 40)}, 100, id="busy only while starting"),
        pytest.param(lambda t: {"cpu": 0.023 * t, "read": 4000 * t}, 100, id="polling"),
        pytest.param(lambda t: {"cpu": 0.06 * t}, 1000, id="computing"),
        pytest.param(lambda t: {"written": t}, 1000, id="writing"),
        pytest.param(lambda t: {"read": 200_000 * t}, 1000, id="reading"),
        pytest.param(lambda t: {"cpu": min(t, 220)}, 300, id="busy, then idle"),
        pytest.param(lambda t: None, 200, id="no process"),
        pytest.param(lambda t: {"connected": True}, 200, id="connected"),
        pytest.param(lambda t: {"cpu": min(t, 300), "connected": True}, 500, id="then an upload"),
        pytest.param(lambda t: "stuck", 1000, id="inspecting hangs"),
    ],
)
async def test_when_a_call_is_stopped(autojump_clock, totals, stop):
    assert (await watch(totals)).elapsed == stop


async def test_waiting_for_a_person_stops_the_clock(autojump_clock):
    async def ask(call):
        await trio.sleep(60)
        call.pause()
        call.pause()
        await trio.sleep(2000)
        call.resume()
        assert call.paused
        await trio.sleep(2000)
        call.resume()

    stop = await watch(lambda t: {}, ask)
    assert (stop.elapsed, stop.at) == (100, 4100)


@pytest.mark.parametrize(("seconds", "stop"), [(250, 350), (1e9, 1000)])
async def test_an_extension_by_hand_ends_at_the_ceiling(autojump_clock, seconds, stop):
    async def extend(call):
        call.extend(seconds, "a person asked")

    assert (await watch(lambda t: {}, extend)).elapsed == stop


@pytest.mark.parametrize(("learn", "following"), [(True, 200), (False, 100)])
async def test_a_stop_by_hand_need_not_double_the_next_deadline(autojump_clock, learn, following):
    async def stop(call):
        call.stop("a person asked", learn=learn)
        assert call._watcher.policy.deadline("p", "Bash", "shell").seconds == following

    assert (await watch(lambda t: {}, stop)).elapsed == 0
