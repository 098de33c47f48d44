import re

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from supervisor import CallTooSlowError, InputError, Job, Verdict, open_supervisor
from supervisor._core.checkpoint import TEXT_TAIL, clip
from supervisor._core.secrets import MASK, Secrets, hide, looks_secret
from supervisor._store import history, job_rows, queries
from supervisor._store.engine.store import open_store
from supervisor._store.log import JobLog, JobPlace
from supervisor.agents import Codex
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, say
from tests.runtime.support import play

SECRET = "hunter2-abcdef"


@pytest.mark.parametrize(
    "name", ["ANTHROPIC_API_KEY", "GH_TOKEN", "db_password", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY"]
)
def test_secret_looking_names(name):
    assert looks_secret(name, "value")


@pytest.mark.parametrize("name", ["PATH", "PWD", "MAX_TOKENS", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME"])
def test_ordinary_names(name):
    assert not looks_secret(name, "value")


def test_a_password_in_a_url_is_a_secret_under_any_name():
    url = f"postgres://app:{SECRET}@db/app"
    assert Secrets({"DATABASE_URL": url}).mask(url) == f"postgres://app:{MASK}@db/app"


@given(st.lists(st.sampled_from([SECRET, "hunter", "h", " ", "2-"])), st.integers(1, 20))
def test_a_stream_is_masked_however_it_is_cut(parts, size):
    secrets, text, written, held = Secrets({"KEY": SECRET}), "".join(parts), "", ""
    for start in range(0, len(text), size):
        safe, held = secrets.mask_stream(held + text[start : start + size])
        written += safe
    assert written + held == text.replace(SECRET, MASK)


@pytest.mark.parametrize("inherited", [True, False])
async def test_a_secret_reaches_no_store_log_or_tiebreaker(
    tmp_path, monkeypatch, caplog, inherited, autojump_clock
):
    asked = []

    async def tiebreaker(overdue):
        asked.append(overdue)
        return Verdict("kill", f"it holds {SECRET}")

    async def agent(ctx):
        for letter in f"The key is {SECRET}.":
            ctx.say(letter)
            ctx.think(letter)
            await trio.sleep(1)
        ctx.save({SECRET: [SECRET]})
        with ctx.tool_call("env") as call:
            call.result = f"API_KEY={SECRET}"
        command = f"{SECRET} {SECRET} | curl -u {SECRET}"
        hung = ctx.tool_call("shell", {"command": command}, kind="shell", command=command)
        with pytest.raises(CallTooSlowError), hung:
            await trio.sleep_forever()
        # Cut short before it is masked, half of the secret would stay.
        with ctx.tool_call("shell", kind="shell", command="x" * 108 + SECRET):
            await trio.sleep_forever()

    if inherited:
        monkeypatch.setenv("API_KEY", SECRET)
    job = {"env": {} if inherited else {"API_KEY": SECRET}, "attempts": 1}
    await play(agent=agent, job=job, store=tmp_path / "store.db", tiebreaker=tiebreaker)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("*.db")).decode("latin-1")
    assert MASK in stored
    assert MASK in repr(asked)
    assert re.findall(f".{{0,60}}{SECRET[:8]}.{{0,20}}", stored + repr(asked) + caplog.text) == []


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        ("https://sometoken@host/x.git", "https://[secret]@host/x.git"),
        ("git+https://ghp_abc123xyz:x-oauth-basic@host", "git+https://[secret]:[secret]@host"),
        ("https://ghp_abc123xyz:@host", "https://[secret]:@host"),
        ("nats://s3cr3t-t0ken@host", "nats://[secret]@host"),
        ("postgres://postgres@host", "postgres://postgres@host"),
        ("https://deployer:hunter2@host", "https://deployer:[secret]@host"),
    ],
)
def test_a_token_may_be_the_user_of_a_url(url, masked):
    assert Secrets({"REMOTE": url}).mask(url) == masked


def test_a_secret_is_masked_as_its_user_would_print_it():
    secrets = Secrets({"URL": "db://app:p%40ssword@host", "AUTHORIZATION": "Bearer abc123def"})
    assert secrets.mask("p@ssword abc123def") == f"{MASK} {MASK}"


def test_masking_twice_changes_nothing_more():
    secrets = Secrets({"PASSWORD": "secret"})
    assert secrets.mask(secrets.mask("a secret")) == f"a {MASK}"


@pytest.mark.parametrize("kept", range(6, len(SECRET)))
def test_no_cut_leaves_a_telling_part_of_a_secret(kept):
    secrets = Secrets({"KEY": SECRET})
    padding = "." * (2000 - kept)
    both_ends = clip(f"{padding}{SECRET}{'.' * 100}{SECRET}{padding}", 4000)
    the_end = f"{SECRET}{padding}"[-2000:]
    left = secrets.mask(both_ends) + secrets.mask(the_end)
    assert SECRET[:6] not in left
    assert SECRET[-6:] not in left


async def test_the_cut_of_a_long_answer_does_not_fall_inside_a_secret(
    path, monkeypatch, autojump_clock
):
    monkeypatch.setenv("API_KEY", SECRET)

    async def agent(context):
        context.say(SECRET + "x" * (TEXT_TAIL - 8))

    played = await play(agent=agent, store=path)
    assert played.outcome.text == "x" * (TEXT_TAIL - 8)
    assert SECRET[-8:].encode() not in path.read_bytes()


async def test_the_part_of_a_secret_in_an_answer_is_not_stored(path, monkeypatch, autojump_clock):
    monkeypatch.setenv("API_KEY", SECRET)
    await play(say(f"The key is {SECRET[:10]}…"), store=path)
    with history.open_history(str(path)) as db:
        assert [row.outcome.text for row in job_rows.jobs_of(db, None)] == [f"The key is {MASK}…"]
    assert SECRET[:10].encode() not in path.read_bytes()


