"""The place of one agent: at most one live attempt, and the conversation that it can resume."""

import attrs
import trio

from .._os.child import mark_for
from ..agents import Agent, Launch
from .attempt import Attempt, Hooks
from .desk import Ask
from .journal import Journal
from .run import Run
from .services import Services


class Seat:
    """As it stands, it serves a job. A conversation's seat also queues, and keeps its process."""

    keeps_process = False

    def __init__(self, services: Services, nursery: trio.Nursery, key: str) -> None:
        self._services = services
        self._nursery = nursery
        self.mark = mark_for(key)
        self.attempt: Attempt | None = None
        self.conversation_id: str | None = None
        self.forward: Ask | None = None
        self.may_have_leftovers = False
        """Whether a supervisor that died may have left processes that carry our mark."""

    @property
    def live(self) -> Attempt | None:
        return self.attempt if self.attempt and not self.attempt.closing else None

    async def claim(self, run: Run) -> None:
        """Wait until it is this run's turn."""

    def release(self, run: Run) -> None:
        """The run is over, whether or not its turn ever came."""

    async def recap(self) -> str:
        """What a fresh agent should know of earlier turns."""
        return ""

    async def occupy(self, agent: Agent, launch: Launch, journal: Journal) -> Attempt:
        """The live attempt, or a new one. Two never overlap."""
        while self.attempt and self.attempt.closing and not self.attempt.closed.is_set():
            await self.attempt.closed.wait()
        attempt = self.live
        if attempt is None:
            hooks = Hooks(self.remember, self.changed, self.unprompted)
            launch = attrs.evolve(launch, mark=self.mark)
            attempt = self.attempt = Attempt(self._services, agent, launch, journal, hooks)
            with trio.CancelScope(shield=True):  # it only hands over, and `vacate` counts on it
                await self._nursery.start(attempt.run)
        attempt.hooks.forward = self.forward
        return attempt

    async def vacate(self) -> None:
        if attempt := self.attempt:
            attempt.end()
            await attempt.closed.wait()

    def remember(self, conversation_id: str) -> None:
        assert self.attempt is not None
        self.conversation_id = self.attempt.journal.conversation_id = conversation_id
        self.attempt.journal.changed()

    def changed(self) -> None:
        """The attempt's state has."""

    def unprompted(self) -> None:
        """The agent has begun to work while no run is open."""
