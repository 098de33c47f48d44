"""What becomes of a call for each finding, under the default limits."""

import contextlib

import pytest
import trio

from supervisor import CallTooSlowError, Job, Profile, Retry, Verdict, event, open_supervisor
from supervisor.testing import Scripted, background, call, hang, say
from tests.runtime.support import play


def story(played):
    decisions = played.of(event.Decision)
    return [(d.action, round(d.at)) for d in decisions if d.action != "extend"]


async def test_a_stuck_call_is_stopped_on_proof_and_lengthens_no_deadline(autojump_clock):
    played = await play(hang(looks="stuck"), hang(looks="stuck"), say("Done."))
    assert story(played) == [("stop", 13), ("stop", 26)]
    assert {stop.evidence.finding for stop in played.outcome.stops} == {"stuck"}
    assert [started.deadline.seconds for started in played.of(event.CallStarted)] == [135, 135]


async def test_a_call_that_waits_is_left_alone_and_says_for_what(autojump_clock):
    played = await play(call("make", 3000, looks="waiting"), say("Built."))
    assert (story(played), played.records[0].status) == ([], "ok")
    reason = "it waits for a lock, held by pid 2 (holder), which is working"
    assert played.records[0].evidence.reason == reason


@pytest.mark.parametrize(("looks", "when"), [("serving", 10), ("doubtful", 28)])
async def test_a_call_in_doubt_is_handed_back_and_ended_if_the_model_has_no_use_for_it(
    looks, when, autojump_clock
):
    played = await play(hang("npm start", looks=looks), say("It serves."))
    assert story(played) == [("hand_back", when), ("end_background", when + 60)]
    outcome = played.outcome
    assert (outcome.status, outcome.text, outcome.stops) == ("succeeded", "It serves.", ())
    assert "npm start" in played.agent.messages[1].text


async def test_its_healthy_twin_is_kept_since_the_model_says_wait(autojump_clock):
    played = await play(call("poll", 2000, looks="doubtful"), say("Waiting."))
    assert (story(played), played.records[0].status) == ([("hand_back", 28)], "ok")
    assert (len(played.agent.messages), played.outcome.text) == (2, "Waiting.")


async def test_what_the_model_waits_for_ends_at_its_ceiling_and_it_gets_a_turn(autojump_clock):
    played = await play(background("poll", 9000, looks="doubtful"), say("Waiting."))
    assert story(played) == [("stop", 3660)]
    assert "reached its ceiling" in played.agent.messages[-1].text


async def test_background_work_that_is_stuck_is_ended_early_and_the_model_told(autojump_clock):
    played = await play(background("pytest", looks="stuck"), say("Waiting."))
    assert story(played) == [("stop", 13)]
    assert "nothing can wake it" in played.agent.messages[-1].text


async def test_background_work_that_waits_keeps_the_job_open_unasked(autojump_clock):
    steps = background("make", 900, looks="waiting"), say("Waiting.")
    played = await play(*steps)
    assert (played.outcome.elapsed, len(played.agent.messages)) == (903, 1)


async def test_the_first_look_comes_by_the_learned_estimate(autojump_clock):
    quick = [call("make", 0.1) for _ in range(3)]
    played = await play(*quick, hang("make", looks="stuck"), say("Done."))
    assert played.outcome.stops[0].elapsed == 8


@pytest.mark.parametrize(("looks", "action"), [("stuck", "stop"), ("serving", "hand_back")])
async def test_a_configured_floor_holds_off_everything(looks, action, autojump_clock):
    played = await play(hang(looks=looks), say("Done."), tools={"shell": Profile(floor=100)})
    assert 100 <= played.when(action)[0] <= 105


@pytest.mark.parametrize(
    ("command", "declared", "when"),
    [("pytest", 600, 28), ("timeout 600 pytest", None, 28), ("sleep 100; pytest", 600, 100)],
)
async def test_a_timeout_is_no_reason_to_wait_but_a_sleep_is(
    command, declared, when, autojump_clock
):
    played = await play(call(command, 590, looks="doubtful", timeout=declared), say("Done."))
    assert played.when("hand_back") == [when]


async def test_work_that_we_end_is_not_ok_and_the_reply_is_not_an_answer(autojump_clock):
    played = await play(hang("pytest", looks="doubtful"), say("It hangs."))
    assert [record.status for record in played.records] == ["cut_off"]
    assert [text.text for text in played.of(event.Text)] == ["It hangs."]
    assert played.of(event.Diagnostic)[-1].message.endswith("the model said: DONE")


