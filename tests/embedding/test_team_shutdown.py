"""A team that an app hosts goes on after its supervisor has been shut down."""

import trio

from supervisor import open_supervisor
from supervisor.team import Member, open_team
from supervisor.testing import Scripted, call, say


async def states(team):
    return [task.state for task in (await team.status()).tasks]


async def test_a_task_that_comes_due_in_the_grace_waits_for_the_restart(tmp_path, autojump_clock):
    members = {"coder": Member(Scripted(call("make", 5), say("Fixed.")))}
    async with (
        open_supervisor(store=tmp_path / "db") as supervisor,
        open_team(supervisor, members) as team,
    ):
        for prompt in ("One", "Two"):
            await team.dispatch("coder", prompt)
        await trio.sleep(1)
        await supervisor.shutdown(grace=20)
        await trio.sleep(60)
        assert (await states(team)).count("succeeded") == 1
    async with (
        open_supervisor(store=tmp_path / "db") as supervisor,
        open_team(supervisor, members) as team,
    ):
        await trio.sleep(60)
        assert await states(team) == ["succeeded", "succeeded"]
