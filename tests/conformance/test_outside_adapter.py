"""The adapter in docs/adding-an-agent.md, loaded from a config as an outside package would be."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor.agents._registry import agent_from
from supervisor.testing import conformance

PAGE = (Path(__file__).parents[2] / "docs/adding-an-agent.md").read_text()
FAKE = """
import json, sys
def emit(**fields): print(json.dumps(fields), flush=True)
scenario = sys.argv[1]
for line in sys.stdin:
    text = json.loads(line)["do"]
    act = "answer" if "<task>" in text else scenario
    if act != "mute": emit(busy=True)
    if act == "crash": sys.exit(1)
    if act in ("mute", "stall"): continue
    if "call" in act:
        emit(running="1", line="echo hello")
        if act == "hung_call": sys.stdin.readline()
        emit(ran="1", code=int(act != "call"), output="hello" if act == "call" else "boom")
    emit(done={"echo": text, "failed_call": None}.get(act, "pong"))
"""


@pytest.fixture
def robot(tmp_path, monkeypatch):
    (source,) = [s for s in re.findall(r"(?s)```python\n(.*?)```", PAGE) if "class Robot" in s]
    (tmp_path / "outside_robot.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda scenario: agent_from(
        {"kind": "outside_robot:Robot", "command": [sys.executable, "-ISc", FAKE, scenario]}
    )
    del sys.modules["outside_robot"]


@pytest.mark.parametrize(
    "scenario", ["answer", "echo", "call", "failed_call", "hung_call", "stall", "crash", "mute"]
)
async def test_it_conforms(robot, scenario):
    await conformance.check(robot(scenario), scenario, patience=0.2)


async def test_an_adapter_that_drops_the_checkpoint_is_caught(robot, monkeypatch):
    async def send(self, message):
        self.write({"do": message.task})

    agent = robot("crash")
    monkeypatch.setattr("outside_robot.RobotSession.send", send)
    with pytest.raises(AssertionError, match="status: 'failed', not 'succeeded'"):
        await conformance.check(agent, "crash")


def test_the_suite_needs_no_test_framework():
    script = "import sys, supervisor.testing.conformance; sys.exit('pytest' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
