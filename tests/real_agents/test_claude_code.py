"""The real Claude Code, on its main thread of work."""

import base64
import json
import shutil
import signal
import sys

import psutil
import pytest
import trio

from supervisor import Job, Limits, Profile, Tokens, event, open_supervisor
from supervisor.agents import ClaudeCode
from tests.claude.script import tell
from tests.real_agents.rig import ANSWER, HANG, IDLE

AGENT = ClaudeCode(permissions="allow")
FINISHED = ("succeeded", ANSWER)
QUICK = dict.fromkeys(("shell", "mcp"), Profile(floor=4, cold_start=4, ceiling=40))
PRICE = 0.0008  # of one of the mock's replies, at the default model's rates
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def statuses(story):
    return [status for _, status in story.calls]


def ran(rig, *names):
    return [len(rig.times(name)) for name in names]


async def test_a_healthy_job(rig):
    story = await tell(AGENT, rig.plan(rig.shell("one"), rig.shell("two")))
    outcome = story.outcome
    assert (story.ending, statuses(story), story.diagnostics) == (FINISHED, ["ok", "ok"], [])
    assert (outcome.tokens, outcome.cost) == (Tokens(300, 60), pytest.approx(3 * PRICE))
    assert (outcome.exit_code, ran(rig, "one-end", "two-end")) == (0, [1, 1])


async def test_a_hung_shell_is_stopped_as_idle_at_its_first_deadline(rig):
    """The call that is queued behind it still runs."""
    prompt = rig.plan(rig.call("hang", rig.tool("hang", HANG), rig.tool("after")))
    story = await tell(AGENT, prompt, tools=QUICK)
    assert (story.ending, statuses(story)) == (FINISHED, ["stopped", "ok"])
    [stop] = story.of(event.Decision)
    assert (stop.action, stop.evidence.state) == ("stop", "idle")
    assert "sleep 600" in stop.evidence.processes
    assert "The supervisor that runs you unattended stopped" in rig.conversations[-1]


async def test_the_model_is_told_where_when_the_agents_own_timeout_comes_first(rig):
    (rig.project / "test_poll.py").write_text(
        "import time\ndef test_poll():\n    while True: time.sleep(0.1)\ntest_poll()\n"
    )
    prompt = rig.plan(rig.shell("poll", f"{sys.executable} test_poll.py | tail", timeout=6000))
    story = await tell(AGENT, prompt, limits=Limits(linger=1))
    assert story.ending == FINISHED
    assert "test_poll is at test_poll.py:3" in rig.conversations[1]
    assert "To see the output that" in rig.conversations[1]


@pytest.mark.parametrize("start", ["", "exec >/dev/null 2>&1; exec "])
async def test_a_busy_shell_is_spared(rig, start):
    command = f"{start}bash -c 'while ((SECONDS < 10)); do :; done' mark-busy"
    story = await tell(
        AGENT, rig.plan(rig.call("busy", ("shell", {"command": command}))), tools=QUICK
    )
    assert (story.ending, statuses(story)) == (FINISHED, ["ok"])
    assert story.of(event.Decision)[0].evidence.state == "working"


async def test_with_background_tasks_turned_off_a_hang_costs_the_turn(rig):
    job = {"env": {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}}
    story = await tell(AGENT, rig.plan(rig.shell("hang", HANG)), job=job, tools=QUICK)
    assert (story.ending, story.stops) == (FINISHED, ["stop", "interrupt"])


async def test_a_hung_mcp_call_is_stopped(rig):
    job = {"args": [f"--mcp-config={json.dumps({'mcpServers': {'m': rig.mcp_server}})}"]}
    prompt = rig.plan(rig.call("mcp", ("mcp:wait", {"mark": "mark-mcp"})))
    story = await tell(AGENT, prompt, job=job, tools=QUICK)
    assert (story.ending, story.stops) == (FINISHED, ["stop"])
    assert "The supervisor that runs you unattended stopped" in rig.conversations[-1]


async def test_a_stall_is_interrupted_and_quoted_output_reads_no_file(rig):
    (rig.project / "private").write_text("the file's contents")
    prompt = rig.plan(rig.shell("one", "echo see @private now"), rig.once({"stall": "ping"}))
    story = await tell(AGENT, prompt, limits=Limits(model_silence=3))
    assert (story.ending, story.stops, ran(rig, "one")) == (FINISHED, ["interrupt"], [1])
    assert "the file's contents" not in rig.conversations[-1]


async def test_a_warning_reaches_the_model_within_its_turn(rig):
    again = {"tools": [("shell", {"command": "echo same"})]}
    story = await tell(AGENT, rig.plan(lambda history: "same call" not in history and again))
    assert (story.ending, [d.action for d in story.of(event.Decision)]) == (FINISHED, ["warn"])


@pytest.mark.parametrize("history_lost", [False, True])
async def test_a_killed_agent_goes_on_with_nothing_repeated(rig, history_lost):
    prompt = rig.plan(rig.shell("before"), rig.shell("hang", HANG), rig.shell("after"))

    async def kill():
        await rig.wait_for("hang")
        await trio.sleep(1.5)  # its history lags behind its output
        [agent] = [
            p for r in psutil.Process().children() for p in r.children() if "-p" in p.cmdline()
        ]
        if history_lost:
            shutil.rmtree(rig.home / ".claude/projects")
        agent.send_signal(signal.SIGKILL)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(kill)
        story = await tell(AGENT, prompt)
    assert (story.ending, story.outcome.attempts, story.outcome.cost) == (FINISHED, 2, None)
    assert ran(rig, "before", "hang", "after-end") == [1, 1, 1]
    assert ("start_fresh" in [d.action for d in story.of(event.Decision)]) is history_lost


