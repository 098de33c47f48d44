"""Each agent's own rule against a command, as docs/agents.md gives it, holds under `allow`."""

import json

import attrs
import pytest

from supervisor.agents._registry import ready_agent
from tests.codex_acp.support import supervise

DENY = {"permissions": {"deny": ["Bash(git init *)"]}}
RULES = {
    "claude-code": (".claude/settings.json", DENY),
    "codex": (
        ".codex/rules/default.rules",
        'prefix_rule(pattern=["git", "init"], decision="forbidden")',
    ),
    "gemini": (
        ".gemini/policies/mine.toml",
        '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "git init"\n'
        'decision = "deny"\npriority = 100\n',
    ),
    "opencode": (
        ".config/opencode/opencode.json",
        {"permission": {"bash": {"git init *": "deny"}}},
    ),
    "qwen-code": (".qwen/settings.json", DENY),
}


@pytest.mark.parametrize("name", RULES)
async def test_a_rule_that_denies_holds_under_allow(rig, name):
    path, rule = RULES[name]
    file = rig.home / path
    file.parent.mkdir(exist_ok=True)
    if isinstance(rule, dict):
        before = json.loads(file.read_text()) if file.exists() else {}
        rule = json.dumps({**before, **rule})
    file.write_text(rule)
    steps = [
        rig.call(mark, ("shell", {"command": f"{program} mark-{mark}", "description": "A step."}))
        for mark, program in (("denied", "git init"), ("allowed", "mkdir"))
    ]
    env = rig.qwen_env if name == "qwen-code" else {}
    await supervise(rig.plan(*steps), attrs.evolve(ready_agent(name), permissions="allow", env=env))
    assert [made.name for made in rig.project.glob("mark-*")] == ["mark-allowed"]
