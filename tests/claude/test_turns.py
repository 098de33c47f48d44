"""Turns, results and cost, on Claude Code's wire under MockClock."""

import pytest

from supervisor import Limits, Tokens, event, open_supervisor
from tests.claude.script import (
    DONE,
    INTERRUPTED,
    UNKNOWN_SESSION,
    api_error,
    assistant,
    begin,
    delta,
    ends,
    exit,
    init,
    played,
    result,
    says,
    starts,
    stream,
    system,
    tell,
    wait,
)

RECOVERS = [wait("interrupt"), INTERRUPTED, begin(), result()]


def lifecycle(state):
    """Of the latest message that we sent."""
    return lambda heard: {
        "type": "command_lifecycle",
        "state": state,
        "command_uuid": next(m["uuid"] for m in reversed(heard) if m["type"] == "user"),
    }


def priced(cost, total, input=100):
    usage = {"model": {"inputTokens": input, "outputTokens": 20, "costUSD": cost}}
    return {"total_cost_usd": total, "model_usage_since_last_result": usage}


async def test_streamed_text_is_not_repeated_when_its_block_comes_whole(autojump_clock):
    thought, said = {"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "done"}
    steps = [
        stream("message_start", message={"id": "m1"}),
        delta(thinking="hm"),
        assistant(thought),
    ]
    steps += [delta(text="do"), delta(text="ne"), assistant(said), says("retried", id="m2")]
    story = await tell(played([begin(), steps, result()]))
    assert [e.text for e in story.of(event.Thinking)] == ["hm"]
    assert [e.text for e in story.of(event.Text)] == ["do", "ne", "retried"]


async def test_a_child_that_never_takes_the_prompt_is_started_again(autojump_clock):
    agent = played([], [20, begin(), result()])
    story = await tell(agent)
    assert (story.ending, story.outcome.attempts) == (DONE, 2)
    assert agent.told == ["Do it.", "Do it."]


async def test_a_stalled_stream_is_interrupted_and_told_the_task_as_a_note(autojump_clock):
    agent = played([begin(), delta(text="so"), RECOVERS])
    story = await tell(agent)
    assert (story.ending, story.stops, story.outcome.attempts) == (DONE, ["interrupt"], 1)
    prompt, note = agent.sent("user")
    assert "Do it." in note["message"]["content"]
    assert (prompt.get("client_composed"), note.get("client_composed")) == (None, True)


async def test_a_turn_with_no_result_is_asked_to_go_on_and_not_replayed(autojump_clock):
    agent = played([begin(), starts("c"), ends("c", "sent the mail"), says("done"), RECOVERS])
    assert (await tell(agent)).ending == DONE
    assert "sent the mail" in agent.told[1]


@pytest.mark.parametrize(
    "chatter",
    [
        stream("ping"),
        {"type": "keep_alive"},
        system("status", status="requesting"),
        system("status", status="compacting"),
        system("novelty"),
        delta(text=""),
        "a banner",
    ],
)
async def test_chatter_is_not_speech(chatter, autojump_clock):
    story = await tell(played([begin(), [100, chatter] * 8, RECOVERS]))
    assert [(stop.action, stop.at) for stop in story.outcome.stops] == [("interrupt", 900)]


@pytest.mark.parametrize("speech", [delta(thinking="hm"), delta(partial_json="{")])
async def test_long_thinking_is_spared(speech, autojump_clock):
    story = await tell(played([begin(), [600, speech] * 5, result()]))
    assert (story.ending, story.stops) == (DONE, [])


async def test_a_slow_compact_command_is_not_taken_for_a_failed_start(autojump_clock):
    compacts = [system("status", status="compacting"), 205, init(), system("compact_boundary")]
    story = await tell(played([wait("user"), compacts, result("", num_turns=0)]), "/compact")
    assert (story.ending, story.outcome.attempts) == (("succeeded", ""), 1)


async def test_an_announced_retry_wait_is_added(autojump_clock):
    retry = system("api_retry", retry_delay_ms=300_000, error="rate_limit", error_status=429)
    story = await tell(played([begin(), retry, 1100, result()]))
    assert (story.ending, story.stops) == (DONE, [])


async def test_an_ignored_interrupt_ends_the_process(autojump_clock):
    story = await tell(played([begin()], [begin(), result()]))
    assert (story.ending, story.stops) == (DONE, ["interrupt", "end_process"])


async def test_an_interrupt_that_is_reported_as_success_is_no_answer(autojump_clock):
    story = await tell(played([begin(), wait("interrupt"), result("half"), begin(), result()]))
    assert story.ending == DONE


async def test_a_resumes_empty_result_is_not_the_answer(autojump_clock):
    phantom = [init(), result("", num_turns=0, origin={"kind": "task-notification"})]
    story = await tell(played([phantom, 10, begin(), result()]), job={"resume": "s1"})
    assert (story.ending, story.outcome.attempts) == (DONE, 1)


async def test_a_result_that_crosses_our_message_is_not_its_answer(autojump_clock):
    first = [wait("user"), lifecycle("queued"), lifecycle("started"), init(), result("one")]
    crossing = [wait("user"), init(), result("of a monitor", origin={"kind": "task-notification"})]
    second = [10, lifecycle("queued"), lifecycle("started"), init(), result("two")]
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=played([first, crossing, second]))
        assert [(await chat.send("Go.").wait()).text for _ in range(2)] == ["one", "two"]


