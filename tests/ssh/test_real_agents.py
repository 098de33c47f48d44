"""The real agents on the host. The mock model is here, and reaches them by a forwarded port."""

import base64

import pytest

from supervisor import Job, Profile, Retry, open_supervisor
from supervisor.agents import Acp, ClaudeCode, Codex
from tests.claude.script import tell
from tests.processes.support import DEADLOCK, until
from tests.real_agents.rig import ANSWER, HANG, Rig
from tests.real_agents.test_claude_code import PIXEL
from tests.ssh.host import kill_ssh

THERE = {"permissions": "allow", "ssh": "far"}
AGENTS = {
    "claude": ClaudeCode(**THERE),
    "codex": Codex(**THERE),
    "gemini": Acp(command=["gemini", "--acp", "--skip-trust", "-m", "gemini-2.5-flash"], **THERE),
}
each_agent = pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def host(start_host, rig):
    """Only the host has the agents on its PATH, and their keys."""
    return start_host(env=rig.env, forward=rig.model.url.rpartition(":")[2])


@each_agent
async def test_a_deadlock_is_stopped_and_a_busy_call_is_spared(agent, rig, host):
    (rig.folder / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    prompt = rig.plan(
        rig.shell("busy", "bash -c 'while ((SECONDS < 8)); do :; done'"),
        rig.shell("hang", f"python3 -c '{DEADLOCK}'"),
    )
    job = {"cwd": rig.project, "images": [rig.folder / "pixel.png"]}
    tools = {"shell": Profile(floor=4, cold_start=4, ceiling=60)}
    story = await tell(agent, prompt, job=job, tools=tools)
    assert (story.outcome.status, story.outcome.attempts) == ("succeeded", 1)
    assert (len(rig.times("busy-end")), rig.times("hang-end")) == (1, [])
    assert story.outcome.stops[0].evidence.finding == "stuck"
    assert "nothing can wake it" in rig.conversations[-1]
    assert PIXEL[:20] in rig.conversations[0]
    await until(lambda: not host.processes())


@each_agent
async def test_a_dropped_link_is_resumed_in_the_same_conversation(agent, rig, host):
    prompt = rig.plan(rig.shell("first"), rig.once({"tools": [rig.tool("cut", HANG)]}))
    async with open_supervisor(retry=Retry(backoff=0.5)) as supervisor:
        run = supervisor.start(Job(prompt, agent=agent, cwd=rig.project))
        await rig.wait_for("cut")
        kill_ssh()
        outcome = await run.wait()
    assert (outcome.status, outcome.text, outcome.attempts) == ("succeeded", ANSWER, 2)
    assert len(rig.times("first")) == 1
    assert "the connection to far was lost" in rig.conversations[-1]
    await until(lambda: not host.processes())
