"""A small store with something in every table.

When the format changes, add `python -m tests.store.sample tests/store/fixtures/vN.db`. A fixture
that has been released is never made again.
"""

import os
import sys
from pathlib import Path

import trio
from trio.testing import MockClock

from supervisor import Job, Verdict, open_supervisor
from supervisor._runtime.supervisor import runner_of
from supervisor._store import requests, submissions
from supervisor.agents import Codex
from supervisor.batch import run_batch
from supervisor.team import Member, open_team
from supervisor.testing import Scripted, call, crash, fail, hang, say, spend, think

FIXTURES = Path(__file__).with_name("fixtures")
CWD = "/"
NEW_YEAR = 1_798_761_600
LABELS = {"user": "42"}
LONG_ANSWER = "word " * 1000 + "end"
SECRETS = {"POSTGRES_PASSWORD": "postgres"}
SEALED_PROMPT = "Upgrade postgres"


def jobs():
    learns = [call("make test", 100, looks="working") for _ in range(3)]
    mends = hang("git push"), crash(), think(1), spend(input=9, output=1, cost=0.5), say("Pushed é")
    outlasts = call("second", 2000, looks="working")
    agents = {
        "mended": Scripted(*learns, *mends),
        "refused": Scripted(fail("rejected", "too long")),
        "cut-off": Scripted(call("first", result="one"), outlasts, say("Both")),
    }
    return [Job(f"Do {id}", id=id, agent=agent, cwd=CWD) for id, agent in agents.items()]


def members():
    return {name: Member(Scripted(say(f"I am {name}")), cwd=CWD) for name in ("lead", "coder")}


async def tiebreaker(overdue):
    return Verdict("kill", "it waits for a password")


async def fill(path):
    async with open_supervisor(
        store=path, tiebreaker=tiebreaker, wall_clock=lambda: NEW_YEAR + trio.current_time()
    ) as supervisor:
        with trio.move_on_after(1000):
            await run_batch(supervisor, jobs(), name="night")
        chat = await supervisor.conversation("chat", agent=Scripted(say("Hello")), cwd=CWD)
        await chat.send("Hi").wait()
        await supervisor.conversation("stored", agent=Codex(permissions="deny"), cwd=CWD)
        async with open_team(supervisor, members(), coordinator="lead") as team:
            await team.dispatch("coder", "Fix it", id="fix", request="once")
            await team.dispatch("lead", "Ship it", id="ship", after=["fix"], gate="Ready?")
            await trio.sleep(60)
        await add_what_version_2_holds(supervisor)


async def add_what_version_2_holds(supervisor):
    agent = Scripted(say(LONG_ANSWER))
    job = Job(SEALED_PROMPT, id="labelled", agent=agent, cwd=CWD, env=SECRETS, labels=LABELS)
    runner = runner_of(supervisor)
    handle = runner.start(job)
    await handle.wait()

    store = runner.services.store
    key = handle.place.key
    request = requests.Waiting(
        id="request", job=key, job_id=job.id, batch="gone", tool="Bash", text="ls",
        command="supervisor answer request", asked=NEW_YEAR,
    )  # fmt: skip
    requests.post(store, request)
    run = submissions.Submission(key, "localhost:7233", "default", "flow", "run", NEW_YEAR, True)
    submissions.record(store, run)
    store.write("INSERT INTO recoveries VALUES ('1-0a', 1)")


if __name__ == "__main__":
    fixture = os.path.abspath(sys.argv[1])
    os.chdir(CWD)  # A batch records where it was started.
    trio.run(fill, fixture, clock=MockClock(autojump_threshold=0))
