"""What a release stored opens, whole, in every later one."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import trio
from click.testing import CliRunner

from supervisor import Job, Tokens, open_supervisor
from supervisor._cli import cli
from supervisor._core.secrets import Secrets
from supervisor._store import history, job_rows, queries
from supervisor._store.engine.schema import connect
from supervisor._store.engine.tables import MIGRATIONS
from supervisor.agents import Codex
from supervisor.batch import run_batch
from supervisor.team import open_team
from supervisor.testing import Scripted, call
from tests.store import sample


@pytest.fixture(params=sorted(sample.FIXTURES.glob("v*.db")), ids=lambda path: path.stem)
def store(request, tmp_path):
    return shutil.copy(request.param, tmp_path / "store.db")


def look(store, *arguments):
    argv = [*arguments, "--store", str(store)]
    return CliRunner().invoke(cli, argv, standalone_mode=False, catch_exceptions=False).stdout


def rows(store):
    with closing(sqlite3.connect(store)) as db:
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for (name,) in names}


def test_each_version_has_a_fixture():
    names = {path.stem for path in sample.FIXTURES.glob("v*.db")}
    assert names == {f"v{number}" for number in range(1, len(MIGRATIONS) + 1)}


def test_the_latest_fixture_has_the_tables_that_a_new_store_gets(tmp_path):
    def tables(path):
        with closing(connect(str(path))) as db:
            return sorted(map(tuple, db.execute("SELECT name, sql FROM sqlite_master")))

    latest = shutil.copy(sample.FIXTURES / f"v{len(MIGRATIONS)}.db", tmp_path)
    assert tables(latest) == tables(tmp_path / "new.db")


def test_version_2_keeps_labels_long_answers_and_sealed_prompts(tmp_path):
    with history.open_history(shutil.copy(sample.FIXTURES / "v2.db", tmp_path)) as db:
        (row,) = job_rows.select_jobs(db, labels=sample.LABELS)
        assert row.outcome.text == sample.LONG_ANSWER
        assert queries.prompt_to_run(db, row.key, Secrets(sample.SECRETS)) == sample.SEALED_PROMPT


def test_no_row_is_lost_and_every_job_can_be_read(store):
    before = rows(store)
    before.pop("checkpoints", None)  # Nothing ever read these copies of a job's own row.
    assert all(before.values())
    assert look(store, "report", "--html").count("it waits for a password") > 0
    assert rows(store).items() >= before.items()

    with closing(sqlite3.connect(store)) as db:
        keys = [key for (key,) in db.execute("SELECT key FROM jobs")]
    shown = [json.loads(look(store, "show", key, "--json")) for key in keys]
    for part in ("attempts", "calls", "decisions"):
        assert sum(len(job[part]) for job in shown) == before[part]


async def test_its_batch_goes_on(store, autojump_clock):
    jobs = sample.jobs()
    async with open_supervisor(store=store) as supervisor:
        mended, refused, resumed = (await run_batch(supervisor, jobs, name="night")).outcomes
    assert (mended.text, mended.attempts, mended.calls) == ("Pushed é", 2, 4)
    assert (mended.tokens, mended.cost) == (Tokens(9, 1), 0.5)
    (stop,) = mended.stops
    assert (stop.elapsed, stop.evidence.state, stop.verdict.action) == (135, "idle", "kill")
    assert (refused.cause.kind, refused.cause.message) == ("rejected", "too long")
    assert (resumed.status, resumed.text, resumed.attempts) == ("succeeded", "Both", 1)
    assert [len(job.agent.messages) for job in jobs] == [0, 0, 1]
    checkpoint = jobs[2].agent.messages[0].checkpoint
    assert [record.result for record in checkpoint.calls] == ["one"]
    assert [record.call.command for record in checkpoint.cut_off] == ["second"]


async def test_its_estimates_hold(store, autojump_clock):
    async with open_supervisor(store=store) as supervisor:
        run = supervisor.start(Job("Test", agent=Scripted(call("make test")), cwd=sample.CWD))
        await run.wait()
        deadline = (await run.checkpoint()).calls[0].deadline
    assert (deadline.basis, deadline.samples) == ("learned", 3)
    assert deadline.seconds == pytest.approx(425)


async def test_its_conversations_go_on(store, autojump_clock):
    async with open_supervisor(store=store) as supervisor:
        chat = await supervisor.conversation("chat", agent=Scripted())
        assert [(said, outcome.text) for said, outcome in await chat.history()] == [("Hi", "Hello")]
        assert chat.status.conversation_id == "scripted"
        stored = await supervisor.conversation("stored")
        assert stored._slot.template.agent == Codex(permissions="deny")


async def test_its_team_goes_on(store, autojump_clock):
    async with (
        open_supervisor(store=store) as supervisor,
        open_team(supervisor, sample.members(), coordinator="lead") as team,
    ):
        assert await team.dispatch("coder", "Fix it", id="fix", request="once") == "fix"
        assert any("I am coder" in mail.text for mail in (await team.read()).mail)
        await team.answer("ship", True)
        await trio.sleep(60)
        tasks = [(task.id, task.result) for task in (await team.status()).tasks]
    assert tasks == [("fix", "I am coder"), ("ship", "I am lead")]
