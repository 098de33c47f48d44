"""Tool calls and permissions, on Claude Code's wire under MockClock."""

import pytest
import trio

from supervisor import event
from tests.claude.script import (
    DONE,
    INTERRUPTED,
    asks,
    assistant,
    begin,
    ends,
    hook,
    init,
    played,
    request,
    result,
    starts,
    stopped,
    system,
    task,
    task_is,
    tell,
    wait,
)

UNKNOWN = 270  # a shell with no process to inspect gets two cold starts


def announced(*ids):
    use = {"type": "tool_use", "name": "Bash"}
    return [assistant(use | {"id": id, "input": {"command": id}}) for id in ids]


def contexts(agent):
    outputs = [answer.get("hookSpecificOutput") for answer in agent.answers]
    return [output["additionalContext"] for output in outputs if output]


@pytest.mark.parametrize(
    ("tool", "input", "kind", "seconds"),
    [
        ("Bash", {"command": "make"}, "shell", 135),
        ("Bash", {"command": "make", "timeout": 600_000}, "shell", 615),
        ("Bash", {"command": "make", "timeout": 600_000, "run_in_background": True}, "shell", 135),
        ("TaskOutput", {"timeout": 900_000}, "other", 915),
        ("mcp__db__query", {"timeout": 900_000}, "mcp", 300),
        ("Edit", {"file_path": "a"}, "file", 60),
        ("TodoWrite", {"todos": []}, "file", 60),
        ("WebFetch", {"url": "u"}, "web", 300),
        ("Novelty", {"a": 1}, "other", 300),
    ],
)
async def test_a_call_has_its_kind_and_its_declared_timeout(
    tool, input, kind, seconds, autojump_clock
):
    story = await tell(played([begin(), starts("c", tool, **input), ends("c"), result()]))
    [started] = story.of(event.CallStarted)
    assert (started.call.kind, started.deadline.seconds) == (kind, seconds)


async def test_a_queued_call_is_not_yet_running(autojump_clock):
    each = [[starts(id), 100, ends(id)] for id in "abcd"]
    story = await tell(played([begin(), announced(*"abcd"), each, result()]))
    assert [e.record.duration for e in story.of(event.CallEnded)] == [100] * 4


async def test_only_the_hung_call_is_stopped_and_its_heartbeat_does_not_save_it(autojump_clock):
    beat = {"type": "tool_progress", "tool_use_id": "a-heartbeat-0", "parent_tool_use_id": "a"}
    both = [starts("a"), starts("b"), task("t", "a"), [30, beat] * 4, ends("b"), [30, beat] * 4]
    agent = played([begin(), both, stopped("a", "t"), result()])
    story = await tell(agent)
    assert (story.ending, story.calls) == (DONE, [("b", "ok"), ("a", "stopped")])
    assert [(stop.call, stop.elapsed) for stop in story.outcome.stops] == [("a", UNKNOWN)]
    assert agent.sent("stop_task")[0]["request"]["task_id"] == "t"
    [context] = contexts(agent)
    assert "supervisor" in context and "run a" in context
    assert agent.told == ["Do it."]


@pytest.mark.parametrize(("failed", "notes"), [(True, 1), (False, 0)])
async def test_with_no_hook_the_reason_goes_in_a_message_unless_the_call_finished(
    failed, notes, autojump_clock
):
    hung = [starts("a"), task("t", "a"), wait("stop_task"), ends("a", error=failed)]
    agent = played([begin(), hung, result()])
    await tell(agent)
    assert sum("supervisor" in text for text in agent.told) == notes


@pytest.mark.parametrize(
    "start", [starts("a"), starts("a", "WebFetch"), [starts("a"), task("t", "a")]]
)
async def test_a_call_that_cannot_be_stopped_alone_costs_the_turn(start, autojump_clock):
    """An unknown task id gets a success too, so only the call's end counts."""
    cut = ends("a", "rejected", True, meta={"call_ended": "stopped_during_run"})
    story = await tell(
        played([begin(), start, wait("interrupt"), cut, INTERRUPTED, begin(), result()])
    )
    assert (story.ending, story.stops) == (DONE, ["stop", "interrupt"])


async def test_a_hung_mcp_call_restarts_its_server_and_bystanders_are_told(autojump_clock):
    servers = [{"name": "my"}, {"name": "my db.v2"}]
    calls = [starts("a", "mcp__my_db_v2__get"), 500, starts("b", "mcp__my_db_v2__put")]
    calls += [starts("c", "mcp__my__get"), wait("mcp_reconnect")]
    calls += [[hook("PostToolUseFailure", id), ends(id, "closed", True)] for id in "abc"]
    agent = played([begin(mcp_servers=servers), calls, result()])
    story = await tell(agent)
    assert story.calls == [("a", "stopped"), ("b", "error"), ("c", "error")]
    assert agent.sent("mcp_reconnect")[0]["request"]["serverName"] == "my db.v2"
    hung, bystander = contexts(agent)
    assert "stopped a call" in hung and "restarted its MCP server" in bystander


async def test_events_that_do_not_pair_up_are_tolerated(autojump_clock):
    odd = [ends("never-started"), starts("twice"), starts("twice"), ends("twice"), ends("twice")]
    odd += [announced("refused", "dropped"), ends("refused", "bad input", True), starts("no-end")]
    story = await tell(played([begin(), odd, result()]))
    assert story.calls == [("twice", "ok"), ("refused", "error"), ("no-end", "cut_off")]
    assert (story.ending, story.stops) == (DONE, [])


MOVED = [
    starts("a"), 3, task("t", "a"), 117,
    system("task_updated", task_id="t", patch={"is_backgrounded": True}),
    ends("a", detail={"backgroundTaskId": "t", "timedOutAfterMs": 120_000}), result("waiting"),
]  # fmt: skip


