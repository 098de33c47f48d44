"""What we tell a real agent apart from the prompt reaches its model, beside the user's own."""

import json

import pytest

from supervisor import open_supervisor
from supervisor.agents import ClaudeCode, Codex
from tests.codex_acp.support import instructed, supervise
from tests.real_agents.test_acp_agents import CLAUDE, GEMINI, OPENCODE, QWEN, agent  # noqa: F401
from tests.real_agents.test_acp_hidden_errors import EVERY
from tests.real_agents.test_codex_settings import configure

OURS, THEIRS = "Mind the heron.", "Mind the otter."


def last_request(rig):
    return next(request for request in reversed(rig.model.requests) if request.get("tools"))


async def test_codex_gets_them_as_a_developer_even_after_a_compaction(rig):
    configure(rig, top=f'developer_instructions = "{THEIRS}"')
    async with open_supervisor() as supervisor:
        conversation = await supervisor.conversation("c", agent=instructed(Codex(), OURS))
        for prompt in ("One.", "/compact", "Two."):
            assert (await conversation.send(prompt).wait()).status == "succeeded"
            if prompt != "/compact":
                items = last_request(rig)["input"]
                said = json.dumps([item for item in items if item.get("role") == "developer"])
                assert (said.count(OURS), said.count(THEIRS)) == (1, 1)


@pytest.mark.parametrize("name", [OPENCODE, QWEN, CLAUDE, GEMINI, *EVERY])
async def test_an_acp_agent_gets_them_with_the_prompt(rig, agent):  # noqa: F811
    result = await supervise(rig.plan(), instructed(agent, OURS))
    assert result.outcome.status == "succeeded"
    assert rig.conversations[-1].count(OURS) == 1


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["--append-system-prompt", THEIRS],
        [f"--append-system-prompt={THEIRS}"],
        ["--append-system-prompt-file", "theirs.md"],
    ],
)
async def test_claude_code_gets_them_in_its_system_prompt(rig, args):
    (rig.project / "theirs.md").write_text(THEIRS)
    await supervise(rig.plan(), instructed(ClaudeCode(), OURS), args=args)
    said = json.dumps(last_request(rig)["system"])
    assert (said.count(OURS), said.count(THEIRS)) == (1, bool(args))
