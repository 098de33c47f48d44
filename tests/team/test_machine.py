"""Mail under any order of events. Trio runs in a thread, on a clock that moves only when told."""

import math
import queue
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from trio.testing import MockClock, wait_all_tasks_blocked

from supervisor import PoolSettings
from tests.conversations.support import puppet
from tests.team.support import DAY, World

ATTEMPTS = 3
MOODS = ["diligent", "diligent", "ignores", "never acknowledges", "dies at once", "dies in turn"]


class Mailroom(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.world, self.agent = World(self.folder), puppet(self.turn, start_seconds=1)
        self.clock, self.wall = MockClock(), 1e9
        self.mood = "diligent"
        self.sent, self.acknowledged, self.held = [], [], None
        self.owed = False  # whether it has been in good order ever since the last message came
        self.causes = 0  # the events that may each buy one turn
        self.stopped = False
        self.problems = []
        started = queue.Queue()
        self.thread = threading.Thread(
            target=lambda: trio.run(self.main, started, clock=self.clock), daemon=True
        )
        self.thread.start()
        self.token = started.get(timeout=60)
        self.do(trio.lowlevel.checkpoint)

    async def main(self, started):
        self.over, self.ready = False, trio.Event()
        started.put(trio.lowlevel.current_trio_token())
        while not self.over:
            with trio.CancelScope() as self.life:
                async with self.world.open(
                    {"a": self.agent, "b": puppet()},
                    pool=PoolSettings(size=1, idle=100),
                    wall_clock=lambda: self.wall,
                ):
                    self.ready.set()
                    await trio.sleep_forever()

    def do(self, function, *arguments):
        async def step():
            await self.ready.wait()
            held, before = self.held, await self.count_pointers()
            await function(*arguments)
            await wait_all_tasks_blocked()
            if held and held is self.held:
                assert await self.count_pointers() == before

        trio.from_thread.run(step, trio_token=self.token)

    async def count_pointers(self):
        history = await (await self.world.sup.conversation("team/a")).history(10_000)
        return sum(prompt != "/clear" for prompt, _ in history)

    async def pass_time(self, seconds, until=trio.sleep_forever):
        self.clock.autojump_threshold = 0
        with trio.move_on_after(seconds):
            await until()
        self.clock.autojump_threshold = math.inf

    async def restart(self):
        self.world.kill()
        self.ready = trio.Event()
        self.life.cancel()
        await self.ready.wait()

    async def turn(self, ctx):
        await trio.sleep(1)
        if self.mood == "dies in turn":
            self.agent.life.kill()
        elif self.mood != "ignores":
            await self.take()
        await trio.sleep(1)
        if self.mood == "diligent" and self.held:
            await self.confirm()
        return "done"

    async def take(self):
        batch = await self.world.team.acting_as("a").read()
        rest = self.sent[len(self.acknowledged) :]
        texts = [mail.text for mail in batch.mail] if batch else []
        if (
            (self.held and batch != self.held)
            or texts != rest[: len(texts)]
            or (rest and not texts)
        ):
            self.problems.append((batch, self.held, rest))  # an agent's own errors are retried
        self.held = self.held or batch

    async def confirm(self):
        await self.world.team.acting_as("a").ack(self.held.id)
        self.acknowledged += [mail.text for mail in self.held.mail]
        self.held = None
        self.causes += 1

    @rule(size=st.sampled_from([1, 1, 15_000]), twice=st.booleans())
    def send(self, size, twice):
        async def send():
            text = f"{len(self.sent)} {'x' * size}"
            for _ in range(1 + twice):
                await self.world.team.mail("a", text, request=f"r{len(self.sent)}")
            self.sent.append(text)

        self.do(send)
        self.causes += 1
        self.owed = self.mood == "diligent"

    @rule()
    def read(self):
        self.do(self.take)

    @precondition(lambda self: self.held)
    @rule()
    def acknowledge(self):
        self.do(self.confirm)

    @rule()
    def clear(self):
        self.do(self.world.team.say, "a", "/clear")
        self.causes += 2
        self.stopped = False

    @rule()
    def evict(self):
        self.do(self.world.team.say, "b", "3 s in the only place")

    @rule()
    def crash(self):
        self.do(self.restart)
        self.causes += 1

    @rule(seconds=st.sampled_from([0.7, 1.3, 2.5, 12, 500]))
    def time_passes(self, seconds):
        self.do(self.pass_time, seconds)

    @rule(seconds=st.sampled_from([-DAY, -1, DAY]))
    def step_the_wall_clock(self, seconds):
        self.wall += seconds

    @rule(mood=st.sampled_from(MOODS))
    def change_mood(self, mood):
        self.mood, self.agent.life.broken = mood, mood == "dies at once"
        self.owed &= mood == "diligent"

    @rule()
    def stop(self):
        self.do(self.pass_time, 60, lambda: self.world.team.stop("a"))
        self.stopped, self.owed = True, False

    @rule()
    def settle(self):
        """Nothing is stranded, and from then on neither time nor a crash starts the agent."""

        async def check():
            await self.pass_time(DAY)
            member, launches = await self.world.member("a"), len(self.agent.life.launches)
            assert member.unread == len(self.sent) - len(self.acknowledged)
            assert (member.state == "stopped") == self.stopped
            if self.owed and not (self.held or self.stopped):
                assert self.acknowledged == self.sent
            await self.restart()
            await self.pass_time(DAY)
            assert len(self.agent.life.launches) == launches

        self.do(check)

    @invariant()
    def mail_is_whole_and_in_order(self):
        assert not self.problems
        assert self.acknowledged == self.sent[: len(self.acknowledged)]

    @invariant()
    def respawns_are_bounded(self):
        assert len(self.agent.life.launches) <= ATTEMPTS * self.causes

    def teardown(self):
        async def recover():
            await self.world.team.wake("a")
            await trio.sleep(DAY)

        def end():
            self.over = True
            self.life.cancel()

        try:
            self.settle()
            self.change_mood("diligent")
            self.do(self.pass_time, 2 * DAY, recover)
            assert self.acknowledged == self.sent
        finally:
            trio.from_thread.run_sync(end, trio_token=self.token)
            self.thread.join(60)
            shutil.rmtree(self.folder)


@pytest.mark.parametrize("examples", [20, pytest.param(300, marks=pytest.mark.slow)])
def test_no_mail_is_lost_reordered_or_stranded_and_respawns_are_bounded(examples):
    run_state_machine_as_test(
        Mailroom, settings=settings(max_examples=examples, stateful_step_count=30)
    )
