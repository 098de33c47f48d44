import attrs
import trio

from supervisor import Job, Outcome, event, open_supervisor
from supervisor.testing import Scripted


@attrs.frozen
class Played:
    outcome: Outcome
    events: list
    agent: object

    def of(self, cls):
        return [e for e in self.events if isinstance(e, cls)]

    @property
    def actions(self):
        return [decision.action for decision in self.of(event.Decision)]

    @property
    def records(self):
        return [ended.record for ended in self.of(event.CallEnded)]

    @property
    def states(self):
        return [changed.state for changed in self.of(event.StateChanged)]

    def when(self, action):
        return [round(d.at, 2) for d in self.of(event.Decision) if d.action == action]


async def play(*steps, agent=None, permissions=None, job=None, **settings):
    """Run one job to its end, and keep all that it gave off."""
    agent = agent or Scripted(*steps, permissions=permissions)
    async with open_supervisor(**settings) as supervisor:
        run = supervisor.start(Job("Do the task", agent=agent, **job or {}))
        with run.events() as events:
            seen = [item async for item in events]
    return Played(run.outcome, seen, agent)


async def never_returns(*_):
    await trio.sleep_forever()
