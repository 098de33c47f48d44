import pytest

from supervisor.agents import Acp, Codex
from supervisor.testing import conformance
from tests.codex_acp.scripts import DIE, AcpSession, CodexThread, refuse, serve, sleep


def either(agent, resumed):
    """Scenarios that read alike in both protocols. Each is a script for each launch."""
    begin, pong = agent.begin(), agent.answer()
    return {
        "answer": [begin + pong],
        "echo": [begin + agent.answer("$prompt") + agent.prompted() + agent.answer("$prompt")],
        "call": [begin + agent.run("echo hello") + agent.ran("hello") + pong],
        "failed_call": [begin + agent.run("false") + agent.ran("boom", "failed") + agent.end()],
        "crash": [begin + DIE, resumed + agent.prompted() + pong],
        "mute": [sleep(60)],
    }


def codex_scripts():
    codex = CodexThread()
    begin, pong = codex.begin(), codex.answer()
    asks = codex.run("ls") + codex.ask("item/commandExecution/requestApproval", itemId="call")
    terminated = serve("thread/backgroundTerminals/terminate") + codex.ran(status="failed")
    gone = refuse("thread/resume", -32600, "no rollout found for thread id gone")
    return {
        **either(codex, codex.open("thread/resume")),
        "allowed": [begin + asks + codex.ran() + pong],
        "denied": [begin + asks + codex.ran(status="declined") + codex.answer("refused")],
        "hung_call": [begin + codex.run("hang") + terminated + pong],
        "stall": [
            begin + serve("turn/interrupt") + codex.end("interrupted") + codex.prompted() + pong
        ],
        "cancel": [begin + codex.say("working")],
        "gone": [serve("initialize") + gone, begin + pong],
    }


def acp_scripts():
    acp = AcpSession()
    begin, pong, hello = acp.begin(), acp.answer(), acp.hello(loadSession=True)
    return {
        **either(acp, hello + serve("session/load")),
        "allowed": [begin + acp.permission() + acp.ran() + pong],
        "denied": [begin + acp.permission() + acp.ran(status="failed") + acp.answer("refused")],
        "hung_call": [begin + acp.run("hang") + acp.cancelled() + acp.prompted() + pong],
        "stall": [begin + acp.cancelled() + acp.prompted() + pong],
        "cancel": [begin + acp.say("working") + acp.cancelled()],
        "gone": [hello + refuse("session/load", -32002), begin + pong],
    }


@pytest.mark.parametrize("scenario", conformance.SCENARIOS)
@pytest.mark.parametrize(("cls", "scripts"), [(Codex, codex_scripts), (Acp, acp_scripts)])
async def test_conformance(stage, cls, scripts, scenario):
    await conformance.check(stage.agent(cls, *scripts()[scenario]), scenario, patience=0.3)
