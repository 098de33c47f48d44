"""The user's hooks, hidden thinking and permission modes, under a mock clock."""

import pytest

from supervisor import Limits, event
from supervisor.agents import ClaudeCode, Launch
from tests.claude.script import (
    DONE,
    INTERRUPTED,
    begin,
    delta,
    ends,
    hook,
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

ONE_TRY = {"attempts": 1}
BLOCKED = result("blocked: no\n\nOriginal prompt: x", prompt_ending={"kind": "blocked_by_hook"})


def hook_begins(name):
    return system("hook_started", hook_id=name, hook_name=name)


def hook_ends(name):
    return system("hook_response", hook_id=name)


def write_then_hook(name="PostToolUse:Write"):
    done = hook("PostToolUse", "w", tool_name="Write")
    return [begin(), starts("w", "Write", file_path="f"), 1, hook_begins(name), done]


async def test_a_hooks_time_is_no_part_of_its_calls(autojump_clock):
    script = [write_then_hook(), 3000, hook_ends("PostToolUse:Write"), ends("w"), result()]
    story = await tell(played(script))
    assert (story.ending, story.stops) == (DONE, [])
    assert story.of(event.CallEnded)[0].record.duration == 1
    assert story.diagnostics == ["the agent is waiting for its PostToolUse:Write hook"]


@pytest.mark.parametrize(
    ("name", "excused"), [("PostToolUse:Write", True), ("PostToolUse:Edit", False)]
)
async def test_only_its_own_hook_excuses_a_call_and_only_for_as_long_as_a_shell(
    name, excused, autojump_clock
):
    story = await tell(played([write_then_hook(name)]), job=ONE_TRY)
    assert story.ending == ("failed", "hang")
    assert (story.outcome.stops[0].at > 3600) == excused


async def test_a_long_hook_at_the_start_is_waited_for(autojump_clock):
    script = [hook_begins("SessionStart:startup"), 590, hook_ends("SessionStart:startup")]
    story = await tell(played([script, begin(), result()]))
    assert (story.ending, story.outcome.attempts) == (DONE, 1)


@pytest.mark.parametrize("hook_returns", [True, False])
async def test_an_agent_that_never_starts_fails_and_a_hook_is_blamed_if_it_runs(
    hook_returns, autojump_clock
):
    script = [hook_begins("SessionStart:startup"), 5]
    script += [hook_ends("SessionStart:startup")] if hook_returns else []
    story = await tell(played(script), job=ONE_TRY)
    assert story.ending == ("failed", "startup")
    assert ("SessionStart" in story.outcome.cause.message) != hook_returns
    assert (story.outcome.elapsed < 3600) == hook_returns


async def test_a_hook_in_the_background_does_not_excuse_a_silent_model(autojump_clock):
    stalls = [begin(), hook_begins("UserPromptSubmit"), system("status", status="requesting")]
    story = await tell(played([stalls, wait("interrupt"), INTERRUPTED, begin(), result()]))
    assert [(stop.action, stop.at) for stop in story.outcome.stops] == [("interrupt", 900)]


@pytest.mark.parametrize("ending", [BLOCKED, result("", terminal_reason="hook_stopped")])
async def test_a_turn_that_a_hook_cuts_off_is_no_success(ending, autojump_clock):
    story = await tell(played([begin(), ending]))
    assert (story.ending, story.outcome.attempts) == (("failed", "rejected"), 1)
    assert "Original prompt" not in story.outcome.cause.message


async def test_two_answers_in_one_turn_are_kept_apart(autojump_clock):
    def answers(id, text):
        return [stream("message_start", message={"id": id}), delta(text=text), says(text, id=id)]

    story = await tell(played([begin(), answers("m1", "first"), answers("m2", "done"), result()]))
    assert "".join(said.text for said in story.of(event.Text)) == "first\n\ndone"
    assert story.ending == DONE


@pytest.mark.parametrize("sign", [delta(thinking=""), system("thinking_tokens")])
async def test_hidden_thinking_is_not_silence(sign, autojump_clock):
    story = await tell(played([begin(), [50, sign] * 5, result()]), limits=Limits(model_silence=60))
    assert (story.ending, story.stops, story.of(event.Thinking)) == (DONE, [], [])


@pytest.mark.parametrize(
    ("policy", "mode", "is_left"),
    [
        ("deny", "auto", True),
        ("ask", "bypassPermissions", True),
        ("allow", "auto", True),
        ("allow", "bypassPermissions", False),
        ("deny", "plan", False),
        (None, "auto", False),
    ],
)
async def test_a_mode_that_would_overrule_the_policy_is_left(policy, mode, is_left, autojump_clock):
    agent = played([begin(permissionMode=mode), result()], permissions=policy)
    await tell(agent)
    modes = [message["request"]["mode"] for message in agent.sent("set_permission_mode")]
    assert modes == ["default"] * is_left


async def test_the_outcome_names_the_model_that_answered(autojump_clock):
    fell_back = says("done")
    fell_back["message"]["model"] = "second"
    story = await tell(played([wait("user"), init(model="first"), fell_back, result()]))
    assert story.outcome.model == "second"


@pytest.mark.parametrize(
    ("switch", "kept"),
    [
        ("CLAUDE_CODE_USE_BEDROCK", {"AWS_PROFILE"}),
        ("CLAUDE_CODE_USE_VERTEX", {"CLOUD_ML_REGION", "GOOGLE_APPLICATION_CREDENTIALS"}),
        ("CLAUDE_CODE_OTHER", set()),
    ],
)
def test_a_scrubbed_environment_keeps_only_the_cloud_in_use(monkeypatch, switch, kept):
    clouds = {"AWS_PROFILE", "CLOUD_ML_REGION", "GOOGLE_APPLICATION_CREDENTIALS"}
    for name in clouds:
        monkeypatch.setenv(name, "set")
    agent = ClaudeCode(scrub_env=True, env={switch: "1"})
    assert clouds & agent.environment(Launch(cwd=".")).keys() == kept
