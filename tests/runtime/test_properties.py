"""What holds for any script, under any tiebreaker."""

import math

import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor import Limits, Retry, Verdict, event
from supervisor.testing import background, call, chatter, crash, fail, say, stall, think
from tests.runtime.support import play

TOTAL = 30_000
looks = st.sampled_from(["idle", "unknown", "working"])
yields = st.sampled_from(["stop", "interrupt", "nothing"])
seconds = st.sampled_from([0, 1, 30, 60, 135, 136, 150, 300, 600, 3600, math.inf])
calls = st.builds(
    call,
    st.sampled_from(["ls", "make", "git push"]),
    seconds | st.floats(0, 700),
    kind=st.sampled_from(["file", "shell", "web", "subagent"]),
    fails=st.booleans(),
    looks=looks,
    yields_to=yields,
)
others = st.one_of(
    st.just(say("Hello.")),
    st.builds(think, st.floats(1, 100)),
    st.builds(stall, seconds, yields_to=yields),
    st.builds(chatter, seconds, every=st.just(400)),
    st.builds(background, st.just("task"), seconds, kind=st.sampled_from(["shell", "agent"])),
    st.just(crash()),
    st.builds(fail, st.sampled_from(["error", "provider", "conversation_gone", "rejected"])),
)
scripts = st.lists(st.booleans().flatmap(lambda is_call: calls if is_call else others), max_size=9)
answers = st.sampled_from(
    [Verdict("kill", "no"), Verdict("extend", "yes"), Verdict("extend", "ages", 1e9), "nonsense"]
)
tiebreakers = st.none() | st.lists(st.tuples(st.floats(0, 40), answers), min_size=1, max_size=3)


def run(steps, replies):
    checkpoints, asked = [], []

    async def tiebreaker(overdue):
        asked.append(overdue)
        delay, answer = replies[len(asked) % len(replies)]
        await trio.sleep(delay)
        return answer

    async def main():
        return await play(
            *steps,
            say("Done."),
            tiebreaker=replies and tiebreaker,
            limits=Limits(total=TOTAL),
            retry=Retry(attempts=6),
            on_checkpoint=lambda taken: checkpoints.append((trio.current_time(), taken)),
        )

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)), checkpoints


@settings(max_examples=100)
@given(scripts, tiebreakers)
def test_stops_fall_between_floor_and_ceiling_on_calls_that_are_open(steps, replies):
    played, _ = run(steps, replies)
    started, stopped, tasks = {}, {}, set()
    for item in played.events:
        if isinstance(item, event.CallStarted):
            started[item.call.id] = item
        elif isinstance(item, event.CallEnded):
            id = item.record.call.id
            began = started.pop(id)
            assert stopped.get(id, item.at) - began.at <= began.deadline.ceiling + 0.01
        elif isinstance(item, event.Background):
            tasks = {task.id for task in item.tasks}
        elif isinstance(item, event.Decision) and item.tool == "background shell":
            assert item.call in tasks
        elif isinstance(item, event.Decision) and item.action in ("stop", "extend"):
            assert item.call in started
            assert item.call not in stopped
            if item.action == "stop":
                stopped[item.call] = item.at
                assert item.at - started[item.call].at >= item.deadline.floor - 0.01
    assert not started
    assert played.outcome.elapsed <= TOTAL + 0.01
    assert played.events[-1] == event.Finished(
        played.outcome.id, played.events[-1].at, played.outcome
    )
    assert "supervision failed" not in repr(played.outcome.cause)


@given(scripts, tiebreakers)
def test_a_checkpoint_holds_every_finished_call(steps, replies):
    played, checkpoints = run(steps, replies)
    started, finished = played.of(event.CallStarted), played.of(event.CallEnded)
    finished = [ended for ended in finished if ended.record.finished]
    for time, checkpoint in checkpoints:
        listed = {record.call.id for record in checkpoint.calls + checkpoint.cut_off}
        assert listed == {item.call.id for item in started[: checkpoint.tally.calls]}
        assert all(e.record in checkpoint.calls for e in finished if e.at < time - 0.001)
        assert all(record in [e.record for e in finished] for record in checkpoint.calls)
    for message in played.agent.messages:
        if checkpoint := message.checkpoint:
            (position,) = checkpoint.state.values()
            before = [e.record for e in finished if int(e.record.call.id[5:]) <= position]
            assert all(record in checkpoint.calls or record.call.background for record in before)
