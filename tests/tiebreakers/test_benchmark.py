import json

import trio
from click.testing import CliRunner

from supervisor import Verdict
from supervisor._cli import cli
from supervisor.tiebreakers import benchmark
from tests.real_agents.mock_model import MockModel


async def test_a_tiebreaker_that_always_waits_gets_half():
    async def patient(overdue):
        return Verdict("extend", "why not")

    calls = await benchmark(patient)
    assert len({call.command for call in calls}) == 32
    assert sum(call.is_spared == call.is_healthy for call in calls) == 16


async def test_a_failure_or_a_late_answer_spares_nothing(autojump_clock):
    async def broken(overdue):
        if "kubectl" in overdue.input["command"]:
            await trio.sleep(31)
            return Verdict("extend", "too late")
        raise RuntimeError("no")

    calls = await benchmark(broken)
    assert not any(call.is_spared for call in calls)
    assert {call.problem for call in calls} == {"it failed: no", "it did not answer in 30 s"}


def test_the_command_names_what_the_configs_tiebreaker_misses(tmp_path):
    def judge(conversation):
        action = "extend" if "terraform" in conversation else "kill"
        return {"text": json.dumps({"action": action, "reason": "a guess"})}

    with MockModel(None, aside=judge) as model:
        config = tmp_path / "config.toml"
        config.write_text(f'[tiebreaker]\nkind = "anthropic"\nbase_url = "{model.url}"\n')
        printed = CliRunner().invoke(cli, ["tiebreaker", "--config", str(config)]).stdout
    assert "spared 1 of 16 healthy" in printed and "let 16 of 16 hung" in printed
    assert printed.count("missed:") == 15 and "terraform" not in printed
