"""Subagents and background shells, on Claude Code's wire under MockClock."""

import time

import pytest

from supervisor import event
from tests.claude.script import (
    DONE,
    assistant,
    background_agent,
    background_shell,
    begin,
    ends,
    exit,
    hook,
    init,
    played,
    result,
    says,
    starts,
    stopped,
    system,
    task,
    task_is,
    tell,
    wait,
)

ANOTHER_TURN = [1, init(), result(origin={"kind": "task-notification"})]


async def test_the_first_result_is_not_the_end(autojump_clock):
    steps = [background_agent("a"), background_shell("s"), result("started"), 500]
    steps += [task_is("a", "completed"), 1, task_is("s", "completed"), ANOTHER_TURN]
    story = await tell(played([begin(), steps]))
    assert (story.ending, story.outcome.ended_background) == (DONE, ())
    assert story.liveness == ["working", "working", "monitoring", None]


async def test_a_server_that_outlives_the_answer_is_ended_and_listed(autojump_clock):
    agent = played([begin(), background_shell("s"), result()])
    story = await tell(agent)
    assert (story.ending, story.outcome.ended_background) == (DONE, ("s",))
    assert agent.sent("interrupt")  # without which the real one outwaits end-of-file


@pytest.mark.parametrize(
    ("type", "liveness"),
    [
        ("local_agent", ["working", None]),
        ("novelty", ["working", None]),
        ("local_bash", ["monitoring", None]),
        ("monitor_mcp", ["monitoring", None]),
        ("plan", []),
    ],
)
async def test_liveness_follows_the_type_of_task(type, liveness, autojump_clock):
    steps = [task("t", type=type, background=True), 1, task_is("t", "completed"), result()]
    assert (await tell(played([begin(), steps]))).liveness == liveness


async def test_a_subagents_own_shell_is_part_of_it(autojump_clock):
    shell = task("s", background=True, parent_task_id="a")
    steps = [background_agent("a"), shell, task_is("a", "completed"), result()]
    assert (await tell(played([begin(), steps]))).liveness == ["working", None]


async def test_a_nested_agent_can_outlive_its_parent(autojump_clock):
    steps = [background_agent("a"), background_agent("b", parent="a"), task_is("a", "completed")]
    steps += [result("started"), 500, task_is("b", "completed"), ANOTHER_TURN]
    story = await tell(played([begin(), steps]))
    assert (story.ending, story.calls[-2:]) == (DONE, [("a", "ok"), ("b", "ok")])
    assert story.liveness == ["working", "working", "working", None]


async def test_idle_is_not_live_and_only_a_status_revives(autojump_clock):
    late = [system("task_progress", task_id="a"), system("task_updated", task_id="a", patch={})]
    steps = [background_agent("a"), task_is("a", "idle"), late, 1, task_is("a", "running"), 1]
    steps += [task_is("a", "completed"), late, task_is("a", "running"), result()]
    story = await tell(played([begin(), steps]))
    changes = [(e.at, e.liveness) for e in story.of(event.Background)]
    assert changes == [(0, "working"), (0, None), (1, "working"), (2, None)]


async def test_the_agents_death_clears_all_and_the_next_attempt_hears_who_was_cut_off(
    autojump_clock,
):
    first = [begin(), background_agent("the-reviewer"), result("started"), 5, exit(1)]
    agent = played(first, [begin(), result()])
    story = await tell(agent)
    assert (story.ending, story.liveness) == (DONE, ["working", None])
    assert "the-reviewer" in agent.told[1]


async def test_a_hung_call_in_a_subagent_is_stopped_alone(autojump_clock):
    inner = [starts("c", agent="a"), task("t", "c", parent_task_id="a"), stopped("c", "t")]
    steps = [background_agent("a"), result("started"), inner, task_is("a", "completed")]
    story = await tell(played([begin(), steps, ANOTHER_TURN]))
    assert (story.ending, story.calls[1:]) == (DONE, [("c", "stopped"), ("a", "ok")])


async def test_a_silent_subagent_is_stopped_and_its_parent_told(autojump_clock):
    steps = [background_agent("a"), result("started"), wait("stop_task"), task_is("a", "killed")]
    agent = played([begin(), steps, ANOTHER_TURN])
    story = await tell(agent)
    assert (story.ending, story.calls[1:]) == (DONE, [("a", "stopped")])
    assert "supervisor" in agent.told[1]


