"""The real Codex, with its default sandbox, the user's hooks, and a provider's errors."""

import json
import subprocess

import pytest
import trio

from supervisor.agents import Codex
from tests.codex_acp.support import deadline, supervise
from tests.real_agents.rig import ANSWER

CODEX = Codex(permissions="allow")
FINISHED = ("succeeded", ANSWER, 1, [])
CLEANS_UP = "trap 'echo >cleaned-up; exit' TERM; echo >began; sleep 600 & wait # mark-hang"


@pytest.fixture(autouse=True)
def default_sandbox(rig):
    config = rig.home / ".codex/config.toml"
    config.write_text(config.read_text().replace('sandbox_mode = "danger-full-access"\n', ""))


def configure(rig, *, top="", tables=""):
    config = rig.home / ".codex/config.toml"
    config.write_text(f"{top}\n{config.read_text()}\n{tables}")


def hook(rig, event, body):
    """Add a hook, and trust it as its user would."""
    (rig.home / ".codex/hooks.json").write_text(json.dumps({"hooks": rig.hooks(event, body)}))
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "t", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(rig.project)]}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["codex", "app-server"], **pipes) as codex:
        print(*map(json.dumps, requests), sep="\n", file=codex.stdin, flush=True)
        reply = next(line for line in map(json.loads, codex.stdout) if line.get("id") == 2)
    [found] = reply["result"]["data"][0]["hooks"]
    table = f"[hooks.state.{json.dumps(found['key'])}]"
    configure(rig, tables=f'{table}\ntrusted_hash = "{found["currentHash"]}"')


def writes(rig):
    return rig.plan(rig.call("write", ("shell", {"command": "echo x > mark-write"})))


def was_written(rig):
    return (rig.project / "mark-write").exists()


async def test_allow_lifts_its_default_sandbox_and_changes_no_setting(rig):
    before = (rig.home / ".codex/config.toml").read_text()
    result = await supervise(writes(rig), CODEX)
    assert (result.summary, was_written(rig)) == (FINISHED, True)
    assert (rig.home / ".codex/config.toml").read_text() == before
    assert result.outcome.model == "mock-model"


async def test_it_may_still_write_after_a_resume(rig):
    first = await supervise(rig.plan(task="task-first"), CODEX)
    await supervise(writes(rig), CODEX, resume=first.outcome.conversation_id)
    assert was_written(rig)


async def test_a_sandbox_that_the_user_chose_stays_and_is_mentioned(rig):
    configure(rig, top='sandbox_mode = "read-only"')
    result = await supervise(writes(rig), CODEX)
    assert not was_written(rig)
    assert any("read-only" in message for message in result.warnings)


async def test_with_no_policy_its_default_sandbox_stays(rig):
    await supervise(writes(rig), Codex())
    assert not was_written(rig)


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
async def test_deny_holds_where_its_settings_would_not_ask(rig, sandbox):
    configure(rig, top=f'sandbox_mode = "{sandbox}"\napproval_policy = "never"')
    result = await supervise(writes(rig), Codex(permissions="deny"))
    assert (result.outcome.status, was_written(rig)) == ("blocked", False)


async def test_what_a_person_allows_is_done(rig):
    async def person(request):
        return True

    result = await supervise(writes(rig), Codex(permissions="ask"), ask=person)
    assert (result.summary, was_written(rig)) == (FINISHED, True)


@pytest.mark.parametrize("sandbox", ["", 'sandbox_mode = "workspace-write"'])
async def test_a_stopped_command_gets_sigterm_first(rig, sandbox):
    configure(rig, top=sandbox)
    prompt = rig.plan(rig.call("hang", ("shell", {"command": CLEANS_UP})))
    result = await supervise(prompt, CODEX, tools={"shell": deadline(3)})
    assert result.summary == ("succeeded", ANSWER, 1, ["stop"])
    assert (rig.project / "cleaned-up").exists()


async def test_a_cancelled_jobs_command_gets_sigterm_and_nothing_follows(rig):
    async def cancel(run):
        while not (rig.project / "began").exists():  # noqa: ASYNC110
            await trio.sleep(0.1)
        await trio.sleep(1)
        run.cancel()

    prompt = rig.plan(rig.call("hang", ("shell", {"command": CLEANS_UP})), rig.shell("after"))
    result = await supervise(prompt, CODEX, meanwhile=cancel)
    assert (result.outcome.status, len(rig.conversations)) == ("cancelled", 1)
    assert (rig.project / "cleaned-up").exists()


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ({"status": 400, "code": "billing_hard_limit_reached"}, "login"),
        ({"status": 404, "code": "model_not_found"}, "launch"),
        *(({"status": status}, "provider") for status in (500, 502, 504)),
        (None, "provider"),
    ],
)
async def test_an_error_that_says_nothing_of_the_job(rig, failure, kind):
    configure(rig, tables="request_max_retries = 0\nstream_max_retries = 0")
    if failure is None:
        rig.model.go_down()
    prompt = rig.plan(lambda conversation: failure)
    result = await supervise(prompt, CODEX, attempts=1, limits={"provider_wait": 0})
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", kind)


@pytest.mark.parametrize("when", ["SessionStart", "PostToolUse"])
async def test_a_hook_is_not_silence(rig, when):
    hook(rig, when, "sleep 6")
    result = await supervise(writes(rig), CODEX, limits={"model_silence": 4})
    assert (result.summary, len(rig.times("hook-end"))) == (FINISHED, 1)


async def test_a_prompt_that_a_hook_blocks_is_no_success(rig):
    hook(rig, "UserPromptSubmit", "echo not today >&2; exit 2")
    result = await supervise(writes(rig), CODEX)
    assert (result.outcome.status, result.outcome.cause.kind) == ("failed", "rejected")
    assert "not today" in result.outcome.cause.message
