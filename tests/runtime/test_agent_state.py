"""The transition table, and the runtime that performs it, under any order of events."""

import collections
import itertools

import attrs
import trio
import trio.testing
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from supervisor import Cause, Limits, event
from supervisor._core.agent_state import AT_REST, LIMITS, Arm, Disarm, Do, On, Phase, transition
from supervisor.agents import Agent, Session, Task, ToolCall
from tests.runtime.support import play


class Table(RuleBasedStateMachine):
    """Performs the actions on a model of an agent, which has only limits and calls."""

    def __init__(self):
        super().__init__()
        self.phase = Phase.IDLE
        self.armed = set()
        self.open_calls = 0
        self.performed = collections.Counter()

    @rule(kind=st.sampled_from([*On, *[On.PROMPT, On.TURN_STARTED, On.TURN_ENDED] * 3]))
    def feed(self, kind):
        before = self.phase
        self.phase, actions = transition(before, kind)
        self.open_calls += kind is On.WORK_STARTED and before is not Phase.CLOSED
        for action in actions:
            self.performed[action] += 1
            if isinstance(action, Arm):
                assert not self.armed
                self.armed.add(action.limit)
            elif isinstance(action, Disarm):
                self.armed.remove(action.limit)
            elif action is Do.END_ALL_CALLS:
                self.open_calls = 0
        if before in (Phase.INTERRUPTING, Phase.CLEARING, Phase.ASKED, Phase.REPLYING):
            assert Do.TAKE_ANSWER not in actions

    @invariant()
    def some_limit_is_armed_unless_the_job_has_the_next_move(self):
        assert self.armed == (set() if self.phase in AT_REST else {LIMITS[self.phase]})

    @invariant()
    def it_is_shut_down_once_and_leaves_no_call_open(self):
        assert self.performed[Do.SHUT_DOWN] == (self.phase in (Phase.CLOSING, Phase.CLOSED))
        assert not (self.phase is Phase.CLOSED and self.open_calls)


TestTable = Table.TestCase


def test_each_phase_can_be_reached_and_can_reach_the_end():
    def reachable(start):
        found = [start]
        for phase in found:
            found += {transition(phase, kind)[0] for kind in On} - set(found)
        return set(found)

    assert reachable(Phase.IDLE) == set(Phase)
    assert all(Phase.CLOSED in reachable(phase) for phase in Phase)


@attrs.frozen
class Reciting(Agent):
    """Makes the given reports in order, whatever it is told, and then says nothing for ever."""

    kind = "reciting"
    steps: collections.deque

    def session(self, launch, report):
        return Recital(self.steps, report)


class Recital(Session):
    takes_questions = True

    def __init__(self, steps, report):
        self._steps = steps
        self._report = report

    async def run(self):
        while self._steps:
            name, *arguments = self._steps.popleft()
            if name == "exit":
                return
            if name == "sleep":
                await trio.sleep(*arguments)
            else:
                getattr(self._report, name)(*arguments)
        await trio.sleep_forever()

    async def send(self, message):
        pass

    async def interrupt(self):
        return True


class Runtime(RuleBasedStateMachine):
    """Collects reports, and then has a real job receive them."""

    picks = st.integers(0, 3)

    def __init__(self):
        super().__init__()
        self.steps = collections.deque()
        self.ids = ["unknown"]
        self.numbers = itertools.count()

    def pick(self, number):
        return self.ids[-1 - number % len(self.ids)]

    @rule(name=st.sampled_from(["turn_started", "turn_started", "activity", "exit"]))
    def report(self, name):
        self.steps.append((name,))

    @rule(
        text=st.sampled_from(["Done.", "WAIT", ""]),
        failure=st.sampled_from([None, None, Cause("error", "no"), Cause("provider", "busy")]),
    )
    def end_turn(self, text, failure):
        self.steps.append(("turn_ended", text, failure))

    @rule(seconds=st.sampled_from([0, 1, 4, 61, 272, 901]))
    def sleep(self, seconds):
        self.steps.append(("sleep", seconds))

    @rule(kind=st.sampled_from(["shell", "subagent"]), parent=st.none() | picks)
    def start_call(self, kind, parent):
        parent = None if parent is None else self.pick(parent)
        self.ids.append(id := f"call-{next(self.numbers)}")
        self.steps.append(("call_started", ToolCall(id, kind, kind=kind, parent=parent)))

    @rule(kind=st.sampled_from(["shell", "agent", "wakeup"]))
    def start_task(self, kind):
        self.ids.append(id := f"task-{next(self.numbers)}")
        self.steps.append(("task_started", Task(id, kind, timeout=100)))

    @rule(
        step=st.sampled_from(
            [("call_ended", "ok"), ("call_moved",), ("call_released",), ("task_updated", "ended")]
        ),
        which=picks,
    )
    def change(self, step, which):
        self.steps.append((step[0], self.pick(which), *step[1:]))

    def teardown(self):
        async def main():
            return await play(agent=Reciting(self.steps), limits=Limits(total=1e7))

        played = trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
        cause = played.outcome.cause
        # The total is out of reach, so it was some other limit that ended each silence.
        assert cause is None or (cause.kind != "total" and " failed: " not in cause.message)
        started = [item.call.id for item in played.of(event.CallStarted)]
        assert sorted(started) == sorted(record.call.id for record in played.records)
        assert [item.outcome for item in played.of(event.Finished)] == [played.outcome]


TestRuntime = Runtime.TestCase
TestRuntime.settings = settings(max_examples=150, stateful_step_count=25)
