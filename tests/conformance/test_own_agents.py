import sys

import pytest

from supervisor.agents import Command, Native
from supervisor.testing import conformance
from tests.native import obedient
from tests.native.server import Faithful, serving

SHELL = {
    "answer": "echo pong",
    "echo": "cat",
    "stall": "grep -q '<task>' && echo pong || sleep 600",
    "crash": "grep -q '<task>' && echo pong",
    "cancel": "echo working; sleep 600",
}


@pytest.mark.parametrize("scenario", conformance.SCENARIOS)
async def test_native(scenario):
    agent = Native(command=[sys.executable, "-IS", obedient.__file__, scenario])
    await conformance.check(agent, scenario, patience=0.3)


@pytest.mark.parametrize("scenario", conformance.SCENARIOS)
async def test_remote(scenario):
    def reply(message):
        # When a server's agent dies, the server lives to report it.
        death = {"type": "result", "turn": message["turn"], "error": {"message": "it died"}}
        return [death if e["type"] == "error" else e for e in obedient.reply(message, scenario)]

    async with serving(Faithful(reply)) as server:
        await conformance.check(server.agent(), scenario, patience=0.3)


@pytest.mark.parametrize("scenario", SHELL)
async def test_command(scenario):
    await conformance.check(Command(command=["sh", "-c", SHELL[scenario]]), scenario)
