import itertools

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from supervisor._runtime.jobs.scheduler import Scheduler


class Work:
    def __init__(self, failing=(), seconds=10):
        self.failing, self.seconds, self.began = set(failing), seconds, {}

    async def __call__(self, id):
        self.began[id] = trio.current_time()
        await trio.sleep(self.seconds)
        return id not in self.failing


@given(st.data())
def test_any_graph_runs_in_order_within_its_slots(data):
    size, slots = data.draw(st.integers(1, 15)), data.draw(st.integers(1, 4))
    after = {n: data.draw(st.sets(st.integers(0, n - 1))) if n else set() for n in range(size)}
    failing = data.draw(st.sets(st.integers(0, size - 1), max_size=2))
    busy, ended, skipped = set(), {}, []

    async def work(id):
        assert all(ended[other] for other in after[int(id)]) and int(id) not in ended
        busy.add(id)
        assert len(busy) <= slots
        await trio.sleep(int(id) % 3)
        busy.remove(id)
        ended[int(id)] = int(id) not in failing
        return ended[int(id)]

    scheduler = Scheduler(work, slots=slots, on_skip=lambda id, _: skipped.append(int(id)))
    for n in data.draw(st.permutations(range(size))):
        scheduler.add(str(n), map(str, after[n]))
    trio.run(scheduler.run, clock=MockClock(autojump_threshold=0))
    assert sorted([*ended, *skipped]) == list(range(size))
    assert all(not all(ended.get(other) for other in after[n]) for n in skipped)


async def test_starts_are_staggered_with_jitter(autojump_clock):
    scheduler = Scheduler(work := Work(seconds=100), slots=10, stagger=2)
    for n in range(10):
        scheduler.add(str(n))
    await scheduler.run()
    gaps = [b - a for a, b in itertools.pairwise(work.began.values())]
    assert all(1 <= gap <= 3 for gap in gaps) and len(set(gaps)) == 9


async def test_an_item_that_is_over_holds_up_no_start(autojump_clock):
    scheduler = Scheduler(Work(seconds=0.1), slots=4, stagger=60)
    for n in range(10):
        scheduler.add(str(n))
    await scheduler.run()
    assert trio.current_time() == pytest.approx(1)


async def test_a_halt_ends_a_hold_and_lets_running_items_finish(autojump_clock):
    async def admit():
        if work.began:
            await trio.sleep_forever()

    work = Work()
    scheduler = Scheduler(work, slots=1, admit=admit)
    scheduler.add("a"), scheduler.add("b")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(scheduler.run)
        await trio.sleep(60)
        scheduler.halt()
    assert (scheduler.state("a"), scheduler.state("b")) == ("succeeded", "ready")


async def test_items_can_be_added_while_it_runs(autojump_clock):
    scheduler = Scheduler(work := Work(), slots=2)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: scheduler.run(forever=True))
        scheduler.add("late", ["later"])
        await trio.sleep(100)
        scheduler.add("later")
        await trio.sleep(100)
        scheduler.halt()
    assert work.began == {"later": 100, "late": 110}


async def test_a_retry_frees_only_what_waited_for_it_alone(autojump_clock):
    scheduler = Scheduler(work := Work(failing="ab"), slots=2)
    for id, after in {"a": "", "b": "", "c": "a", "d": "ab", "e": "c"}.items():
        scheduler.add(id, after)
    await scheduler.run()
    work.failing.clear()
    assert scheduler.retry("a") == ["a", "c", "e"]
    await scheduler.run()
    assert [scheduler.state(id) for id in "cde"] == ["succeeded", "skipped", "succeeded"]


async def test_one_that_stood_aside_goes_before_new_items(autojump_clock):
    order = []

    async def work(id):
        if id == "waiter":
            async with scheduler.aside(id):
                await trio.sleep(5)
        order.append((id, trio.current_time()))
        await trio.sleep(10)
        return True

    scheduler = Scheduler(work, slots=1)
    for id in ("waiter", "a", "b"):
        scheduler.add(id)
    await scheduler.run()
    assert order == [("a", 0), ("waiter", 10), ("b", 20)]


async def test_a_long_chain_is_skipped_without_recursion(autojump_clock):
    scheduler = Scheduler(Work(failing="0"), slots=1)
    for n in range(5_000):
        scheduler.add(str(n), [str(n - 1)] if n else [])
    await scheduler.run()
    assert scheduler.state("4999") == "skipped"