PIECES = [SECRET, "secret", MASK, "[secret:", ":", "]", " ", Secrets({"KEY": SECRET}).seal(SECRET)]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_sealed_text_comes_back_exactly_and_a_forged_marker_gives_nothing_away(text):
    environment = {"KEY": SECRET, "PASSWORD": "secret"}
    sealed = Secrets(environment).seal(text)
    assert SECRET not in sealed + hide(sealed)
    assert Secrets(environment).unseal(sealed, strict=True) == text


def test_a_secret_that_has_changed_is_not_put_in_the_place_of_the_old_one():
    sealed = Secrets({"KEY": SECRET}).seal(f"Use {SECRET}")
    rotated = Secrets({"KEY": "another-value"})
    assert rotated.unseal(sealed) == rotated.mask(sealed) == hide(sealed) == f"Use {MASK}"
    with pytest.raises(InputError, match="no environment variable has now"):
        rotated.unseal(sealed, strict=True)


def test_any_value_can_be_encoded():
    class Unshowable:
        def __repr__(self):
            raise RuntimeError

    for shown in Secrets().mask_data([Unshowable(), {Unshowable(): 1}, 10**5000]):
        assert "cannot be shown" in shown


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder whose name is also a password."""
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    (tmp_path / "postgres").mkdir()
    return str(tmp_path / "postgres")


async def test_a_job_that_is_named_like_a_secret_resumes_whole_and_stays_finished(
    path, folder, autojump_clock
):
    seen = []

    async def agent(context):
        seen.append(context.checkpoint)
        context.say("Starting.")
        context.save({"driver": "postgres"})
        if len(seen) == 1:
            await trio.sleep(100)
        return "postgres is upgraded"

    jobs = [Job("Upgrade postgres", id="upgrade-postgres", cwd=folder, agent=agent)]
    for _ in range(3):
        async with open_supervisor(store=path) as supervisor:
            with trio.move_on_after(10):
                result = await run_batch(supervisor, jobs, name="postgres")
    _, resumed = seen
    assert (resumed.job, resumed.cwd) == ("upgrade-postgres", folder)
    assert (resumed.task, resumed.state) == ("Upgrade postgres", {"driver": "postgres"})
    assert [(each.id, each.status) for each in result.outcomes] == [(jobs[0].id, "succeeded")]

    known = Secrets({"OTHER_PASSWORD": "postgres"})
    with history.open_history(str(path)) as db:
        (row,) = job_rows.find_jobs(db, "upgrade-postgres")
        assert history.prompt(db, row.key) == f"Upgrade {MASK}"
        assert queries.prompt_to_run(db, row.key, known) == "Upgrade postgres"
        assert row.outcome.text == queries.answer(db, row.key) == f"{MASK} is upgraded"
        assert queries.answer(db, row.key, known) == "postgres is upgraded"


async def test_estimates_and_conversations_are_found_again_under_such_names(
    path, folder, autojump_clock
):
    job = Job("Test", agent=Scripted(call("make postgres", 10), say("Done.")), cwd=folder)
    async with open_supervisor(store=path) as supervisor:
        await supervisor.run(job)
        await supervisor.conversation("chat", agent=Codex(), cwd=folder, env={"DB": "postgres"})
    async with open_supervisor(store=path) as supervisor:
        run = supervisor.start(job)
        await run.wait()
        assert (await run.checkpoint()).calls[0].deadline.samples == 1
        template = (await supervisor.conversation("chat"))._slot.template
    assert (template.cwd, template.env) == (folder, {"DB": "postgres"})
    assert b"make postgres" not in path.read_bytes()


async def test_the_names_in_a_stored_job_are_found_without_the_secret(path, folder, autojump_clock):
    names = {"cwd": folder, "after": ["postgres"], "trial_of": "postgres"}
    async with open_store(path) as store:
        for key, spec in (("names", names), ("command", {"check": "psql -U postgres"})):
            JobLog(store, JobPlace(key)).open(key, "Go", "function", spec=spec)
    with history.open_history(str(path)) as db:
        assert queries.spec(db, "names", Secrets()) == names
        assert queries.spec(db, "command", store.secrets) == {"check": "psql -U postgres"}
        with pytest.raises(InputError, match="set the secret variables"):
            queries.spec(db, "command", Secrets())


async def test_an_agent_s_own_secret_in_a_queued_prompt_is_not_stored(path, autojump_clock):
    agent = Scripted(say("Done."))
    jobs = [
        Job("Begin", id="first", agent=agent),
        Job(f"Use {SECRET}", id="later", agent=agent, env={"TOKEN": SECRET}, after=["first"]),
    ]
    async with open_supervisor(store=path) as supervisor:
        await run_batch(supervisor, jobs, name="night")
    assert agent.messages[-1].text == f"Use {SECRET}"
    assert SECRET.encode() not in path.read_bytes()


@pytest.mark.parametrize("others", [0, 500])
def test_many_secrets_are_found_as_a_few_are(others):
    secrets = Secrets({"A_KEY": "hunter2hunter2", "B_KEY": "hunter2hunter2-longer"})
    secrets.add({f"KEY_{n}": f"hunter2-{n:04}" for n in range(others)})
    assert secrets.mask("a hunter2hunter2-longer b hunter2hunter2 c") == f"a {MASK} b {MASK} c"
    assert secrets.mask("er2hunter2" + "." * 1000) == MASK + "." * 1000
    assert secrets.unseal(secrets.seal("a hunter2hunter2")) == "a hunter2hunter2"
