import pytest
import trio

from supervisor import CallTooSlowError
from supervisor.agents import Function
from supervisor.testing import conformance


async def obedient(ctx):
    scenario = ctx.task.split()[1]
    if "<task>" in ctx.prompt:
        return "pong"
    match scenario:
        case "echo":
            return ctx.prompt
        case "call" | "allowed" | "denied":
            with ctx.tool_call("sh", kind="shell", command="echo hello") as call:
                if scenario != "call" and not await call.permit():
                    return "refused"
                call.result = "hello"
        case "failed_call":
            with pytest.raises(OSError, match="boom"), ctx.tool_call("sh", kind="shell"):
                raise OSError("boom")
            return None
        case "hung_call":
            with pytest.raises(CallTooSlowError), ctx.tool_call("sh", kind="shell"):
                await trio.sleep_forever()
        case "stall":
            await trio.sleep_forever()
        case "cancel":
            ctx.say("working")
            await trio.sleep_forever()
        case "crash":
            raise RuntimeError("dead")
    return "pong"


@pytest.mark.parametrize("scenario", sorted(conformance.SCENARIOS.keys() - {"mute", "gone"}))
async def test_a_function_conforms(scenario, autojump_clock):
    await conformance.check(Function(obedient), scenario)


@pytest.mark.parametrize("scenario", conformance.SCENARIOS)
async def test_each_check_can_fail(scenario, autojump_clock):
    async def contrary(ctx):
        return "ping"

    with pytest.raises(AssertionError, match="the outcome's"):
        await conformance.check(Function(contrary), scenario)


async def test_an_unknown_scenario_is_refused():
    with pytest.raises(ValueError, match="must be one of answer"):
        await conformance.check(Function(obedient), "nonsense")