async def test_a_subagent_that_keeps_talking_is_spared_and_its_words_are_its_own(autojump_clock):
    talk = [400, says("still reading", agent_id="a", parent_tool_use_id="call-a")] * 5
    steps = [background_agent("a"), result("started"), talk, task_is("a", "completed")]
    story = await tell(played([begin(), steps, ANOTHER_TURN]))
    assert (story.ending, story.stops) == (DONE, [])
    assert {e.parent for e in story.of(event.Text)} == {"a"}


async def test_a_forked_skill_is_a_subagent_and_no_quick_tool(autojump_clock):
    steps = [starts("k", "Skill", skill="review"), task("a", "k", "local_agent"), 500]
    story = await tell(played([begin(), steps, task_is("a", "completed"), ends("k"), result()]))
    assert (story.ending, story.stops) == (DONE, [])
    assert [e.call.kind for e in story.of(event.CallStarted)] == ["file", "subagent"]


async def test_a_forked_command_works_before_init_and_its_calls_count_once(autojump_clock):
    work = [task("a", None, "local_agent"), 500, starts("c", agent="a"), hook("PostToolUse", "c")]
    use = {"type": "tool_use", "id": "c", "name": "Bash", "input": {}}
    replay = [assistant(use, agent_id="a", parent_tool_use_id="forked-command"), ends("c")]
    steps = [wait("user"), work, task_is("a", "completed"), init(), replay, result()]
    story = await tell(played(steps), "/review")
    assert (story.ending, story.calls) == (DONE, [("c", "ok"), ("a", "ok")])


async def test_a_workflows_calls_are_known_by_their_hooks_alone(autojump_clock):
    members = system("task_progress", task_id="w", workflow_progress=[{"agentId": "m"}])
    calls = [starts("a", agent="m"), hook("PostToolUse", "a", tool_response={"stdout": "hi"})]
    calls += [starts("b", agent="m"), hook("PostToolUseFailure", "b", error="boom")]
    calls += [starts("c", agent="m"), system("permission_denied", tool_use_id="c"), 800]
    steps = [task("w", None, "local_workflow", True), result("started"), members, calls]
    story = await tell(played([begin(), steps, task_is("w", "completed"), ANOTHER_TURN]))
    assert story.calls == [("a", "ok"), ("b", "error"), ("c", "denied"), ("w", "ok")]
    assert {e.call.parent for e in story.of(event.CallStarted)[1:]} == {"w"}
    assert (story.ending, story.stops) == (DONE, [])


@pytest.mark.parametrize(
    ("reply", "elapsed", "text"),
    [("WAIT", 503, "done"), ("**Wait.**", 503, "done"), ("No need to wait.", 62, "started")],
)
async def test_the_model_is_asked_once_and_its_reply_is_not_the_answer(
    reply, elapsed, text, autojump_clock
):
    steps = [background_shell("s"), result("started"), begin(), result(reply)]
    agent = played([begin(), steps, 440, task_is("s", "completed"), ANOTHER_TURN])
    outcome = (await tell(agent)).outcome
    assert (outcome.status, outcome.elapsed, outcome.text) == ("succeeded", elapsed, text)
    assert ["WAIT" in message for message in agent.told] == [False, True]


async def test_a_job_that_runs_out_of_time_while_its_model_waits_has_failed(autojump_clock):
    steps = [background_shell("s"), result("I am waiting for it."), begin(), result("WAIT")]
    story = await tell(played([begin(), steps]), job={"limits": {"total": 500}})
    assert story.ending == ("failed", "total")


async def test_a_monitor_keeps_the_job_open_for_the_time_that_it_declares(autojump_clock):
    monitor = [starts("m", "Monitor", timeout_ms=900_000), task("t", "m", background=True)]
    steps = [monitor, ends("m"), result("watching"), 800, task_is("t", "completed"), ANOTHER_TURN]
    agent = played([begin(), steps])
    assert ((await tell(agent)).ending, agent.told) == (DONE, ["Do it."])


@pytest.mark.parametrize(("recurring", "messages"), [(False, 1), (True, 2)])
async def test_a_wakeup_keeps_the_job_open_and_one_that_recurs_is_asked_about(
    recurring, messages, autojump_clock
):
    cron = {"id": "w", "recurring": recurring, "next_fire_at": 1000 * (time.time() + 600)}
    scheduled = [hook("Stop", None, session_crons=[cron]), result("I will look later.")]
    reply = [begin(), result("WAIT")] if recurring else []
    woken = [600, init(), hook("Stop", None, session_crons=[]), result()]
    agent = played([begin(), scheduled, reply, woken])
    story = await tell(agent)
    assert (story.ending, story.outcome.ended_background, len(agent.told)) == (DONE, (), messages)
