import json

import pytest

from supervisor.tiebreakers import ClaudeCli
from tests.tiebreakers.contract import KILL, Contract, hang


class TestClaudeCli(Contract):
    patience = 3

    @pytest.fixture
    def model(self, rig):
        return rig.model

    @pytest.fixture
    def tiebreaker(self):
        return ClaudeCli()

    async def test_it_takes_nothing_from_the_users_set_up_and_saves_nothing(self, tiebreaker, rig):
        hook = {"hooks": [{"type": "command", "command": f"echo hook 0 >>{rig.log}"}]}
        settings = {"verbose": True, "hooks": {"UserPromptSubmit": [hook]}}
        (rig.home / ".claude/settings.json").write_text(json.dumps(settings))
        (rig.home / ".claude/CLAUDE.md").write_text("Always speak like a pirate.")
        rig.model.aside = lambda _: KILL
        [decision] = await hang(tiebreaker)
        assert decision.verdict.action == "kill"
        assert "haiku" in rig.model.requests[0]["model"]
        assert "pirate" not in json.dumps(rig.model.requests)
        assert not rig.times("hook")
        assert not list(rig.home.glob(".claude/projects/**/*.jsonl"))
