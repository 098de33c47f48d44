import re

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from supervisor import CallTooSlowError, Verdict
from supervisor._core.secrets import MASK, Secrets, looks_secret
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
