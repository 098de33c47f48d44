"""The real Claude Code, with the settings that people have and the errors that providers give."""

import json

import pytest

from supervisor import Limits, Profile, event
from supervisor.agents import ClaudeCode
from tests.claude.script import tell
from tests.real_agents.rig import ANSWER, HANG, IDLE, NO_CREDIT, SPEND_LIMIT

AGENT = ClaudeCode(permissions="allow")
FINISHED = ("succeeded", ANSWER)
ONE_TRY = {"job": {"attempts": 1}, "limits": Limits(provider_wait=0)}
SUBAGENT = "---\nname: scribe\ndescription: Writes.\npermissionMode: acceptEdits\n---\nWrite."


def settings(rig, **values):
    (rig.home / ".claude/settings.json").write_text(json.dumps(values))


def hook(rig, event, body, **options):
    settings(rig, hooks=rig.hooks(event, body, **options))


def write(rig):
    return rig.call("write", ("Write", {"file_path": f"{rig.project}/mark-write", "content": "x"}))


def was_written(rig):
    return (rig.project / "mark-write").exists()


# Permissions


@pytest.mark.parametrize("mode", ["auto", "acceptEdits"])
@pytest.mark.parametrize("policy", ["deny", "ask"])
async def test_the_policy_holds_in_the_mode_of_its_settings(rig, mode, policy):
    settings(rig, permissions={"defaultMode": mode})
    story = await tell(ClaudeCode(permissions=policy), rig.plan(write(rig)))
    assert (story.ending, was_written(rig)) == (("blocked", "denied"), False)


async def test_the_policy_holds_against_a_flag(rig):
    job = {"args": ["--permission-mode", "acceptEdits"]}
    story = await tell(ClaudeCode(permissions="deny"), rig.plan(write(rig)), job=job)
    assert (story.ending, was_written(rig)) == (("blocked", "denied"), False)


@pytest.mark.parametrize("mode", ["auto", "dontAsk"])
async def test_allow_holds_in_a_mode_that_would_refuse(rig, mode):
    settings(rig, permissions={"defaultMode": mode})
    story = await tell(AGENT, rig.plan(rig.shell("one"), write(rig)))
    assert (story.ending, len(rig.times("one-end")), was_written(rig)) == (FINISHED, 1, True)


@pytest.mark.parametrize(("policy", "written"), [("deny", False), (None, True)])
async def test_the_policy_holds_in_a_subagent_with_a_mode_of_its_own(rig, policy, written):
    (rig.home / ".claude/agents").mkdir()
    (rig.home / ".claude/agents/scribe.md").write_text(SUBAGENT)
    task = rig.plan(write(rig), task="task-sub")
    input = {"description": "d", "prompt": task, "subagent_type": "scribe"}
    prompt = rig.plan(rig.once({"tools": [("Agent", {**input, "run_in_background": False})]}))
    await tell(ClaudeCode(permissions=policy), prompt)
    assert was_written(rig) == written


async def test_what_was_refused_on_the_way_to_a_success_is_reported(rig):
    options = [{"label": label, "description": label} for label in ("yes", "no")]
    asked = {"question": "mark-q?", "header": "Docs", "options": options, "multiSelect": False}
    look = rig.call("look", ("shell", {"command": "echo mark-look"}))
    prompt = rig.plan(write(rig), look, rig.call("q", ("AskUserQuestion", {"questions": [asked]})))
    story = await tell(ClaudeCode(permissions="deny"), prompt)
    assert story.ending == FINISHED
    denied, unanswered = story.outcome.refusals
    assert denied == "denied: Write" and unanswered.startswith("nobody answered: mark-q?")


# Providers


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (NO_CREDIT, "login"),
        (SPEND_LIMIT, "login"),
        ({"status": 404, "message": "model: claude-mistyped"}, "launch"),
        *(({"status": status}, "provider") for status in (500, 502, 504)),
    ],
)
async def test_an_error_that_says_nothing_of_the_job(rig, monkeypatch, failure, kind):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    story = await tell(AGENT, rig.plan(lambda _: failure), **ONE_TRY)
    assert story.ending == ("failed", kind)


