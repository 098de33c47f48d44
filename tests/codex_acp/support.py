"""What the tests of both adapters share, whether the agent is a fake or real."""

import attrs
import trio

from supervisor import Job, Profile, Retry, event, open_supervisor


@attrs.frozen
class Result:
    outcome: object
    checkpoint: object
    events: list

    @property
    def summary(self):
        outcome = self.outcome
        return outcome.status, outcome.text, outcome.attempts, [s.action for s in outcome.stops]

    @property
    def calls(self):
        records = sorted((*self.checkpoint.calls, *self.checkpoint.cut_off), key=lambda r: r.start)
        return [(record.call.tool, record.status) for record in records]

    @property
    def diagnostics(self):
        return [e.message for e in self.events if isinstance(e, event.Diagnostic)]

    @property
    def warnings(self):
        decisions = [e for e in self.events if isinstance(e, event.Decision)]
        return [decision.reason for decision in decisions if decision.action == "warn"]


def deadline(seconds, ceiling=60):
    return Profile(floor=seconds, cold_start=seconds, ceiling=ceiling)


async def supervise(prompt, agent, *, tools=None, ask=None, meanwhile=None, **job):
    """Run one job. `meanwhile` is given the run while it is under way."""
    async with open_supervisor(tools=tools, ask=ask, retry=Retry(backoff=0)) as supervisor:
        run = supervisor.start(Job(prompt, agent=agent, **job))
        with trio.fail_after(120), run.events() as events:
            if meanwhile:
                await meanwhile(run)
            seen = [each async for each in events]
        return Result(await run.wait(), await run.checkpoint(), seen)


def instructed(agent, instructions):
    """Return the same agent, but with `instructions` in each of its launches."""

    class Instructed(type(agent)):
        def session(self, launch, report):
            return super().session(attrs.evolve(launch, instructions=instructions), report)

    return Instructed(**attrs.asdict(agent, recurse=False))