async def test_a_conversation_goes_on_elsewhere_and_pays_only_for_itself(rig):
    prompt = rig.plan(rig.shell("server", IDLE, run_in_background=True))
    first = (await tell(AGENT, prompt, limits=Limits(linger=1))).outcome
    assert (first.status, first.ended_background) == ("succeeded", ("../mark-server",))
    job = {"resume": first.conversation_id, "cwd": rig.home}
    story = await tell(AGENT, rig.plan(task="task-next"), job=job)
    assert (story.ending, story.outcome.conversation_id) == (FINISHED, first.conversation_id)
    assert story.outcome.cost == pytest.approx(PRICE)
    assert "mark-server" in rig.conversations[-1]


async def test_one_process_serves_turns_compact_and_clear(rig):
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("chat", agent=AGENT)
        outcomes, pids = [], set()
        for text in ("Remember the heron.", "Go on.", "/compact", "/clear", "Who is there?"):
            outcomes.append(await chat.send(text).wait())
            pids.add(chat.status.pid)
    assert [(o.status, o.text) for o in outcomes] == [
        FINISHED, FINISHED, ("succeeded", ""), ("succeeded", ""), FINISHED,
    ]  # fmt: skip
    ids = [outcome.conversation_id for outcome in outcomes]
    assert ids[0] == ids[2] != ids[3] == ids[4] and len(pids) == 1
    assert "heron" in rig.conversations[1] and "heron" not in rig.conversations[-1]


@pytest.mark.parametrize("permissions", [None, "deny"])
async def test_a_denied_call_blocks_the_job(rig, permissions):
    story = await tell(ClaudeCode(permissions=permissions), rig.plan(rig.shell("one")))
    assert (story.ending, statuses(story), ran(rig, "one")) == (
        ("blocked", "denied"),
        ["denied"],
        [0],
    )


async def test_by_default_its_own_settings_decide(rig):
    (rig.home / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash"]}}')
    story = await tell(ClaudeCode(), rig.plan(rig.shell("one")))
    assert (story.ending, ran(rig, "one-end")) == (FINISHED, [1])


async def test_allowing_everything_leaves_its_own_deny_rules_in_force(rig):
    (rig.home / ".claude/settings.json").write_text('{"permissions": {"deny": ["Bash(../mark*)"]}}')
    story = await tell(ClaudeCode(permissions="allow"), rig.plan(rig.shell("one")))
    assert (story.outcome.status, ran(rig, "one")) == ("blocked", [0])


async def test_a_person_answers_a_question_and_allows_a_call(rig):
    async def person(request):
        return "teal, please" if request.question else True

    options = [{"label": label, "description": label} for label in ("red", "blue")]
    question = {"question": "mark-q?", "header": "Colour", "options": options, "multiSelect": False}
    prompt = rig.plan(rig.call("q", ("AskUserQuestion", {"questions": [question]})), rig.shell("a"))
    story = await tell(ClaudeCode(permissions="ask"), prompt, ask=person)
    assert (story.ending, statuses(story)) == (FINISHED, ["ok", "ok"])
    assert "teal, please" in rig.conversations[-1]


async def test_the_model_an_image_and_a_scrubbed_environment(rig, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "host-secret")
    (rig.folder / "shot.png").write_bytes(base64.b64decode(PIXEL))
    job = {"model": "claude-haiku-5-5", "images": [rig.folder / "shot.png"], "scrub_env": True}
    story = await tell(AGENT, rig.plan(rig.shell("env", "env >seen")), job=job)
    assert (story.ending, rig.model.requests[-1]["model"]) == (FINISHED, "claude-haiku-5-5")
    assert '"type": "image"' in rig.conversations[0]
    assert "DEPLOY_TOKEN" not in (rig.project / "seen").read_text()


@pytest.mark.parametrize(("status", "kind"), [(400, "rejected"), (529, "provider")])
async def test_an_api_error_is_no_success(rig, status, kind):
    prompt, limits = rig.plan(lambda _: {"status": status}), Limits(provider_wait=0)
    story = await tell(AGENT, prompt, job={"attempts": 1}, limits=limits)
    assert story.ending == ("failed", kind)


async def test_no_login_is_not_retried(rig, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    story = await tell(AGENT, rig.plan())
    assert (story.ending, story.outcome.attempts) == (("failed", "login"), 1)


async def test_the_cost_cap_stops_it_within_a_turn(rig):
    prompt = rig.plan(*(rig.shell(name) for name in "abcdef"))
    story = await tell(AGENT, prompt, limits=Limits(cost=1.5 * PRICE))
    assert (story.ending, ran(rig, "a", "f")) == (("failed", "cap"), [1, 0])


async def test_cancelling_leaves_no_daemon(rig):
    """The fixture looks for survivors."""
    prompt = rig.plan(rig.shell("hang", f"(setsid env -i sleep 600 >/dev/null 2>&1 &)\n{HANG}"))
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job(prompt, agent=AGENT))
        await rig.wait_for("hang")
        run.cancel()
    assert run.outcome.status == "cancelled"
