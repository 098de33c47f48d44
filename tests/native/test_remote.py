"""The remote agent's turns, against a real server."""

import pytest
import trio.testing

from supervisor.event import Diagnostic
from tests.native.remote_rig import open_rig, until
from tests.native.server import Faithful

CONFIRMED = "the server confirmed that it stopped"
STARTUP, QUIET = 120, 3600  # the default limits


@pytest.fixture
def clock():
    """It runs as a real one does, and the tests skip their long waits."""
    return trio.testing.MockClock(rate=1)


async def test_a_drop_in_mid_turn_goes_on_from_the_last_event():
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        await peer.say("text", 2, text="one ")
        await until(lambda: run.text_so_far)
        await peer.drop()

        peer = await rig.server.accept()
        hello = await peer.greet(unread=2)
        assert (hello["conversation"], hello["after"]) == ("c1", 2)
        await peer.say("text", 2, text="one ")  # a server may repeat itself
        await peer.say("text", 3, text="two")
        await peer.say("result", 4, turn=turn)
        assert await peer.rest() == []
        assert peer.socket.closed.name == "NORMAL_CLOSURE"
        outcome = await run.wait()
        assert (outcome.status, outcome.text, outcome.attempts) == ("succeeded", "one two", 1)


@pytest.mark.parametrize("drops", [*([n] for n in range(10)), [1, 2, 2, 3, 3]], ids=str)
async def test_wherever_the_link_drops_nothing_is_lost_doubled_or_run_twice(drops):
    def reply(message):
        if message["type"] == "prompt":
            return [
                {"type": "ack", "turn": message["turn"]},
                {"type": "usage", "input": 7},
                {"type": "permit", "call": "1", "tool": "sh"},
            ]
        return [
            {"type": "call_end", "call": "1"},
            {"type": "text", "text": "a"},
            {"type": "text", "text": "b"},
            {"type": "result", "turn": message["turn"]},
        ]

    async with open_rig(Faithful(reply)) as rig:
        rig.server.drops += drops
        outcome = await rig.start(rig.server.agent(permissions="allow")).wait()
        assert (outcome.status, outcome.text, outcome.attempts) == ("succeeded", "ab", 1)
        assert (outcome.calls, outcome.tokens.input, rig.server.prompts) == (1, 7, ["Work"])
        assert rig.server.drops == []


async def test_a_stop_that_falls_due_while_the_link_is_down_is_delivered(clock):
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        await peer.say("call_start", 2, call="x", tool="sh", command="hang")
        await rig.skip(135)
        await rig.skip(135)  # with no process to inspect, it gets twice its deadline
        await peer.expect("stop")
        await peer.drop()
        peer = await rig.server.accept()
        await peer.greet()
        assert (await peer.expect("stop"))["call"] == "x"
        await peer.say("call_end", 3, call="x", status="error")
        await peer.say("result", 4, turn=turn, text="done")
        assert [stop.action for stop in (await run.wait()).stops] == ["stop"]


async def test_skipped_events_fail_the_attempt_and_the_server_is_asked_to_stop():
    async with open_rig() as rig:
        run = rig.start(attempts=1)
        peer = await rig.server.accept()
        turn = await peer.begin()
        await peer.say("text", 5, text="the end")
        await peer.expect("interrupt")
        await peer.say("result", 6, turn=turn, stopped=True)
        message = (await run.wait()).cause.message
        assert message == f"the server skipped the events between 1 and 5; {CONFIRMED}"


async def test_silence_while_creating(clock):
    async with open_rig() as rig:
        run = rig.start(attempts=1)
        await (await rig.server.accept()).expect("hello")
        await rig.skip(STARTUP)
        cause = (await run.wait()).cause
        assert cause.kind == "startup"
        assert cause.message.endswith("in 120 s, while creating the conversation")


async def test_silence_while_draining(clock):
    async with open_rig() as rig:
        run = rig.start(attempts=1, resume="c1")
        peer = await rig.server.accept()
        await peer.greet(unread=2)
        await peer.say("text", 8, text="old")
        await rig.skip(STARTUP)
        assert await peer.rest() == []
        assert (await run.wait()).cause.message.endswith("while draining unread events")


@pytest.mark.parametrize("confirms", [True, False])
async def test_silence_before_the_acknowledgement(confirms, clock):
    async with open_rig() as rig:
        run = rig.start(attempts=1)
        peer = await rig.server.accept()
        await peer.greet()
        turn = (await peer.expect("prompt"))["turn"]
        await rig.skip(STARTUP)
        assert (await peer.expect("interrupt"))["turn"] == turn
        if confirms:
            await peer.say("result", 1, turn=turn, stopped=True)
        else:
            await rig.skip(2)
        note = CONFIRMED if confirms else "the server did not confirm"
        assert f"while sending the prompt; {note}" in (await run.wait()).cause.message


async def test_quiet_work_outlasts_the_startup_limit(clock):
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        await rig.skip(QUIET - 100)
        await peer.say("result", 2, turn=turn, text="done")
        outcome = await run.wait()
        assert (outcome.text, outcome.attempts, outcome.stops) == ("done", 1, ())


