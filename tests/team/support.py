import subprocess
from contextlib import asynccontextmanager

import trio

from supervisor import open_supervisor
from supervisor.team import open_team
from tests.conversations.support import as_a_kill_leaves_it

DAY = 86_400


class World:
    """Lets function agents find the team that is open, across restarts."""

    def __init__(self, folder):
        self.store = folder / "0.db"
        self.kills = 0
        self.got = []

    @asynccontextmanager
    async def open(self, members, *, team=None, kill=False, **options):
        team = {"coordinator": "lead" if "lead" in members else None, **(team or {})}
        async with (
            open_supervisor(store=self.store, **options) as self.sup,
            open_team(self.sup, members, **team) as self.team,
        ):
            yield self.team
            if kill:
                self.kill()

    def kill(self):
        """Whatever is written from now on is lost."""
        self.kills += 1
        self.store = as_a_kill_leaves_it(self.store, self.store.with_name(f"{self.kills}.db"))

    def me(self, ctx):
        return self.team.acting_as(ctx.env["SUPERVISOR_ADDRESS"])

    async def reader(self, ctx):
        """An agent that deals with one batch in each turn."""
        await trio.sleep(1)
        if batch := await self.me(ctx).read():
            await self.me(ctx).ack(batch.id)
            self.got += [mail.text for mail in batch.mail]
        return "done"

    async def member(self, address):
        return next(m for m in (await self.team.status()).members if m.address == address)

    async def tasks(self):
        return {task.id: task.state for task in (await self.team.status()).tasks}


async def drain(team):
    texts = []
    while batch := await team.read():
        texts += [mail.text for mail in batch.mail]
        await team.ack(batch.id)
    return texts


@asynccontextmanager
async def until_killed(argv):
    """A `supervisor serve` that is ready, and gets SIGKILL when the block ends."""
    process = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE)
    try:
        while b"serving" not in (said := await process.stdout.receive_some()):
            assert said
        yield process
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            async with process.stdout:
                print(b"".join([chunk async for chunk in process.stdout]).decode())
