"""An agent that lives in memory and goes through the real runtime."""

import inspect
import itertools
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, ClassVar

import attrs
import trio

from .._core.diagnosis.evidence import Sample
from .._core.errors import InputError
from .._runtime.jobs.spec import AgentLike
from .._runtime.spacing import SHORTEST_STEP
from ..agents import Agent, Launch, Message, Report, Session
from ..agents._function import InProcessSession
from ..agents._interface import Permissions, as_agents
from ._looks import FINDINGS, Looks, sample_of

Step = Callable[["ScriptedSession"], Awaitable[object]]
"""One thing that a `Scripted` agent does. The functions of this module make them."""


@attrs.frozen(init=False)
class Scripted(Agent):
    """Takes its steps in order. Its answer is all that it says after its last call.

    After a stop, an interrupt or a crash it goes on with the next step, as a sensible model would.
    In a conversation, `next_turn` divides the script into one part for each message, and the last
    part serves all later messages. `permissions`, `name` and `fallback` are as for any
    `~supervisor.agents.Agent`, and a scripted fallback begins at its own first step.
    """

    kind: ClassVar[str] = "scripted"
    needs_history: ClassVar[bool] = True

    steps: tuple[Step, ...] = attrs.field(alias="_steps")
    """Its script."""
    messages: list[Message] = attrs.field(eq=False, repr=False, alias="_messages")
    """Every message that it has been sent."""
    answers: list[str | None] = attrs.field(eq=False, repr=False, alias="_answers")
    """What each `ask` was answered, or None where nobody answered."""
    _rank: int = attrs.field(default=0, eq=False, repr=False, alias="_rank")
    """Its place among a job's agents, by which it tells its own saved position from another's."""

    def __init__(
        self,
        *steps: Step,
        permissions: Permissions | None = None,
        name: str | None = None,
        fallback: Iterable[AgentLike] = (),
        **fields: Any,
    ) -> None:
        for step in steps:
            if not inspect.iscoroutinefunction(step):
                raise InputError(
                    f'each argument must be a step, such as say("hi"), not {step!r:.60}'
                )
        # `attrs.evolve` passes every field, so that a copy shares the original's lists.
        fields = {"_steps": steps, "_messages": [], "_answers": [], **fields}
        ranked = [_at_rank(agent, rank) for rank, agent in enumerate(as_agents(fallback), 1)]
        self.__attrs_init__(permissions=permissions, name=name, fallback=ranked, **fields)

    @property
    def provider(self) -> str:
        """Scripted agents that have the same name share a provider, and are paused together."""
        return f"{self.kind} {self.name}"

    def session(self, launch: Launch, report: Report) -> Session:
        return ScriptedSession(self, f"steps of agent {self._rank}", launch, report)


def _at_rank(agent: Agent, rank: int) -> Agent:
    changes: dict[str, Any] = {"_rank": rank} if isinstance(agent, Scripted) else {}
    return attrs.evolve(agent, **changes)


async def end_of_turn(session: "ScriptedSession") -> None:
    """This step is never taken. It marks where one part of a script ends."""


def _part(steps: tuple[Step, ...], turn: int) -> list[Step]:
    parts: list[list[Step]] = [[]]
    for step in steps:
        if step is end_of_turn:
            parts.append([])
        else:
            parts[-1].append(step)
    return parts[min(turn, len(parts) - 1)]


@attrs.define
class Work:
    """Stands in for a call's processes."""

    looks: Looks
    seconds: float
    survives_stop: bool = False
    position: int = 0
    """Its place among all that its session has begun."""
    began: float = attrs.Factory(trio.current_time)
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    foreground: trio.CancelScope | None = None
    """Cancelling this hands the call back. Only a shell call has one."""

    async def finish_in_background(self) -> None:
        """Of the steps that end together, the foreground's is first, and the rest are in order."""
        await trio.sleep_until(self.began + self.seconds + self.position * SHORTEST_STEP)


class ScriptedSession(InProcessSession):
    nursery: trio.Nursery
    reports_endings = True

    def __init__(self, agent: Scripted, state_key: str, launch: Launch, report: Report) -> None:
        super().__init__(launch, report)
        self.agent: Scripted = agent
        self._state_key = state_key
        self._begun = itertools.count(1)
        self.position: int = 0
        self.work: dict[str, Work] = {}
        self.survives_interrupt = False
        self.exit_code: int | None = None

    async def run(self) -> None:
        async with trio.open_nursery() as self.nursery:
            await super().run()

    async def take_turn(self, message: Message) -> None:
        self.agent.messages.append(message)
        if message.about_background:
            # A sensible model waits for work that will end, and has nothing to add to other news.
            if "WAIT" in message.text:
                will_end = any(work.seconds < math.inf for work in self.work.values())
                self.report.text("WAIT" if will_end else "DONE")
            return
        self.report.conversation(self.launch.resume or "scripted")
        state = message.checkpoint and message.checkpoint.state
        self.position = state.get(self._state_key, 0) if isinstance(state, dict) else 0
        for step in _part(self.agent.steps, len(message.history))[self.position :]:
            self.position += 1
            self.report.save({self._state_key: self.position})
            await step(self)

    @property
    def step_id(self) -> str:
        """In a conversation, the same step of an earlier turn may still have work running."""
        id = f"step-{self.position}"
        while id in self.work:
            id += "'"
        return id

    def begin(self, id: str, work: Work) -> Work:
        self.work[id] = work
        work.position = next(self._begun)
        # A script with only the three plain looks is never sent a message that it does not expect.
        self.takes_questions |= work.looks in FINDINGS
        return work

    def can_hand_back(self, id: str) -> bool:
        work = self.work.get(id)
        return work is not None and work.looks in FINDINGS and work.foreground is not None

    async def hand_back(self, id: str, why: str) -> bool:
        if (work := self.work.get(id)) and work.foreground:
            work.foreground.cancel()
        return True

    async def stop_call(self, id: str, why: str) -> bool:
        if (work := self.work.get(id)) and not work.survives_stop:
            work.scope.cancel()
        return True

    async def interrupt(self) -> bool:
        return self.survives_interrupt or await super().interrupt()

    async def inspect(self, id: str | None) -> Sample | None:
        work = self.work.get(id or "")
        if work is None:
            return None
        return sample_of(work.looks, trio.current_time() - work.began)

    @property
    def returncode(self) -> int | None:
        return self.exit_code
