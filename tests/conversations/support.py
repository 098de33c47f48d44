"""An agent in memory whose processes a test can count, break and kill."""

import contextlib
import sqlite3
from typing import ClassVar

import attrs
import trio

from supervisor.agents import Agent, AgentError
from supervisor.agents._function import Context, FunctionSession


async def echo(ctx):
    """Takes as many seconds as its task's first word says, if that is a number."""
    first = ctx.task.split()[0]
    ctx.say("on it")
    if first.isdigit():
        await trio.sleep(int(first))
    return f"did {ctx.task}"


@attrs.define(eq=False)
class Life:
    function: object = echo
    start_seconds: float = 0
    broken: bool = False
    """Whether it dies before it takes a message."""
    forgets: bool = False
    launches: list = attrs.Factory(list)
    messages: list = attrs.Factory(list)
    live: list = attrs.Factory(list)
    histories: int = 0

    def kill(self):
        for session in self.live:
            session.scope.cancel()


@attrs.frozen
class Puppet(Agent):
    kind: ClassVar[str] = "puppet"

    life: Life = attrs.field(factory=Life, kw_only=False)

    def session(self, launch, report):
        return PuppetSession(self.life, launch, report)


def puppet(function=echo, *, permissions=None, **life):
    return Puppet(Life(function, **life), permissions=permissions)


class PuppetSession(FunctionSession):
    def __init__(self, life, launch, report):
        super().__init__(None, launch, report)
        self.life, self.history, self.scope = life, launch.resume, trio.CancelScope()

    async def run(self):
        life = self.life
        life.launches.append(self.launch)
        life.live.append(self)
        try:
            with self.scope:
                await trio.sleep(life.start_seconds)
                if self.history and life.forgets:
                    raise AgentError("conversation_gone", "no such conversation")
                if not life.broken:
                    await super().run()
        finally:
            life.live.remove(self)

    async def take_turn(self, message):
        self.life.messages.append(message)
        if self.history is None or message.task == "/clear":
            self.life.histories += 1
            self.history = f"history-{self.life.histories}"
        self.report.conversation(self.history)
        if message.is_command:
            return None
        return await self.life.function(Context(self, message))


def as_a_kill_leaves_it(store, copy):
    """Copy only what has been committed, with an owner that has gone."""
    with (
        contextlib.closing(sqlite3.connect(store)) as old,
        contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as new,
    ):
        old.backup(new)
        new.execute("UPDATE conversations SET owner_started = 0")
    return copy
