"""A program that speaks our own protocol on its stdin and stdout."""

from typing import ClassVar, NoReturn

import attrs

from .._core.diagnosis.evidence import Sample
from .._os import tree
from .._os.measuring import TABLE_AGE, measure
from ._interface import AgentError, Launch, Message, Report, Session
from ._native_protocol import Event, NativeProtocol
from ._process import ProcessAgent, ProcessSession


@attrs.frozen(kw_only=True)
class Native(ProcessAgent):
    """A program of your own, in any language, that speaks our native protocol on its standard
    streams.
    """

    kind: ClassVar[str] = "native"

    def session(self, launch: Launch, report: Report) -> Session:
        return NativeSession(self, launch, report)


class NativeSession(NativeProtocol, ProcessSession):
    phase = "waiting for its hello"

    def __init__(self, agent: Native, launch: Launch, report: Report) -> None:
        NativeProtocol.__init__(self, launch, report)
        ProcessSession.__init__(self, agent.child(launch), report)
        self.write(self.hello())

    def write(self, message: object) -> None:
        ProcessSession.write(self, message)

    async def send(self, message: Message) -> None:
        await super().send(self._with_images_in_place(message))

    def greeted(self, hello: Event) -> None:
        super().greeted(hello)
        if not self.is_ready:
            self.ready()

    def receive(self, message: Event) -> None:
        try:
            super().receive(message)
        except AgentError as error:
            self.spawn(_fail, error)  # not from the reader, which must go on draining the pipe

    async def inspect(self, id: str | None) -> Sample | None:
        if id is None:
            return await super().inspect(None)
        return await measure(await self._find(id, TABLE_AGE) or await self._find(id, 0.0))

    async def processes(self, id: str) -> list[tree.Process]:
        return await self._find(id, 0.0)

    async def _find(self, id: str, max_age: float) -> list[tree.Process]:
        """We take the agent's word for a pid only if it is below the agent."""
        pid = self.turn.pids.get(id) if self.turn else None
        if pid is None or pid == self.pid:
            return []
        if found := await self.child.processes(lambda p: p.pid == pid, max_age=max_age):
            return found
        # It shares the agent's POSIX session, so only its descendants are certainly its own.
        everything = await self.child.processes(max_age=max_age)
        return await tree.in_thread(lambda: tree.with_descendants(pid, everything))


async def _fail(error: AgentError) -> NoReturn:
    raise error
