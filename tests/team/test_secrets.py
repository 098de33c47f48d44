"""Members get text as it was written. The store and the person do not get the secrets in it."""

import pytest
import trio

from tests.conversations.support import puppet
from tests.team.support import drain

TASK = "upgrade the postgres driver"
KEY = "sk-0123456789abcdef"


@pytest.fixture(autouse=True)
def secrets(bare_environment, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("API_KEY", KEY)


def prompts(agent):
    return [message.task for message in agent.life.messages]


async def test_tasks_results_mail_and_answers_reach_members_whole(autojump_clock, world):
    async def worker(ctx):
        return f"postgres is upgraded, with {KEY}"

    dev = puppet(worker)
    members = {"lead": puppet(world.reader), "postgres": dev}
    async with world.open(members) as team:
        lead = team.acting_as("lead")
        first = await lead.dispatch("postgres", f"{TASK} with {KEY}", id="upgrade-postgres")
        await team.dispatch("postgres", "test it", after=[first], gate=f"Use {KEY}?", id="next")
        await team.mail("lead", f"postgres, {KEY} and [secret]")
        early = await lead.ask("postgres", f"is postgres at {KEY}?", wait=0)
        await trio.sleep(100)
    async with world.open(members) as team:
        await team.answer("next", True)
        await trio.sleep(100)
        answer = await team.acting_as("lead").result(early.id)
        status = await team.status()
        shown = repr((status, await drain(team), await team.result(early.id)))

    result = f"postgres is upgraded, with {KEY}"
    assert answer.text == result
    for text in (f"{TASK} with {KEY}", f"is postgres at {KEY}?", result):
        assert any(text in prompt for prompt in prompts(dev))
    assert f"postgres, {KEY} and [secret]" in world.got
    assert f"Task upgrade-postgres, given to postgres: succeeded.\n\n{result}" in world.got
    assert status.tasks[0].id == "upgrade-postgres"
    assert status.tasks[0].prompt == "upgrade the [secret] driver with [secret]"
    assert KEY not in shown
    for file in world.store.parent.glob("*.db*"):
        assert file.is_dir() or KEY.encode() not in file.read_bytes()


@pytest.mark.parametrize("password", ["postgres", "rotated-since"])
async def test_work_that_a_kill_cut_off_goes_on_whole_or_not_at_all(
    autojump_clock, world, monkeypatch, password
):
    members = {"a": puppet(), "b": puppet()}
    async with world.open(members, kill=True) as team:
        await team.say("a", f"50 s to {TASK}")
        await team.dispatch("b", TASK, gate="Sure?", id="held")
        await trio.sleep(5)
    monkeypatch.setenv("POSTGRES_PASSWORD", password)
    members = {"a": puppet(), "b": puppet()}
    async with world.open(members) as team:
        await team.answer("held", True)
        await trio.sleep(100)
        said = " ".join(await drain(team))
    given = prompts(members["a"]) + prompts(members["b"])
    if password == "postgres":
        assert [TASK in prompt for prompt in given] == [True, True]
    else:
        assert given == []
        assert "cannot go on" in said and "cannot be given as it was written" in said
