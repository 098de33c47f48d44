"""An agent that lives in memory and goes through the real runtime."""

import inspect
from collections.abc import Awaitable, Callable
from typing import ClassVar, Literal

import attrs
import trio

from .._core.errors import InputError
from .._core.evidence import ProcessSample, Sample
from ..agents import Agent, Launch, Message, Report, Session
from ..agents._function import InProcessSession
from ..agents._interface import Permissions

Step = Callable[["ScriptedSession"], Awaitable[object]]
Looks = Literal["working", "unknown", "idle"]


@attrs.frozen(init=False)
class Scripted(Agent):
    """Takes its steps in order, and its answer is what it said last.

    After a stop, an interrupt or a crash it goes on with the next step, as a sensible model would.
    Each new message in a conversation runs the script from the top.
    """

    kind: ClassVar[str] = "scripted"

    steps: tuple[Step, ...]
    messages: list[Message] = attrs.field(eq=False, repr=False)
    """Every message that it has been sent."""

    def __init__(self, *steps: Step, permissions: Permissions | None = None) -> None:
        for step in steps:
            if not inspect.iscoroutinefunction(step):
                raise InputError(
                    f'each argument must be a step, such as say("hi"), not {step!r:.60}'
                )
        self.__attrs_init__(steps, [], permissions=permissions)

    def session(self, launch: Launch, report: Report) -> Session:
        return ScriptedSession(self, launch, report)


@attrs.define
class Work:
    """Stands in for a call's processes."""

    looks: Looks
    survives_stop: bool = False
    began: float = attrs.Factory(trio.current_time)
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)


class ScriptedSession(InProcessSession):
    nursery: trio.Nursery

    def __init__(self, agent: Scripted, launch: Launch, report: Report) -> None:
        super().__init__(launch, report)
        self._agent = agent
        self.position = 0
        self.work: dict[str, Work] = {}
        self.survives_interrupt = False
        self.exit_code: int | None = None

    async def run(self) -> None:
        async with trio.open_nursery() as self.nursery:
            await super().run()

    async def take_turn(self, message: Message) -> None:
        self._agent.messages.append(message)
        self.report.conversation(self.launch.resume or "scripted")
        self.position = (message.checkpoint and message.checkpoint.state) or 0
        for step in self._agent.steps[self.position :]:
            self.position += 1
            self.report.save(self.position)
            await step(self)

    async def stop_call(self, id: str, why: str) -> bool:
        if (work := self.work.get(id)) and not work.survives_stop:
            work.scope.cancel()
        return True

    async def interrupt(self) -> bool:
        return self.survives_interrupt or await super().interrupt()

    async def inspect(self, id: str | None) -> Sample | None:
        work = self.work.get(id or "")
        if work is None or work.looks == "unknown":
            return None
        cpu = trio.current_time() - work.began if work.looks == "working" else 0.0
        return (ProcessSample(0, "scripted", cpu),)

    @property
    def returncode(self) -> int | None:
        return self.exit_code