async def test_silence_after_the_acknowledgement_and_a_stale_boundary(clock):
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        first = await peer.begin()
        await rig.skip(QUIET)
        await peer.expect("interrupt")
        await peer.say("result", 2, turn=first, stopped=True)
        prompt = await peer.expect("prompt")
        assert "<task>\nWork\n</task>" in prompt["text"]
        await peer.say("ack", 3, turn=prompt["turn"])
        await peer.say("text", 4, turn=first, text="stale")
        await peer.say("result", 5, turn=first, text="stale")
        await peer.say("result", 6, turn=prompt["turn"], text="fresh")
        outcome = await run.wait()
        assert (outcome.text, outcome.attempts, run.text_so_far) == ("fresh", 1, "")


async def test_an_unread_turn_is_drained_and_none_of_it_is_taken_for_ours():
    async with open_rig() as rig:
        run = rig.start(resume="c1")
        with run.events() as events:
            peer = await rig.server.accept()
            await peer.greet(unread=4)
            await peer.say("ack", 11, turn="old")
            await peer.say("call_start", 12, call="x", tool="sh")
            await peer.say("text", 13, text="stale")
            await peer.say("result", 14, turn="old", text="stale")
            turn = (await peer.expect("prompt"))["turn"]
            await peer.say("result", 15, turn="old", error={"kind": "login"})
            await peer.say("ack", 16, turn=turn)
            await peer.say("result", 17, turn=turn, text="fresh")
            notes = [event.message async for event in events if isinstance(event, Diagnostic)]
        assert notes == ["ignored an event from outside this turn: result"]
        assert (run.outcome.text, run.outcome.calls, run.text_so_far) == ("fresh", 0, "")


async def test_a_retry_takes_over_a_turn_whose_acknowledgement_was_lost(clock):
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        await peer.greet()
        turn = (await peer.expect("prompt"))["turn"]
        await rig.skip(STARTUP)
        await peer.expect("interrupt")
        finished = [
            {"type": "ack", "turn": turn},
            {"type": "call_start", "call": "x", "tool": "sh"},
            {"type": "call_end", "call": "x"},
            {"type": "result", "turn": turn, "text": "done"},
        ]
        for seq, event in enumerate(finished, 1):  # too late for this attempt
            await peer.say(seq=seq, **event)
        peer = await rig.server.accept()
        assert (await peer.greet(unread=4))["conversation"] == "c1"
        for seq, event in enumerate(finished, 1):
            await peer.say(seq=seq, **event)
        assert await peer.rest() == []
        outcome = await run.wait()
        assert (outcome.status, outcome.text, outcome.calls) == ("succeeded", "done", 1)


async def test_a_conversation_that_ends_in_mid_turn_is_replaced_and_the_work_handed_over():
    async with open_rig() as rig:
        run = rig.start(resume="c1")
        peer = await rig.server.accept()
        await peer.begin()
        await peer.say("error", kind="conversation_gone", message="it has ended")
        await peer.socket.aclose()
        peer = await rig.server.accept()
        assert (await peer.greet(conversation="c2"))["conversation"] is None
        prompt = await peer.expect("prompt")
        assert "could not be resumed" in prompt["text"]
        await peer.say("ack", 1, turn=prompt["turn"])
        await peer.say("result", 2, turn=prompt["turn"], text="done")
        outcome = await run.wait()
        assert (outcome.text, outcome.conversation_id) == ("done", "c2")


async def test_nothing_else_replaces_a_conversation(clock):
    async with open_rig() as rig:
        run = rig.start(resume="c1", attempts=6)
        asked = [(await (await rig.server.accept()).expect("hello"))["conversation"]]
        await rig.skip(STARTUP)
        for error in (None, {"message": "oops"}, {"message": "oops"}, {"kind": "rejected"}):
            peer = await rig.server.accept()
            asked.append((await peer.greet())["conversation"])
            turn = (await peer.expect("prompt"))["turn"]
            await peer.say("result", 1, turn=turn, error=error)  # the first is just empty
        assert (await run.wait()).cause.kind == "rejected"
        assert (asked, run.outcome.conversation_id) == (["c1"] * 5, "c1")


async def test_a_replacement_is_itself_kept_after_a_timeout(clock):
    async with open_rig() as rig:
        run = rig.start(resume="gone")
        await (await rig.server.accept()).say("error", kind="conversation_gone")
        peer = await rig.server.accept()
        await peer.greet()
        turn = (await peer.expect("prompt"))["turn"]
        await rig.skip(STARTUP)
        await peer.expect("interrupt")
        await peer.say("result", 1, turn=turn, stopped=True)
        hello = await (await rig.server.accept()).expect("hello")
        run.cancel()
        assert hello["conversation"] == "c1"


async def test_a_server_cannot_swap_the_conversation_unasked():
    async with open_rig() as rig:
        run = rig.start(resume="c1")
        await (await rig.server.accept()).greet(conversation="c2")
        outcome = await run.wait()
        assert (outcome.cause.kind, outcome.conversation_id) == ("rejected", "c1")


async def test_cancelling_asks_the_server_to_stop_even_over_a_new_link():
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        await peer.drop()
        peer = await rig.server.accept()
        run.cancel()
        await peer.greet()
        await peer.expect("interrupt")
        await peer.say("result", 2, turn=turn, stopped=True)
        assert (await run.wait()).cause.message == f"it was cancelled; {CONFIRMED}"
