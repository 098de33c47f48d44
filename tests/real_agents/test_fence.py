"""The real agents inside the sandbox, and under a limit on memory."""

import json
import subprocess

import pytest

from supervisor import Job, Limits, Profile, open_supervisor
from supervisor._runtime.jobs.place import with_sandbox
from supervisor.agents import Acp, ClaudeCode, Codex
from tests.claude.script import tell
from tests.processes.support import DEADLOCK
from tests.real_agents.rig import ANSWER

ALLOW = {"permissions": "allow", "sandbox_writable": ["../effects.log"]}
AGENTS = {
    "claude": ClaudeCode(**ALLOW),
    "codex": Codex(**ALLOW),
    "gemini": Acp(command=["gemini", "--acp", "--skip-trust", "-m", "gemini-2.5-flash"], **ALLOW),
    "opencode": Acp(command=["opencode", "acp"], **ALLOW),
    "qwen": Acp(command=["qwen", "--acp"], **ALLOW),
    "claude-acp": Acp(command=["claude-agent-acp"], **ALLOW),
}
MAIN_AGENTS = ("claude", "codex", "gemini")


def agent_named(name, rig, monkeypatch):
    if name == "qwen":
        for variable, value in rig.qwen_env.items():
            monkeypatch.setenv(variable, value)
    # By default Claude Code keeps one of its files beside its folder, in the read-only home.
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    return AGENTS[name]


def git(rig, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=rig.project, text=True).strip()


@pytest.mark.parametrize("name", AGENTS)
async def test_it_commits_in_its_worktree_and_resumes_and_can_write_nowhere_else(
    name, rig, monkeypatch
):
    agent = with_sandbox(agent_named(name, rig, monkeypatch))
    (rig.home / ".gitconfig").write_text("[user]\nname = t\nemail = t@example.invalid\n")
    (rig.home / "notes").write_text("precious")
    git(rig, "init", "-qb", "main")
    git(rig, "commit", "-qm", "base", "--allow-empty")
    git(rig, "worktree", "add", "-qb", "jobs/a", "../tree")
    work = "echo x >~/notes; touch ../project/stray; echo 1 >new; git add new; git commit -qm new"
    job = {"cwd": rig.folder / "tree", "attempts": 1}
    first = (await tell(agent, rig.plan(rig.shell("work", work)), job=job)).outcome
    assert (first.status, first.cause, first.text) == ("succeeded", None, ANSWER)
    assert git(rig, "log", "-1", "--format=%s", "jobs/a") == "new"
    assert ((rig.home / "notes").read_text(), git(rig, "status", "-s")) == ("precious", "")
    assert "Read-only file system" in rig.conversations[-1]

    again = await tell(agent, "Go on.", job={**job, "resume": first.conversation_id})
    assert (again.outcome.cause, again.outcome.attempts) == (None, 1)
    assert "mark-work" in rig.conversations[-1]


async def test_claude_codes_own_file_tool_is_fenced_too(rig):
    write = "Write", {"file_path": str(rig.home / "mark-file"), "content": "x"}
    story = await tell(with_sandbox(AGENTS["claude"]), rig.plan(rig.call("file", write)))
    assert [status for _, status in story.calls] == ["error"]
    assert not (rig.home / "mark-file").exists()


async def test_claude_code_keeps_its_file_in_the_home_whole(rig, monkeypatch):
    agent = with_sandbox(agent_named("claude", rig, monkeypatch))
    (rig.home / ".claude.json").write_text('{"mine": 1}')
    assert (await tell(agent, rig.plan(rig.shell("one")))).ending == ("succeeded", ANSWER)
    assert json.loads((rig.home / ".claude.json").read_text())["mine"] == 1


async def test_codex_can_keep_its_own_sandbox_inside_ours(rig):
    config = rig.home / ".codex/config.toml"
    config.write_text(config.read_text().replace("danger-full-access", "workspace-write"))
    command = "shell", {"command": "echo 1 >made # mark-made"}
    story = await tell(with_sandbox(AGENTS["codex"]), rig.plan(rig.call("made", command)))
    assert (story.ending, (rig.project / "made").exists()) == (("succeeded", ANSWER), True)


@pytest.mark.parametrize("name", MAIN_AGENTS)
async def test_a_deadlock_inside_is_found_stuck_and_stopped(name, rig):
    prompt = rig.plan(rig.shell("hang", f"python3 -c '{DEADLOCK}'"))
    tools = {"shell": Profile(floor=4, cold_start=4, ceiling=60)}
    outcome = (await tell(with_sandbox(AGENTS[name]), prompt, tools=tools)).outcome
    assert (outcome.status, outcome.attempts) == ("succeeded", 1)
    assert outcome.stops[0].evidence.finding == "stuck"


HOG = "python3 -c 'import time; held = b\"x\" * (1200 << 20); time.sleep(600)'"


@pytest.mark.parametrize("name", MAIN_AGENTS)
async def test_past_memory_mb_the_call_is_stopped_and_another_job_is_untouched(name, rig):
    hog = rig.plan(rig.shell("hog", HOG), task="hog")
    fine = rig.plan(rig.shell("fine", "sleep 6"), task="fine")
    async with open_supervisor(limits=Limits(memory_mb=1000)) as supervisor:
        runs = [supervisor.start(Job(prompt, agent=AGENTS[name])) for prompt in (hog, fine)]
        stopped, untouched = [await run.wait() for run in runs]
    assert (stopped.status, stopped.attempts, stopped.stops[0].action) == ("succeeded", 1, "stop")
    assert any("over the limit of 1000 MB" in text for text in rig.conversations)
    assert (untouched.status, untouched.stops, len(rig.times("fine-end"))) == ("succeeded", (), 1)


async def test_a_background_shell_that_holds_the_memory_is_stopped(rig):
    prompt = rig.plan(rig.shell("hog", HOG, run_in_background=True), rig.shell("wait", "sleep 7"))
    story = await tell(AGENTS["claude"], prompt, limits=Limits(memory_mb=1000))
    assert (story.outcome.status, story.outcome.attempts) == ("succeeded", 1)
    assert (story.stops, len(rig.times("wait-end"))) == (["stop"], 1)
    assert "over the limit of 1000 MB" in rig.conversations[-1]
