"""What Claude Code 2.1.358 really wrote, trimmed to lines of [seconds, event], and fuzzing."""

import json
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from supervisor import Limits, Tokens, event
from tests.claude.script import (
    DONE,
    asks,
    background_agent,
    background_shell,
    begin,
    delta,
    ends,
    flat,
    hook,
    played,
    result,
    starts,
    system,
    task,
    task_is,
    tell,
    wait,
)

RECORDINGS = {
    path.stem: [json.loads(line) for line in path.read_text().splitlines()]
    for path in sorted(Path(__file__).with_name("fixtures").glob("*.jsonl"))
}


async def replay(name):
    steps, now = [wait("user")], 0
    for at, line in RECORDINGS[name]:
        steps += [at - now, line]
        now = at
    agent = played(steps, permissions="allow")
    return await tell(agent, job={"attempts": 1}, limits=Limits(provider_wait=0))


@pytest.mark.parametrize(
    ("name", "ending", "calls", "cost"),
    [
        ("multi_tools_hooks", DONE, ["ok", "ok", "error", "ok", "ok", "ok"], 0.0024),
        ("subagent_hooks", DONE, ["ok"] * 4, 0.0048),
        ("session_state", DONE, ["ok"], 0.0024),
        ("resume_background_2", ("succeeded", "continuing"), [], 0.0008),
        ("bash_hang_timeout_nobg", DONE, ["error"], 0.0016),
        ("permissions_no_host", ("blocked", "denied"), ["denied"], 0.0016),
        ("retry_429", DONE, [], 0.0008),
        ("stream_drop", ("succeeded", "half a thou"), [], 0.0008),
        ("retry_529_forever", ("failed", "provider"), [], 0),
        ("session_errors_no_auth", ("failed", "login"), [], 0),
        ("session_errors_unknown_resume", ("failed", "conversation_gone"), [], 0),
    ],
)
async def test_a_recording_gives_its_outcome(name, ending, calls, cost, autojump_clock):
    story = await replay(name)
    assert (story.ending, [status for _, status in story.calls], story.outcome.cost) == (
        ending,
        calls,
        cost,
    )
    assert [d for d in story.diagnostics if "try its provider again" not in d] == []


async def test_parallel_subagents_own_their_calls_and_their_tokens_count(autojump_clock):
    story = await replay("subagent_hooks")
    calls = [e.call for e in story.of(event.CallStarted)]
    assert [call.kind for call in calls] == ["subagent", "subagent", "shell", "shell"]
    assert [call.parent for call in calls] == [None, None, calls[0].id, calls[1].id]
    assert story.outcome.tokens == Tokens(600, 120)


junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "c", "t", "a", "\ud800", 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("type"), inner),
    max_leaves=3,
)
WORK = flat([
    begin(), delta(text="hi"), asks("c"), task("t", "c"), hook("PostToolUseFailure", "c"),
    ends("c"),
    background_agent("a"), starts("d", "mcp__m__x", agent="a"), background_shell("s"),
    system("task_progress", task_id="a", workflow_progress=[{"agentId": "m"}]),
    asks("q", "AskUserQuestion", questions=[{"question": "?", "options": [{"label": "a"}]}]),
    {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 1}},
    task_is("a", "completed"), result(),
])  # fmt: skip
SEEDS = [[line for _, line in lines] for lines in RECORDINGS.values()]
SEEDS += [[step for step in WORK if isinstance(step, dict)]] * 4


def places(value):
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in keys:
        yield value, key
        yield from places(value[key])


@st.composite
def damaged(draw):
    """A real sequence of events, in which some values or whole events are wrong or missing."""
    events, random = (
        json.loads(json.dumps(draw(st.sampled_from(SEEDS)))),
        draw(st.randoms(use_true_random=True)),
    )
    for value in draw(st.lists(junk, min_size=1, max_size=12)):
        holder, key = random.choice(list(places(events)) or [([0], 0)])
        if random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = value
    return [line if isinstance(line, dict) else {"": line} for line in events]


@given(damaged())
def test_any_events_give_an_outcome_and_never_break_the_adapter(events):
    agent = played([wait("user"), events], permissions="allow")

    async def main():
        return await tell(agent, job={"attempts": 1}, limits=Limits(provider_wait=0))

    cause = trio.run(main, clock=MockClock(autojump_threshold=0)).outcome.cause
    message = cause.message if cause else ""
    assert "adapter failed" not in message and "supervision failed" not in message
    assert "total limit" not in message
