"""The translation that the native and remote agents share, with no transport."""

import json

import attrs
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Job, Profile, open_supervisor
from supervisor.agents import Agent, Remote
from supervisor.agents._remote import RemoteSession


@attrs.frozen
class Canned(Agent):
    """Sends these events, or sleeps for these seconds, once it has acknowledged the prompt."""

    kind = "canned"
    script: list
    heard: list = attrs.Factory(list)

    def session(self, launch, report):
        agent = self

        class Session(RemoteSession):
            def write(self, message):
                agent.heard.append(message)

            async def run(self):
                async with trio.open_nursery() as self.nursery:
                    await trio.sleep(1)
                    self._take('{"type": "hello", "protocol": 1, "conversation": "c"}')
                    turn = self.turn.id
                    for seq, step in enumerate([{"type": "ack"}, *agent.script]):
                        if isinstance(step, dict):
                            self._take(json.dumps({"seq": seq, "turn": turn, **step}))
                        else:
                            self._seen = seq
                            await trio.sleep(step)
                    await trio.sleep_forever()

        return Session(Remote(url="ws://127.0.0.1"), launch, report)


async def run(agent, **settings):
    async with open_supervisor(**settings) as supervisor:
        return await supervisor.run(Job("Work", agent=agent, attempts=1))


START = {"type": "call_start", "call": "1", "tool": "fetch", "kind": "web"}
END = {"type": "call_end", "call": "1"}
RESULT = {"type": "result", "text": "done"}
QUICK = {"web": Profile(floor=10, cold_start=10)}


async def test_progress_keeps_a_late_call(autojump_clock):
    working = [3, {"type": "call_progress", "call": "1"}] * 30
    outcome = await run(Canned([START, *working, END, RESULT]), tools=QUICK)
    assert (outcome.status, outcome.stops) == ("succeeded", ())


async def test_an_agent_that_ignores_us_goes_down_the_ladder(autojump_clock):
    agent = Canned([START, *[3, {"type": "heartbeat"}] * 30, END, RESULT])
    outcome = await run(agent, tools=QUICK)
    assert [stop.action for stop in outcome.stops] == ["stop", "interrupt", "end_process"]
    assert [message["type"] for message in agent.heard][:3] == ["prompt", "stop", "interrupt"]


async def test_a_request_ends_with_its_turn(autojump_clock):
    async def ask(request):
        await trio.sleep_forever()

    permit = {**START, "type": "permit"}
    for script in ([permit, RESULT], [permit, 5, RESULT]):
        agent = Canned(script, permissions="ask")
        outcome = await run(agent, ask=ask)
        assert (outcome.status, outcome.stops, len(agent.heard)) == ("succeeded", (), 1)


async def test_a_provider_failure_carries_its_reset_time(autojump_clock):
    error = {"kind": "provider", "message": "quota", "resets_at": 2e9}
    async with open_supervisor() as supervisor:
        agent = Canned([{"type": "result", "error": error}])
        job = Job("Work", agent=agent, attempts=1, limits={"provider_wait": 0})
        cause = (await supervisor.run(job)).cause
    assert (cause.kind, cause.resets_at) == ("provider", 2e9)


WORDS = st.sampled_from(["1", "2", "c", "ok", "shell", "subagent", "provider", "\ud800", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 10**30) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("kind"), inner),
    max_leaves=3,
)
TYPES = "hello error ack text thinking call_start call_progress call_end checkpoint usage permit "
TYPES += "ask result"
FIELDS = "seq turn call tool kind input command timeout parent pid status result text state cost "
FIELDS += "output request question error stopped message resets_at conversation unread protocol"
SOUND = {"call": "1", "tool": "t", "text": "t", "question": "q", "state": 1, "protocol": 1}
EVENTS = st.builds(
    lambda type, damage: {**SOUND, "conversation": "c", "type": type, **damage},
    st.sampled_from(TYPES.split()) | VALUES,
    st.dictionaries(st.sampled_from(FIELDS.split()), VALUES, max_size=3),
)


@given(st.lists(EVENTS | st.just(1), max_size=25))
def test_any_events_give_an_outcome_and_never_break_the_adapter(script):
    async def main():
        async with open_supervisor() as supervisor:
            agent, limits = Canned([*script, RESULT]), {"provider_wait": 0}
            return await supervisor.run(Job("Work", agent=agent, attempts=1, limits=limits))

    outcome = trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert "adapter failed" not in str(outcome.cause)
    assert "supervision failed" not in str(outcome.cause)
