"""A programmer's slip is named at once, and never hangs or spends attempts."""

import pytest

from supervisor import InputError, Job, open_supervisor
from supervisor.batch import run_batch
from supervisor.team import open_team
from supervisor.testing import Scripted, background, call, fail, say, stall
from tests.runtime.support import play


@pytest.mark.parametrize(
    "given",
    [{"retry": {"attempts": 2}}, {"limits": {"total": 5}}, {"pool": 3}, {"tools": {"shell": 5}}],
)
async def test_a_setting_of_the_wrong_type(given):
    with pytest.raises(InputError, match=f"^{next(iter(given))}.* must be a "):
        await play(**given)


async def test_an_argument_of_the_wrong_type():
    async with open_supervisor() as supervisor:
        with pytest.raises(InputError, match="job must be a Job"):
            await supervisor.run("hi")
        with pytest.raises(InputError, match=r"jobs\[0\] must be a Job"):
            await run_batch(supervisor, ["hi"], name="b")
        with pytest.raises(InputError, match="members must be a Mapping"):
            async with open_team(supervisor, ["a"]):
                pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: Job(None),
        lambda: Scripted("hi"),
        lambda: Scripted(say),
        lambda: Scripted([say("hi")]),
        lambda: call(looks="busy"),
        lambda: stall(yields_to="kill"),
        lambda: background("server", kind="daemon"),
        lambda: fail("overloaded"),
    ],
)
def test_a_job_or_script_that_makes_no_sense(make):
    with pytest.raises(InputError, match="must be"):
        make()


async def takes_nothing():
    pass


@pytest.mark.parametrize(
    ("agent", "message"),
    [(lambda ctx: "done", "must be an async function"), (takes_nothing, "must take one argument")],
)
async def test_a_function_that_is_no_agent_is_not_retried(agent, message, autojump_clock):
    outcome = (await play(agent=agent)).outcome
    assert outcome.cause.kind == "launch" and message in outcome.cause.message
    assert outcome.attempts <= 1


async def test_an_adapter_that_fails_before_its_first_attempt_still_gives_an_outcome():
    class Broken(Scripted):
        provider = property(lambda self: 1 / 0)

    assert "ZeroDivisionError" in (await play(agent=Broken())).outcome.cause.message
