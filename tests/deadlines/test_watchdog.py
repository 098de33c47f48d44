"""The watchdog alone, on a mock clock. Unless a test says otherwise: look at 100 s, end at 1000."""

from contextlib import asynccontextmanager

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from supervisor import CallTooSlowError, InputError, Profile, Verdict, open_watchdog


@asynccontextmanager
async def watching(*, profile=None, **options):
    decisions = []
    tools = {"other": Profile(floor=10, cold_start=100, ceiling=1000), "t": profile or Profile()}
    async with open_watchdog(tools=tools, on_decision=decisions.append, **options) as watchdog:
        yield watchdog, decisions


async def work(watchdog, seconds, *, progress_until=0):
    """Whether the call was stopped, and when it ended."""
    began = trio.current_time()
    try:
        with watchdog.call("t") as call:
            for _ in range(progress_until // 10):
                await trio.sleep(10)
                call.progress()
            await trio.sleep_until(began + seconds)
    except CallTooSlowError:
        return "stopped", round(trio.current_time() - began, 2)
    return "returned", round(trio.current_time() - began, 2)


def story(decisions):
    return [(decision.action, decision.elapsed) for decision in decisions]


def answering(verdict, after=0):
    async def tiebreaker(overdue):
        tiebreaker.asked.append(overdue)
        await trio.sleep(after)
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    tiebreaker.asked = []
    return tiebreaker


async def test_a_call_that_returns_in_time_leaves_no_trace(autojump_clock):
    async with watching() as (watchdog, decisions):
        assert await work(watchdog, 99) == ("returned", 99)
        await trio.sleep(5000)
    assert decisions == []


async def test_a_hung_call_is_stopped_and_told_why(autojump_clock):
    async with watching() as (watchdog, decisions):
        with pytest.raises(trio.TooSlowError, match="t was stopped: it passed its deadline of 100"):  # noqa: SIM117
            with watchdog.call("t"):
                await trio.sleep_forever()
    assert story(decisions) == [("stop", 100)]
    assert (decisions[0].evidence.state, decisions[0].deadline.basis) == ("idle", "cold start")


async def test_it_learns_backs_off_and_recovers(autojump_clock):
    async with watching() as (watchdog, _):
        for _ in range(3):
            await work(watchdog, 8)
        assert await work(watchdog, 9999) == ("stopped", 34)
        assert await work(watchdog, 9999) == ("stopped", 68)
        await work(watchdog, 8)
        assert watchdog.call("t").deadline.seconds == 29.5
        assert watchdog.call("another").deadline.seconds == 100


async def test_learning_can_be_off(autojump_clock):
    async with watching(profile=Profile(learn=False)) as (watchdog, _):
        for _ in range(3):
            await work(watchdog, 8)
        assert [await work(watchdog, 9999) for _ in range(2)] == [("stopped", 100)] * 2


async def test_an_error_is_a_sample_and_a_cancellation_is_not(autojump_clock):
    async with watching() as (watchdog, _):
        with pytest.raises(KeyError), watchdog.call("t"):
            raise KeyError
        with trio.move_on_after(5):
            await work(watchdog, 50)
        assert watchdog.call("t").deadline.samples == 1


async def test_progress_extends_and_the_overrun_is_a_sample(autojump_clock):
    async with watching() as (watchdog, decisions):
        assert await work(watchdog, 250, progress_until=250) == ("returned", 250)
        assert watchdog.call("t").deadline.srtt == 250
    assert story(decisions) == [("extend", 100), ("extend", 200)]


@pytest.mark.parametrize(("until", "stop"), [(40, 100), (60, 200), (160, 300)])
async def test_only_the_last_half_of_a_deadline_is_evidence(autojump_clock, until, stop):
    async with watching() as (watchdog, _):
        assert await work(watchdog, 9999, progress_until=until) == ("stopped", stop)


async def test_the_ceiling_ignores_evidence(autojump_clock):
    async with watching() as (watchdog, decisions):
        assert await work(watchdog, 9999, progress_until=9999) == ("stopped", 1000)
    assert decisions[-1].reason == "it reached its ceiling of 1000 s"


async def test_a_busy_sibling_renews_nothing(autojump_clock):
    async with watching() as (watchdog, _), trio.open_nursery() as nursery:
        nursery.start_soon(lambda: work(watchdog, 500, progress_until=500))
        assert await work(watchdog, 9999) == ("stopped", 100)


async def test_warn_mode_records_and_stops_nothing(autojump_clock):
    async with watching(mode="warn") as (watchdog, decisions):
        assert await work(watchdog, 5000) == ("returned", 5000)
    assert story(decisions) == [("warn", 100), ("warn", 1000)]
    assert all(decision.reason.startswith("would stop: ") for decision in decisions)


@pytest.mark.parametrize("seconds", [100, 1000])
async def test_completion_wins_a_tie(autojump_clock, seconds):
    async with watching(profile=Profile(cold_start=seconds, learn=False)) as (watchdog, decisions):
        for _ in range(20):  # Trio shuffles the tasks that wake together
            assert await work(watchdog, seconds) == ("returned", seconds)
    assert decisions == []


async def test_an_outer_cancellation_wins_even_after_the_stop(autojump_clock):
    async with watching() as (watchdog, decisions):
        with trio.CancelScope() as outer, watchdog.call("t"):
            try:
                await trio.sleep_forever()
            finally:
                outer.cancel()
    assert outer.cancelled_caught
    assert story(decisions) == [("stop", 100)]


async def test_nested_calls_each_raise_their_own_error(autojump_clock):
    async with watching() as (watchdog, _):
        with pytest.raises(CallTooSlowError, match=r"^t was"):  # noqa: SIM117
            with watchdog.call("t"), watchdog.call("inner", timeout=500):
                await trio.sleep_forever()


async def test_a_stop_reaches_the_tasks_inside_a_call(autojump_clock):
    async with watching() as (watchdog, _):
        with pytest.raises(CallTooSlowError), watchdog.call("t"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever)


async def test_shielded_work_finishes(autojump_clock):
    async with watching() as (watchdog, _):
        with watchdog.call("t") as call, trio.CancelScope(shield=True):
            await trio.sleep(5000)
    assert call.stopped.elapsed == 100


async def test_a_lone_exception_comes_out_unwrapped(autojump_clock):
    with pytest.raises(CallTooSlowError):
        async with watching() as (watchdog, _):
            with watchdog.call("t"):
                await trio.sleep_forever()


async def test_a_failing_observer_does_not_stop_the_timer(autojump_clock, caplog):
    async with open_watchdog(on_decision=lambda decision: 1 / 0) as watchdog:
        assert await work(watchdog, 9999) == ("stopped", 300)
        assert await work(watchdog, 9999) == ("stopped", 600)
    assert "ZeroDivisionError" in caplog.text


async def test_misuse_is_refused(autojump_clock):
    with pytest.raises(InputError, match="mode must be"):
        async with open_watchdog(mode="enforced"):
            pass
    async with open_watchdog() as watchdog:
        with pytest.raises(InputError, match="timeout must be"):
            watchdog.call("t", timeout=float("nan"))
        with watchdog.call("t") as call:
            pass
        with pytest.raises(RuntimeError), call:
            pass
    with pytest.raises(trio.ClosedResourceError):
        watchdog.call("t")


# The tiebreaker


async def test_it_is_told_about_the_call_without_secrets(autojump_clock, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter22")
    tiebreaker = answering(Verdict("kill", "hunter22 is stale"), after=5)
    async with watching(tiebreaker=tiebreaker) as (watchdog, decisions):
        with pytest.raises(CallTooSlowError, match=r"says: \[secret\] is stale"):  # noqa: SIM117
            with watchdog.call("t", {"url": "/?key=hunter22"}):
                await trio.sleep_forever()
    (overdue,) = tiebreaker.asked
    assert (overdue.input, overdue.elapsed) == ({"url": "/?key=[secret]"}, 100)
    assert (overdue.remaining, overdue.evidence.state) == (900, "idle")
    assert story(decisions) == [("stop", 105)]


@pytest.mark.parametrize(("wanted", "due"), [(None, 200), (30, 130), (1e-3, 105), (1e9, 500)])
async def test_its_extension_is_clamped(autojump_clock, wanted, due):
    async with watching(tiebreaker=answering(Verdict("extend", "", wanted))) as (watchdog, log):
        await work(watchdog, 101)
    assert [(decision.action, decision.due) for decision in log] == [("extend", due)]


async def test_it_has_five_turns(autojump_clock):
    tiebreaker = answering(Verdict("extend", "wait"))
    async with watching(tiebreaker=tiebreaker) as (watchdog, _):
        assert await work(watchdog, 9999) == ("stopped", 600)
    assert len(tiebreaker.asked) == 5


@pytest.mark.parametrize(
    ("verdict", "after", "stop", "words"),
    [
        (OSError("down"), 0, 100, "failed with OSError: down"),
        ("extend", 0, 100, "gave no verdict"),
        (Verdict("extend", "late"), 31, 130, "did not answer in 30 s"),
    ],
)
async def test_one_that_fails_counts_as_none(autojump_clock, verdict, after, stop, words):
    async with watching(tiebreaker=answering(verdict, after)) as (watchdog, decisions):
        assert await work(watchdog, 9999) == ("stopped", stop)
    assert words in decisions[0].reason


async def test_it_is_not_asked_about_work_or_when_it_is_off(autojump_clock):
    tiebreaker = answering(Verdict("extend", "wait"))
    async with watching(tiebreaker=tiebreaker) as (watchdog, _):
        await work(watchdog, 500, progress_until=500)
    async with watching(tiebreaker=tiebreaker, profile=Profile(tiebreaker=False)) as (watchdog, _):
        assert await work(watchdog, 9999) == ("stopped", 100)
    assert tiebreaker.asked == []


@pytest.mark.parametrize("shield", [False, True])
async def test_a_verdict_never_acts_on_a_call_that_has_ended(autojump_clock, shield):
    answered = []

    async def tiebreaker(overdue):
        with trio.CancelScope(shield=shield):
            await trio.sleep(20)
        answered.append(True)
        return Verdict("kill", "too late")

    async with watching(tiebreaker=tiebreaker) as (watchdog, decisions):
        assert await work(watchdog, 110) == ("returned", 110)
        assert await work(watchdog, 50) == ("returned", 50)
    assert (decisions, bool(answered)) == ([], shield)


async def test_a_call_that_wakes_during_the_question_is_spared(autojump_clock):
    async with watching(tiebreaker=answering(Verdict("kill", "idle"), 20)) as (watchdog, decisions):
        with watchdog.call("t") as call:
            await trio.sleep(110)
            call.progress()
            await trio.sleep(50)
    assert story(decisions) == [("extend", 120)]


async def test_the_ceiling_does_not_wait_for_it(autojump_clock):
    tiebreaker = answering(Verdict("extend", "wait"), after=25)
    async with watching(tiebreaker=tiebreaker, profile=Profile(ceiling=110)) as (watchdog, _):
        assert await work(watchdog, 9999) == ("stopped", 110)


async def test_only_eight_are_asked_at_once(autojump_clock):
    tiebreaker = answering(Verdict("kill", "idle"), after=10)
    async with watching(tiebreaker=tiebreaker) as (watchdog, log), trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(work, watchdog, 9999)
    assert story(log) == [("stop", 110)] * 8 + [("stop", 120)] * 2


verdicts = st.sampled_from(
    [None, OSError(), Verdict("kill", ""), Verdict("extend", ""), Verdict("extend", "", 1e9)]
)
calls = st.tuples(st.integers(0, 2000), st.integers(0, 1500), st.integers(0, 1500))


@given(st.lists(calls, max_size=8), verdicts, st.integers(0, 40))
def test_no_stop_before_the_floor_or_after_the_ceiling_or_the_end(plans, verdict, delay):
    ends = []

    async def one(watchdog, start, seconds, busy):
        await trio.sleep(start)
        how, when = await work(watchdog, seconds, progress_until=min(busy, seconds))
        assert 10 <= when <= min(seconds, 1000) if how == "stopped" else when == seconds <= 1000
        ends.append(how)

    async def main():
        async with watching(tiebreaker=answering(verdict, delay)) as (watchdog, decisions):
            async with trio.open_nursery() as nursery:
                for plan in plans:
                    nursery.start_soon(one, watchdog, *plan)
            await trio.sleep(5000)
        assert sum(decision.action == "stop" for decision in decisions) == ends.count("stopped")

    trio.run(main, clock=MockClock(autojump_threshold=0))