async def test_a_call_that_its_own_timeout_moved_is_waited_for(autojump_clock):
    story = await tell(
        played([begin(), MOVED, 100, task_is("t", "completed"), 1, init(), result()])
    )
    assert (story.ending, story.outcome.tool_timeouts) == (DONE, 1)
    assert [(e.record.status, e.record.duration) for e in story.of(event.CallEnded)] == [
        ("ok", 220)
    ]


async def test_a_moved_call_that_the_model_waits_for_is_stopped_at_its_ceiling(autojump_clock):
    replies = [begin(), result("WAIT"), wait("stop_task"), task_is("t", "killed"), 9, init()]
    agent = played([begin(), MOVED, replies, result()])
    story = await tell(agent)
    assert (story.ending, story.calls) == (DONE, [("a", "stopped")])
    assert (story.outcome.stops[0].elapsed, "supervisor" in agent.told[-1]) == (3600, True)


async def test_a_doubtful_call_is_handed_back_with_the_reason_and_is_no_timeout(autojump_clock):
    moved = {"backgroundTaskId": "t", "backgroundedByUser": True}
    steps = [starts("a"), 3, task("t", "a"), wait("background_tasks")]
    steps += [hook("PostToolUse", "a", tool_response=moved), ends("a", detail=moved), result()]
    agent = played([begin(), steps, begin(), result("I don't need it.")])
    story = await tell(agent)
    decisions = [(d.action, d.elapsed) for d in story.of(event.Decision)]
    assert decisions == [("hand_back", 28), ("end_background", None)]
    assert (story.ending, story.outcome.tool_timeouts, story.stops) == (DONE, 0, [])
    assert "still running" in contexts(agent)[0] and "WAIT" in agent.told[1]


async def test_every_request_is_answered_even_if_it_cannot_be_read(autojump_clock):
    bad = [request("hook_callback"), request("can_use_tool"), request("novelty")]
    agent = played([begin(), bad, result()], permissions="allow")
    story = await tell(agent)
    assert (story.ending, story.stops) == (DONE, [])
    hook_answer, permission, unsupported = agent.answers
    assert (hook_answer, permission["behavior"], unsupported) == ({}, "deny", None)


@pytest.mark.parametrize(
    ("permissions", "behavior", "status"),
    [("allow", "allow", "succeeded"), ("deny", "deny", "blocked"), ("ask", "deny", "blocked")],
)
async def test_permission_is_answered_by_policy(permissions, behavior, status, autojump_clock):
    steps = [begin(), asks("c"), ends("c", error=behavior == "deny"), result()]
    agent = played(steps, permissions=permissions)
    assert (await tell(agent)).outcome.status == status
    assert agent.answers[-1]["behavior"] == behavior


@pytest.mark.parametrize(
    "denial",
    [
        [system("permission_denied", tool_use_id="c"), ends("c", "no", True)],
        [ends("c", "no", True, meta={"permission_decision": {"decision": "reject"}})],
    ],
)
@pytest.mark.parametrize(
    ("then", "status"), [([], "blocked"), ([starts("d"), ends("d")], "succeeded")]
)
async def test_its_own_denial_blocks_the_job_unless_a_later_call_succeeds(
    denial, then, status, autojump_clock
):
    story = await tell(played([begin(), starts("c"), denial, then, result()]))
    assert story.outcome.status == status


async def test_a_calls_clock_stops_while_a_person_decides(autojump_clock):
    async def slow_yes(request):
        await trio.sleep(800)
        return request.call.command == "run c"

    agent = played([begin(), asks("c"), 5, ends("c"), result()], permissions="ask")
    story = await tell(agent, ask=slow_yes)
    assert (story.ending, story.of(event.CallEnded)[0].record.duration) == (DONE, 5)


async def test_a_withdrawn_request_gets_no_answer(autojump_clock):
    async def ponder(request):
        await trio.sleep_forever()

    ask, _ = request("can_use_tool", tool_use_id="c", tool_name="Bash", input={})
    withdrawn = [ask, 5, {"type": "control_cancel_request", "request_id": "r"}, 1]
    agent = played([begin(), withdrawn, result()], permissions="ask")
    story = await tell(agent, ask=ponder)
    assert (story.ending, agent.answers) == (DONE, [])


@pytest.mark.parametrize("reply", ["blue", None])
async def test_a_question_goes_to_a_person(reply, autojump_clock):
    async def person(request):
        assert request.question == "Which? (red / blue)"
        return reply

    questions = [{"question": "Which?", "options": [{"label": "red"}, {"label": "blue"}]}]
    steps = [begin(), asks("q", "AskUserQuestion", questions=questions), ends("q"), result()]
    agent = played(steps, permissions="allow")
    await tell(agent, ask=person)
    if reply:
        assert agent.answers[-1]["updatedInput"]["answers"] == {"Which?": "blue"}
    else:
        assert "own judgement" in agent.answers[-1]["message"]


async def test_a_call_over_the_cap_is_held_back(autojump_clock):
    agent = played([begin(), starts("a"), ends("a"), starts("b")])
    story = await tell(agent, job={"limits": {"calls": 1}})
    assert (story.ending, agent.answers) == (("failed", "cap"), [{}])


async def test_a_run_of_identical_errors_is_warned_about_and_then_ended(autojump_clock):
    same = [[starts(f"c{i}", command="x"), ends(f"c{i}", "closed", True), 1] for i in range(100)]
    agent = played([begin(), same])
    assert (await tell(agent)).ending == ("failed", "loop")
    assert "same call" in agent.told[1]
