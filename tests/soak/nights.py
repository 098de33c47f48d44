"""Batches of the real command, one after another, each with trouble for its store and its end.

Whatever is drawn, each job's agent must run once with its exact prompt, and no key may be stored.
"""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import AsyncExitStack, closing

import trio

from tests.soak.disk import fill

CONFIG = """
[agents.sh]
kind = "command"
command = ["sh", "-c", 'eval "$(head -n 1)"']
env = {AGENT_TOKEN = "%s"}
[batch]
stagger = 0
min_disk_mb = 0
min_memory_mb = 0
"""
# Each of these is drawn as a password, and is also in the night's ids, paths and prompts.
WORDS = ("postgres", "secret", "succeeded", "supervisor", "worker-1", "status")
TROUBLES = ("none", "locked", "full", "deleted")
ENDINGS = ("finishes", "SIGINT", "SIGTERM", "SIGKILL")
JOBS = 3
PATIENCE = 120


class Night:
    """One batch, in folders of its own. Its store is on `disk`, which it may fill."""

    def __init__(self, folder, disk, name, expect):
        dice = random.Random(name)
        self.word = dice.choice(WORDS)
        self.trouble = dice.choice(TROUBLES)
        self.ending = dice.choice(ENDINGS)
        self.ids = [f"upgrade-{self.word}-{number}" for number in range(JOBS)]
        # The trouble begins in one job's check, and the batch is stopped in that or a later one.
        self.troubled, self.stopped = sorted(dice.choices(self.ids, k=2))
        self.key = f"key-{dice.getrandbits(96):x}"
        self.folder = folder / self.word
        self.data = disk / self.word
        self.store = self.data / "store" / "store.db"
        # With the home on the same disk, there is no other place for what does not fit.
        self.home = dice.choice([self.folder, self.data]) / "home"
        self._expect = expect
        self._name = f"night {name} ({self.word}, {self.trouble}, {self.ending})"

    def expect(self, what, found, wanted):
        self._expect(f"{self._name}, {what}", found, wanted)

    async def run(self):
        self.prepare()
        try:
            with trio.move_on_after(PATIENCE) as patience:
                await self.run_with_trouble()
                await self.run_again()
            self.expect("ran out of time", patience.cancelled_caught, False)
        finally:
            shutil.rmtree(self.folder)
            shutil.rmtree(self.data)

    def prepare(self):
        for folder in (self.folder, self.data, self.home):
            folder.mkdir()
        (self.folder / "config.toml").write_text(CONFIG % self.key)
        jobs = [
            {
                "id": id,
                "prompt": f"echo {id} {self.key} >> ledger; echo {id} is done with {self.key}",
                "check": f"touch {id}.checking; until test -e {id}.go; do sleep 0.05; done",
            }
            for id in self.ids
        ]
        (self.folder / "jobs.jsonl").write_text("".join(f"{json.dumps(job)}\n" for job in jobs))

    async def batch(self, task_status=trio.TASK_STATUS_IGNORED):
        command = [sys.executable, "-m", "supervisor", "batch", "jobs.jsonl", "--jobs", "1"]
        options = ["--agent", "sh", "--config", "config.toml", "--store", self.store, "--json"]
        env = {**os.environ, "HOME": str(self.home), "POSTGRES_PASSWORD": self.word}
        with open(self.folder / "out", "w") as out, open(self.folder / "err", "w") as err:  # noqa: ASYNC230
            await trio.run_process(
                [*command, *options],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                check=False,
                task_status=task_status,
            )

    async def run_with_trouble(self):
        async with AsyncExitStack() as until_it_has_exited, trio.open_nursery() as nursery:
            process = await nursery.start(self.batch)
            for id in self.ids:
                await until_it_exists(self.folder / f"{id}.checking", process)
                if id == self.troubled:
                    await self.begin_trouble(until_it_has_exited, process)
                if id == self.stopped and self.ending != "finishes":
                    process.send_signal(signal.Signals[self.ending])
                    break
                (self.folder / f"{id}.go").touch()
        if self.ending == "finishes":
            self.expect(f"its exit ({self.stderr})", process.returncode, 0)
        else:
            self.expect("exited 0 with work left", process.returncode == 0, False)
        self.expect(f"a traceback ({self.stderr})", "Traceback" in self.stderr, False)
        self.check_that_no_key_is_stored()

    async def begin_trouble(self, stack, process):
        if self.trouble == "deleted":
            # The supervisor may make a lock file meanwhile, which keeps its folder in being.
            shutil.rmtree(self.store.parent, ignore_errors=True)
            await until_it_exists(self.store, process)
            return
        db = sqlite3.connect(self.store, timeout=30, check_same_thread=False)
        stack.enter_context(closing(db))
        if self.trouble == "locked":
            await trio.to_thread.run_sync(db.execute, "BEGIN IMMEDIATE")
        elif self.trouble == "full":
            # An emptied log must grow again, so that the very next write needs space.
            await trio.to_thread.run_sync(db.execute, "PRAGMA wal_checkpoint(TRUNCATE)")
            ballast = os.open(self.data, os.O_TMPFILE | os.O_WRONLY)
            stack.callback(os.close, ballast)
            await trio.to_thread.run_sync(fill, ballast)

    async def run_again(self):
        for id in self.ids:
            (self.folder / f"{id}.go").touch()
        async with trio.open_nursery() as nursery:
            process = await nursery.start(self.batch)
        self.expect(f"its second exit ({self.stderr})", process.returncode, 0)
        ran = (self.folder / "ledger").read_text().splitlines()
        self.expect("ran", ran, [f"{id} {self.key}" for id in self.ids])
        outcomes = map(json.loads, (self.folder / "out").read_text().splitlines())
        found = sorted((each["id"], each["status"], "is done" in each["text"]) for each in outcomes)
        self.expect("outcomes", found, [(id, "succeeded", True) for id in self.ids])
        self.check_that_no_key_is_stored()

    def check_that_no_key_is_stored(self):
        files = [*self.data.rglob("*"), *self.home.rglob("*"), self.folder / "out"]
        key = self.key.encode()
        leaks = [str(file) for file in files if file.is_file() and key in file.read_bytes()]
        self.expect("files with the key", leaks, [])

    @property
    def stderr(self):
        return (self.folder / "err").read_text()[-1000:]


async def until_it_exists(path, process):
    while not path.exists() and process.returncode is None:  # noqa: ASYNC110
        await trio.sleep(0.05)