async def test_what_holds_a_pipe_for_other_work_is_stopped_only_after_that(autojump_clock):
    steps = background("sleep infinity >in", looks="stuck"), background("make", 90, looks="waiting")
    played = await play(*steps, call("edit", 50), say("Waiting."))
    assert 90 <= played.when("stop")[0] <= 100


async def test_what_cannot_be_handed_back_goes_to_the_tiebreaker_at_its_deadline(autojump_clock):
    asked = []

    async def tiebreaker(overdue):
        asked.append(overdue)
        return Verdict("kill", "it serves")

    steps = hang(tool="db", kind="mcp", looks="serving"), say("Done.")
    played = await play(*steps, tiebreaker=tiebreaker, job={"id": "mine"})
    assert story(played) == story(await play(*steps)) == [("stop", 300)]
    assert [(overdue.job, overdue.evidence.finding) for overdue in asked] == [("mine", "serving")]


@pytest.mark.parametrize(("seconds", "status"), [(500, "ok"), (5000, "stopped")])
async def test_the_worst_tiebreaker_stops_nothing_sooner_than_none(seconds, status, autojump_clock):
    async def tiebreaker(overdue):
        return Verdict("kill", "always")

    async def agent(ctx):  # A web call has no process to look at, so it gets a second deadline.
        with contextlib.suppress(CallTooSlowError), ctx.tool_call("upload", kind="web"):
            await trio.sleep(seconds)
        return "Done."

    tools = {"web": Profile(floor=10, cold_start=300, ceiling=3000)}
    played = await play(agent=agent, tools=tools, tiebreaker=tiebreaker)
    assert story(played) == story(await play(agent=agent, tools=tools))
    assert played.records[0].status == status


@pytest.mark.parametrize("looks", ["stuck", "serving"])
async def test_warn_mode_neither_stops_nor_hands_back(looks, autojump_clock):
    played = await play(call("slow", 500, looks=looks), say("Done."), mode="warn")
    assert (set(played.actions), played.records[0].status) == ({"warn"}, "ok")


async def test_stops_on_proof_count_toward_the_cap(autojump_clock):
    played = await play(*[hang(looks="stuck")] * 2, say("Done."), retry=Retry(stops=1))
    assert played.actions == ["stop", "stop", "end_process", "retry"]


@pytest.mark.parametrize(
    ("command", "result", "fails", "status"),
    [
        ("pytest", "1 failed in 0.{n}s", True, "failed"),
        ("deploy", "12:00:{n:02} attempt {n}: refused", True, "failed"),
        ("sleep 1; pytest", "1 failed", True, "failed"),
        ("gh pr checks", "pending", False, "failed"),
        ("pytest", "{n} failed", True, "succeeded"),
        ("sleep 1 && gh pr checks", "pending", False, "succeeded"),
    ],
)
async def test_a_loop_is_told_from_progress_and_from_a_poll(
    command, result, fails, status, autojump_clock
):
    calls = [call(command, result=result.format(n=n), fails=fails) for n in range(40)]
    assert (await play(*calls, say("Done."))).outcome.status == status


async def test_a_poll_may_sleep_in_a_call_of_its_own(autojump_clock):
    calls = [call("gh pr checks", result="pending"), call("sleep 2", 2)] * 40
    assert (await play(*calls, say("Done."))).actions == []


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ([call("sleep 10; gh pr checks", 11, fails=True)], "succeeded"),
        ([call("sleep $PAUSE; test -f done", 10, fails=True)], "succeeded"),
        ([call("curl -f localhost", fails=True), call("sleep 5", 5)], "succeeded"),
        ([call("curl -f localhost", fails=True), call("sleep 1", 1)], "failed"),
        ([call("sleep 1; pytest", 11, fails=True)], "failed"),
        ([call("sleep 10 --typo", 0.1, fails=True)], "failed"),
        ([call("pytest test_sleep.py", 11, fails=True)], "failed"),
    ],
)
async def test_a_patient_poll_may_say_not_yet_by_failing(steps, status, autojump_clock):
    assert (await play(*steps * 40, say("Done."))).outcome.status == status


async def test_a_persons_stops_count_toward_no_cap_and_lengthen_no_deadline(autojump_clock):
    agent = Scripted(*[hang("make")] * 8, say("Done."))
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("Build", agent=agent, attempts=1))
        deadlines = set()
        for _ in range(8):
            await trio.sleep(10)
            [open_call] = run._handle._watches()
            deadlines.add(open_call.deadline.seconds)
            run._handle.stop_call(open_call.seq)
        outcome = await run.wait()
    assert (outcome.status, outcome.attempts, deadlines) == ("succeeded", 1, {135})