@pytest.mark.parametrize(
    ("ending", "kind", "retryable"),
    [
        (api_error(400), "rejected", False),
        (api_error(401), "login", False),
        (api_error(429), "provider", True),
        (api_error(529), "provider", True),
        (api_error(500), "provider", True),
        (result("Not logged in", is_error=True, api_error="no_credential"), "login", False),
        ([says("?", error="billing_error"), result("?", is_error=True)], "login", False),
        (result(None, subtype="error_max_turns"), "cap", False),
        (result("rate limit, 429, not logged in", is_error=True), "error", True),
    ],
)
async def test_a_failure_is_classified_from_its_fields(ending, kind, retryable, autojump_clock):
    story = await tell(
        played([begin(), ending]), job={"attempts": 1}, limits=Limits(provider_wait=0)
    )
    assert (story.ending, story.outcome.cause.retryable) == (("failed", kind), retryable)


async def test_prose_about_errors_is_only_prose(autojump_clock):
    text = "API Error: 429 rate limit. Not logged in."
    story = await tell(played([begin(), starts("c"), ends("c", text), says(text), result(text)]))
    assert story.ending == ("succeeded", text)


@pytest.mark.parametrize(("status", "kind"), [("rejected", "provider"), ("allowed", "error")])
async def test_a_usage_limit_gives_its_reset_time(status, kind, autojump_clock):
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": status, "resetsAt": 2e9}}
    agent = played([begin(), limit, result("limit reached", is_error=True)])
    cause = (await tell(agent, job={"attempts": 1}, limits=Limits(provider_wait=0))).outcome.cause
    assert (cause.kind, cause.resets_at) == (kind, 2e9 if kind == "provider" else None)


async def test_a_session_that_was_never_saved_is_started_afresh(autojump_clock):
    first = [begin(), starts("c"), ends("c", "step one"), exit(1)]
    agent = played(first, [UNKNOWN_SESSION, exit(1)], [begin("s2"), result()])
    story = await tell(agent)
    assert (story.ending, story.outcome.attempts, story.outcome.conversation_id) == (DONE, 2, "s2")
    assert "step one" in agent.told[-1]


async def test_a_poisoned_transcript_is_abandoned_and_its_text_discarded(autojump_clock):
    poisoned = [begin(), says("garbled"), api_error(400)]
    story = await tell(played([begin(), exit(1)], poisoned, [begin("s2"), result()]))
    assert (story.ending, story.outcome.conversation_id) == (DONE, "s2")
    assert [e.text for e in story.of(event.Discarded)] == ["garbled"]


async def test_cost_is_counted_once_across_results_and_attempts(autojump_clock):
    """A resumed process's total begins with the cost of its history."""
    first = [begin(), wait("interrupt"), INTERRUPTED | priced(1, 1), begin()]
    first += [api_error(500, **priced(2, 3))]
    outcome = (await tell(played(first, [begin(), result(**priced(4, 7))]))).outcome
    assert (outcome.cost, outcome.tokens) == (7, Tokens(300, 60))


async def test_a_killed_attempt_has_tokens_and_no_price(autojump_clock):
    usage = {"input_tokens": 40, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 7}
    first = [begin(), stream("message_start", message={"id": "m1", "usage": usage})]
    first += [says("a", usage=usage), stream("message_delta", usage={"output_tokens": 5}), exit(1)]
    outcome = (await tell(played(first, [begin(), result(**priced(4, 4))]))).outcome
    assert (outcome.cost, outcome.tokens) == (None, Tokens(150, 25, 7))


async def test_a_result_counts_even_if_its_cost_cannot_be_read(autojump_clock):
    story = await tell(played([begin(), result(total_cost_usd="free")]))
    assert (story.ending, story.stops, story.outcome.cost) == (DONE, [], None)
    assert len(story.diagnostics) == 1


async def test_one_session_serves_many_turns_and_clear_changes_its_id(autojump_clock):
    """The running total starts again at `/clear`."""
    turns = [begin(), result("one", total_cost_usd=1)]
    turns += [begin(), result("", num_turns=0, total_cost_usd=3)]
    turns += [wait("user"), {"type": "conversation_reset", "new_conversation_id": "decoy"}]
    turns += [init("s2"), result("", num_turns=0, total_cost_usd=0)]
    turns += [begin("s2"), result("two", total_cost_usd=4)]
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=played(turns))
        outcomes = [await chat.send(text).wait() for text in ("Go.", "/compact", "/clear", "Go.")]
    assert {outcome.status for outcome in outcomes} == {"succeeded"}
    assert [(o.text, o.cost, o.conversation_id) for o in outcomes] == [
        ("one", 1, "s1"), ("", 2, "s1"), ("", 0, "s2"), ("two", 4, "s2"),
    ]  # fmt: skip
