from contextlib import asynccontextmanager

import attrs
import trio
import trio.testing

from supervisor import Job, Retry, Supervisor, open_supervisor
from tests.native.server import Server, serving

PATIENT = {"model_silence": 1e6, "total": 1e6}


async def until(condition):
    with trio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.005)


@attrs.frozen
class Rig:
    supervisor: Supervisor
    server: Server
    guard: trio.CancelScope

    def start(self, agent=None, **settings):
        return self.supervisor.start(Job("Work", agent=agent or self.server.agent(), **settings))

    async def skip(self, seconds):
        """Let the traffic settle, and move the test's MockClock on."""
        await trio.testing.wait_all_tasks_blocked(0.02)
        self.guard.deadline += seconds
        trio.lowlevel.current_clock().jump(seconds)


@asynccontextmanager
async def open_rig(server=None, tls=None, **settings):
    """Another remote job is in mid-turn throughout, and must come to no harm."""
    with trio.fail_after(60) as guard:
        async with (
            serving(server or Server(), tls) as server,
            serving(Server()) as other,
            open_supervisor(retry=Retry(backoff=0), **settings) as supervisor,
        ):
            bystander = supervisor.start(Job("Stand by", agent=other.agent(), limits=PATIENT))
            peer = await other.accept()
            turn = await peer.begin()
            yield Rig(supervisor, server, guard)
            await peer.say("result", 2, turn=turn, text="unharmed")
            outcome = await bystander.wait()
            assert (outcome.text, outcome.attempts, outcome.stops) == ("unharmed", 1, ())
