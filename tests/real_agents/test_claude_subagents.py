"""The real Claude Code, with work that goes on beside or below its main thread."""

import pytest

from supervisor import Limits, Profile, event
from supervisor.agents import ClaudeCode
from tests.claude.script import tell
from tests.real_agents.rig import ANSWER, HANG, IDLE

AGENT = ClaudeCode(permissions="allow")
FINISHED = ("succeeded", ANSWER)
QUICK = {"shell": Profile(floor=4, cold_start=4, ceiling=40)}
SKILL = "---\nname: review\ndescription: Reviews.\ncontext: fork\n---\nPlease do task-sub."


def delegate(rig, task, **input):
    prompt = f"Please do {task}."
    return rig.once({"tools": [("Agent", {"description": task, "prompt": prompt, **input})]})


def shells(story):
    return [e.record.status for e in story.of(event.CallEnded) if e.record.call.kind == "shell"]


@pytest.mark.parametrize("background", [False, True])
async def test_a_hang_two_subagents_down_is_stopped_alone(rig, background):
    rig.plan(rig.shell("before"), rig.shell("hang", HANG), rig.shell("after"), task="task-deep")
    rig.plan(delegate(rig, "task-deep", run_in_background=False), task="task-sub")
    prompt = rig.plan(delegate(rig, "task-sub", run_in_background=background))
    story = await tell(AGENT, prompt, tools=QUICK)
    assert (story.ending, story.stops) == (FINISHED, ["stop"])
    assert shells(story) == ["ok", "stopped", "ok"]
    assert story.liveness == (["working", None] if background else [])


@pytest.mark.parametrize("background", [False, True])
async def test_a_stalled_subagent_is_stopped_and_its_parent_told(rig, background):
    rig.plan(rig.once({"stall": "stream"}), task="task-sub")
    prompt = rig.plan(delegate(rig, "task-sub", run_in_background=background))
    story = await tell(AGENT, prompt, limits=Limits(model_silence=4))
    assert (story.ending, story.stops) == (FINISHED, ["stop"])
    assert "The supervisor that runs you unattended stopped" in rig.conversations[-1]


async def test_a_hang_in_a_workflow_is_stopped_alone(rig):
    script = "export const meta = {name: 'w', description: 'w'}\nawait agent('Please do task-sub.')"
    rig.plan(rig.shell("before"), rig.shell("hang", HANG), rig.shell("after"), task="task-sub")
    prompt = rig.plan(rig.once({"tools": [("Workflow", {"script": script})]}))
    story = await tell(AGENT, prompt, tools=QUICK)
    assert (story.ending, story.stops) == (FINISHED, ["stop"])
    assert shells(story) == ["ok", "stopped", "ok"]


@pytest.mark.parametrize("as_command", [False, True])
async def test_a_forked_skill_may_outlast_a_quick_tools_ceiling(rig, as_command):
    (rig.home / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash"]}}')
    (rig.project / ".claude/skills/review").mkdir(parents=True)
    (rig.project / ".claude/skills/review/SKILL.md").write_text(SKILL)
    rig.plan(rig.shell("slow", "sleep 4"), task="task-sub")
    prompt = rig.plan(rig.once({"tools": [("Skill", {"skill": "review"})]}))
    tools = {"file": Profile(floor=3, cold_start=3, ceiling=3)}
    story = await tell(AGENT, "/review" if as_command else prompt, tools=tools)
    assert (story.ending, story.stops, shells(story)) == (FINISHED, [], ["ok"])


async def test_a_build_that_is_moved_to_the_background_is_waited_for(rig):
    story = await tell(AGENT, rig.plan(rig.shell("build", "sleep 5", timeout=1000)))
    assert (story.ending, story.outcome.tool_timeouts, shells(story)) == (FINISHED, 1, ["ok"])
    assert (len(rig.times("build-end")), story.outcome.ended_background) == (1, ())


async def test_an_idle_monitor_keeps_the_job_open_only_for_its_declared_time(rig):
    input = {"description": "mark-watch", "command": IDLE, "timeout_ms": 8000}
    prompt = rig.plan(rig.call("watch", ("Monitor", input)))
    story = await tell(AGENT, prompt, limits=Limits(linger=2, total=60))
    assert (story.ending, story.stops) == (FINISHED, [])
    assert 8 <= story.outcome.elapsed < 40
    assert story.liveness == ["monitoring", None]
