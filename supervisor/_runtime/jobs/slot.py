"""The place of one agent: at most one live process, and the conversation that it can resume."""

import functools
import os

import attrs
import trio

from ..._core.outcome import Outcome
from ..._os import tree
from ..._os.child import mark_for
from ...agents import Agent, Launch, ProcessAgent
from ..live.agent import Assignment, LiveAgent, Placement
from ..live.reporter import Reporter
from ..services import Services
from .handle import JobHandle


class AgentSlot:
    """Starts and ends the agents of one job, so that two of them never overlap.

    A job owns its slot. A conversation has a `PooledSlot`, which its jobs take in turn.
    """

    keeps_process = False

    def __init__(
        self,
        services: Services,
        nursery: trio.Nursery,
        key: str,
        *,
        conversation_id: str | None,
        may_have_leftovers: bool,
    ) -> None:
        """`may_have_leftovers` says that a supervisor which died may have left processes here."""
        self._services = services
        self._nursery = nursery
        self.mark: str = mark_for(key)
        self._may_have_leftovers = may_have_leftovers
        self.agent: LiveAgent | None = None
        """The latest agent, which may have closed."""
        self.conversation_id = conversation_id

    @property
    def live(self) -> LiveAgent | None:
        if self.agent and not self.agent.closing:
            return self.agent
        return None

    async def claim(self, handle: JobHandle) -> None:
        """Wait until this job may use the slot."""

    def release(self, handle: JobHandle) -> None:
        """Called when a job is over, whether or not it ever got the slot."""

    async def recap(self) -> str:
        """Return what an agent that starts without its history should know of earlier jobs."""
        return ""

    async def history(self) -> tuple[tuple[str, Outcome], ...]:
        """Return the earlier jobs' prompts with their outcomes, oldest first."""
        return ()

    async def end_leftovers(self, agent: Agent) -> None:
        is_real = isinstance(agent, ProcessAgent) and not self._services.clock.simulated
        if self._may_have_leftovers and is_real:
            await tree.end_marked(self.mark)
        self._may_have_leftovers = False

    async def occupy(
        self, agent: Agent, launch: Launch, project: str, assignment: Assignment
    ) -> LiveAgent:
        """Return the live agent, which is started if there is none."""
        # A key that was set for the tiebreaker must not move the jobs to its account.
        key = self._services.tiebreaker_key
        if key and key in os.environ and not self.live:
            would_bill = functools.partial(agent.would_bill, key, launch)
            if await self._services.clock.run_blocking(would_bill):
                launch = attrs.evolve(launch, withheld=(key,))
        while self.agent and self.agent.closing and not self.agent.closed.is_set():
            await self.agent.closed.wait()
        if live := self.live:
            return live
        launch = attrs.evolve(
            launch,
            mark=self.mark,
            clock_jumps=self._services.clock.jumps,
            is_attended=self._services.requests.is_for_every_agent,
        )
        placement = Placement(
            project=project,
            keeps_process=self.keeps_process,
            on_change=self.changed,
            find_assignment=self.find_assignment,
        )
        live = LiveAgent(self._services, agent, launch, placement, assignment)
        live.attach(agent.session(launch, Reporter(self._services, live, self.remember)))
        self.agent = live
        # `vacate` waits for the agent to close, so its task must start even if we are cancelled.
        with trio.CancelScope(shield=True):
            await self._nursery.start(live.run)
        return live

    async def vacate(self) -> None:
        """End the agent, and wait until its whole tree is gone."""
        if agent := self.agent:
            agent.close()
            await agent.closed.wait()

    def remember(self, conversation_id: str) -> None:
        """Called with the agent's own id for the conversation."""
        self.conversation_id = conversation_id

    def changed(self) -> None:
        """Called when the agent's state changes, so that a pool can evict one that is now idle."""

    def find_assignment(self) -> Assignment | None:
        """Return a job to record work that the agent has begun by itself, after its last job."""
        return None
