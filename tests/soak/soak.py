import gc
import itertools
import logging
import os
import random
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil
import trio

from supervisor import Job, Limits, Profile, Retry, open_supervisor
from supervisor.agents import Native
from tests.soak.disk import fill
from tests.soak.nights import Night

AGENT = Native(command=[sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))])
HEALTHY = {"quick": 30, "quiet": 10, "busy": 5, "daemon": 5}
NOISY = {"flood": 4, "garbage": 6, "huge_line": 0.2}
HANGS = {"hang": 6, "stubborn": 3, "deaf": 2}
FATAL = {"crash": 10, "sigstop": 2, "deaf": 2}  # each of these spends an attempt
WEIGHTS = HEALTHY | NOISY | HANGS | FATAL
ATTEMPTS = 3
MEMORY_GROWTH = 1.2


class Soak(logging.Handler):
    def __init__(self, folder, disk, night_disk, seed):
        super().__init__()
        self.folder, self.disk, self.seed = folder, disk, seed
        self.night_disk = night_disk
        self.store = disk / "store.db"
        self.counts, self.problems, self.memory = Counter(), [], []
        self.numbers = itertools.count()

    def emit(self, record):
        if "cannot use the store" not in record.getMessage():
            return
        cause = "locked" if "locked" in record.getMessage() else "full"
        self.counts[f"store: writes refused as {cause}"] += 1

    def expect(self, what, found, wanted):
        if found != wanted:
            self.problems.append(f"{what}: {found!r}, not {wanted!r}")

    def plan(self, number):
        """The steps that a job is given, those that it can take, and the attempts that fail."""
        dice = random.Random(f"{self.seed} {number}")
        steps = dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=dice.randint(1, 5))
        fatal = [index for index, step in enumerate(steps) if step in FATAL][:ATTEMPTS]
        return steps, steps[: fatal[-1] + 1] if len(fatal) == ATTEMPTS else steps, len(fatal)

    async def run(self, seconds, at_once):
        logging.getLogger("supervisor").addHandler(self)
        me, ends = psutil.Process(), trio.current_time() + seconds
        descriptors = me.num_fds()
        async with (
            open_supervisor(
                store=self.store,
                tools={"shell": Profile(floor=4, cold_start=4, ceiling=30)},
                limits=Limits(model_silence=10, total=300),
                retry=Retry(attempts=ATTEMPTS, backoff=0.2),
                seed=self.seed,
            ) as supervisor,
            trio.open_nursery() as background,
        ):
            background.start_soon(self.trouble_the_host)
            background.start_soon(self.sample_memory, me)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.run_nights, ends)
                for _ in range(at_once):
                    nursery.start_soon(self.run_jobs, supervisor, ends)
            background.cancel_scope.cancel()
        self.expect("descriptors", me.num_fds(), descriptors)
        left = [p.cmdline() for p in psutil.process_iter() if p.pid not in (1, me.pid)]
        self.expect("processes left", left, [])
        self.check_store()
        self.check_memory()

    async def run_jobs(self, supervisor, ends):
        while trio.current_time() < ends:
            number = next(self.numbers)
            id, (steps, taken, failures) = str(number), self.plan(number)
            job = Job(" ".join([id, *steps]), id=id, agent=AGENT, cwd=self.folder)
            outcome = await supervisor.run(job)
            what = f"job {job.prompt} ({outcome.cause})"
            if failures == ATTEMPTS:
                self.expect(what, (outcome.status, outcome.attempts), ("failed", ATTEMPTS))
            else:
                found = outcome.status, outcome.attempts, outcome.text
                self.expect(what, found, ("succeeded", failures + 1, f"{id} is done"))
            stopped = [stop.tool for stop in outcome.stops if stop.action == "stop"]
            self.expect(f"{what}, stopped", stopped, [step for step in taken if step in HANGS])
            ledger = trio.Path(self.folder, f"{id}.ledger")
            self.expect(f"{what}, ran", (await ledger.read_text()).split(), taken)
            await ledger.unlink()
            self.counts.update(f"step: {step}" for step in taken)
            self.counts.update(f"rung: {stop.action}" for stop in outcome.stops)
            self.counts.update(["jobs", f"jobs {outcome.status}"])

    async def run_nights(self, ends):
        while trio.current_time() < ends:
            name = f"{self.seed}-{self.counts['nights']}"
            night = Night(self.folder, self.night_disk, name, self.expect)
            await night.run()
            self.counts.update(["nights", f"night: {night.trouble}, {night.ending}"])

    async def trouble_the_host(self):
        dice = random.Random(self.seed)
        for trouble in itertools.cycle([self.lock_store, self.fill_disk, self.stall]):
            await trio.sleep(dice.uniform(5, 15))
            self.counts[f"host: {trouble.__name__}"] += 1
            await trouble(dice.uniform(4, 8))

    async def lock_store(self, seconds):
        with closing(sqlite3.connect(self.store, timeout=30, check_same_thread=False)) as db:
            await trio.to_thread.run_sync(db.execute, "BEGIN IMMEDIATE")
            await trio.sleep(seconds)

    async def fill_disk(self, seconds):
        # An emptied log must grow again, so that the very next write needs space.
        with closing(sqlite3.connect(self.store, timeout=30, check_same_thread=False)) as db:
            await trio.to_thread.run_sync(db.execute, "PRAGMA wal_checkpoint(TRUNCATE)")
        ballast = os.open(self.disk, os.O_TMPFILE | os.O_WRONLY)
        try:
            await trio.to_thread.run_sync(fill, ballast)
            await trio.sleep(seconds)
        finally:
            os.close(ballast)

    async def stall(self, seconds):
        time.sleep(seconds)  # noqa: ASYNC251 - as if the supervisor had been suspended

    async def sample_memory(self, me):
        while True:
            await trio.sleep(2)
            gc.collect()
            self.memory.append(me.memory_info().rss)

    def check_store(self):
        with closing(sqlite3.connect(self.store)) as db:
            self.expect("the store", db.execute("PRAGMA integrity_check").fetchone(), ("ok",))
            stored = dict(db.execute("SELECT id, status FROM jobs"))
        for number in range(self.counts["jobs"]):
            wanted = "failed" if self.plan(number)[2] == ATTEMPTS else "succeeded"
            self.expect(f"job {number} in the store", stored.get(str(number)), wanted)

    def check_memory(self):
        """The first quarter is warm-up. Each figure is a low, since a huge line makes a spike."""
        quarter = max(1, len(self.memory) // 4)
        early, late = min(self.memory[quarter : 2 * quarter]), min(self.memory[-quarter:])
        self.counts["memory: second quarter, MiB"] = early >> 20
        self.counts["memory: last quarter, MiB"] = late >> 20
        self.expect("memory grew", late > MEMORY_GROWTH * early, False)
