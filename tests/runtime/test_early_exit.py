from typing import ClassVar

import attrs

from supervisor import Job, open_supervisor
from supervisor.agents import Agent, Session


class GoneAtOnce(Session):
    async def run(self):
        pass

    async def send(self, message):
        pass


@attrs.frozen
class EndsAtOnce(Agent):
    kind: ClassVar[str] = "gone-at-once"

    def session(self, launch, report):
        return GoneAtOnce()


async def test_an_agent_that_ends_before_it_is_sent_the_prompt_never_succeeds(autojump_clock):
    # Whether its exit or our prompt comes first is up to the scheduler, so this takes many tries.
    async with open_supervisor() as supervisor:
        for _ in range(20):
            outcome = await supervisor.run(Job("work", agent=EndsAtOnce(), attempts=1))
            assert outcome.status == "failed"
            assert outcome.cause.kind == "startup"