async def test_a_refused_connection_is_the_providers_fault(rig, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    rig.model.go_down()
    story = await tell(AGENT, rig.plan(), **ONE_TRY)
    assert story.ending == ("failed", "provider")


async def test_an_outage_spends_no_attempt_and_keeps_the_conversation(rig, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    outage = [rig.once({"status": 500}) for _ in range(4)]
    story = await tell(AGENT, rig.plan(rig.shell("one"), *outage), job={"attempts": 1})
    assert (story.ending, story.outcome.attempts, len(rig.times("one"))) == (FINISHED, 1, 1)
    assert "pause" in [decision.action for decision in story.of(event.Decision)]
    assert '"tool_use"' in rig.conversations[-1]


async def test_its_own_wait_for_a_rate_limit_is_shown_and_not_charged(rig):
    limited = {"status": 429, "headers": {"retry-after": "12"}}
    story = await tell(AGENT, rig.plan(rig.once(limited)), limits=Limits(total=10))
    [pause] = story.of(event.Decision)
    assert (story.ending, pause.action) == (FINISHED, "pause")
    assert "429" in pause.reason


async def test_hidden_thinking_is_not_silence(rig):
    prompt = rig.plan(rig.once({"think": 6, "text": ANSWER}))
    story = await tell(AGENT, prompt, limits=Limits(model_silence=3))
    assert (story.ending, story.stops) == (FINISHED, [])


async def test_the_outcome_names_the_model_that_it_chose(rig):
    story = await tell(AGENT, rig.plan())
    assert story.outcome.model == rig.model.requests[-1]["model"]


# The user's hooks


@pytest.mark.parametrize("when", ["PreToolUse", "PostToolUse"])
async def test_a_calls_hook_may_outlast_the_calls_ceiling(rig, when):
    hook(rig, when, "sleep 5")
    tools = {"file": Profile(floor=2, cold_start=2, ceiling=3)}
    story = await tell(AGENT, rig.plan(write(rig)), tools=tools)
    assert (story.ending, story.stops, len(rig.times("hook-end"))) == (FINISHED, [], 1)


@pytest.mark.parametrize("when", ["SessionStart", "UserPromptSubmit", "Stop"])
async def test_a_hook_may_outlast_the_limits_on_starting_and_silence(rig, when):
    hook(rig, when, "sleep 8")
    story = await tell(AGENT, rig.plan(), limits=Limits(startup=6, model_silence=4))
    assert (story.ending, story.stops, story.outcome.attempts) == (FINISHED, [], 1)


async def test_a_hook_that_never_lets_it_start_is_named(rig):
    hook(rig, "SessionStart", HANG)
    tools = {"shell": Profile(floor=2, cold_start=2, ceiling=2)}
    job = {"attempts": 1}
    story = await tell(AGENT, rig.plan(), job=job, tools=tools, limits=Limits(startup=5))
    assert story.ending == ("failed", "startup")
    assert "SessionStart" in story.outcome.cause.message


async def test_a_hook_in_the_background_hides_no_hang(rig):
    hook(rig, "PreToolUse", IDLE, **{"async": True})
    tools = {"shell": Profile(floor=4, cold_start=4, ceiling=300)}
    prompt = rig.plan(rig.shell("hang", HANG), rig.once({"stall": "stream"}))
    story = await tell(AGENT, prompt, tools=tools, limits=Limits(model_silence=4, total=60))
    assert (story.ending, story.stops) == (FINISHED, ["stop", "interrupt"])


@pytest.mark.parametrize(
    ("when", "body"),
    [
        ("UserPromptSubmit", "echo not today >&2; exit 2"),
        ("UserPromptSubmit", """echo '{"continue": false}'; exit"""),
        ("PostToolUse", """echo '{"continue": false}'; exit"""),
    ],
)
async def test_a_job_that_a_hook_cuts_off_is_no_success(rig, when, body):
    hook(rig, when, body)
    story = await tell(AGENT, rig.plan(write(rig)))
    assert (story.ending, story.outcome.attempts) == (("failed", "rejected"), 1)
    assert "hook" in story.outcome.cause.message


async def test_a_hook_that_blocks_only_our_question_costs_the_job_nothing(rig):
    hook(rig, "UserPromptSubmit", "! grep -q WAIT || exit 2")
    prompt = rig.plan(rig.shell("server", IDLE, run_in_background=True))
    story = await tell(AGENT, prompt, limits=Limits(linger=1))
    assert (story.ending, len(rig.times("hook"))) == (FINISHED, 2)


async def test_answers_on_either_side_of_a_stop_hook_are_kept_apart(rig):
    hook(rig, "Stop", """grep -q '"stop_hook_active":true' || exit 2""")
    story = await tell(AGENT, rig.plan(rig.once({"text": "first try"})))
    assert story.ending == FINISHED
    assert "".join(said.text for said in story.of(event.Text)) == f"first try\n\n{ANSWER}"
