"""Subscriptions, credit and long conversations, with the real Claude Code and Codex."""

import base64
import json
import time

import attrs
import pytest
from click.testing import CliRunner

from supervisor import Job, Retry, event, open_supervisor
from supervisor._cli import cli
from supervisor.agents import ClaudeCode, Codex, Prices
from supervisor.tiebreakers import Anthropic
from tests.codex_acp.support import supervise
from tests.real_agents.rig import ANSWER
from tests.real_agents.test_batch import run as run_batch

CLAUDE, CODEX = ClaudeCode(permissions="allow"), Codex(permissions="allow")
RESET = int(time.time()) + 4 * 86_400
LIMIT = {"status": 429, "type": "usage_limit_reached", "code": "usage_limit_reached"}
NO_PAUSE = {"attempts": 1, "limits": {"provider_wait": 0}}
each_agent = pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=["claude", "codex"])


@pytest.fixture(autouse=True)
def no_retries(rig, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    change_codex(rig, "wire_api", "request_max_retries = 0\nstream_max_retries = 0\nwire_api")


def change_codex(rig, old, new):
    config = rig.home / ".codex/config.toml"
    config.write_text(config.read_text().replace(old, new))


def log_in(rig):
    """Give both agents a made-up login. Claude Code still has its key."""
    login = {"accessToken": "dummy-login", "expiresAt": RESET * 1000, "subscriptionType": "max"}
    login["scopes"] = ["user:inference", "user:profile"]
    (rig.home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    claims = base64.urlsafe_b64encode(json.dumps({"exp": RESET}).encode()).decode().rstrip("=")
    tokens = dict.fromkeys(("id_token", "access_token", "refresh_token"), f"e30.{claims}.x")
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    (rig.home / ".codex/auth.json").write_text(json.dumps({"tokens": tokens, "last_refresh": now}))
    change_codex(rig, 'env_key = "OPENAI_API_KEY"', "requires_openai_auth = true")


@pytest.fixture
def subscribed(rig, monkeypatch):
    log_in(rig)
    monkeypatch.delenv("ANTHROPIC_API_KEY")


def use_up(rig, share, window="seven_day", extra_usage="allowed"):
    """From now on, each reply says that this share of the week's allowance is gone."""
    claude = {
        "status": "rejected" if share == 1 else "allowed",
        "representative-claim": window,
        "overage-status": extra_usage,
        "reset": RESET,
        "7d-reset": RESET,
        "7d-utilization": share,
    }
    codex = {"used-percent": 100 * share, "window-minutes": 7 * 24 * 60, "reset-at": RESET}
    rig.model.headers = {
        **{f"anthropic-ratelimit-unified-{name}": value for name, value in claude.items()},
        **{f"x-codex-secondary-{name}": value for name, value in codex.items()},
    }


@each_agent
@pytest.mark.parametrize(
    ("failure", "resets_at"),
    [({"status": 500}, None), (LIMIT, RESET)],
    ids=["outage", "limit"],
)
async def test_only_a_usage_limit_lasts_until_the_reset(rig, subscribed, agent, failure, resets_at):
    use_up(rig, 1)
    prompt = rig.plan(rig.shell("one"), lambda conversation: failure)
    cause = (await supervise(prompt, agent, **NO_PAUSE)).outcome.cause
    assert (cause.kind, cause.resets_at) == ("provider", resets_at)


async def test_another_model_takes_over_from_one_that_is_spent(rig, subscribed):
    def refuse_opus(conversation):
        rig.model.headers = {}
        if "opus" in rig.model.requests[-1]["model"]:
            use_up(rig, 1, "seven_day_opus", "rejected")
            return {"status": 429}
        return None

    agent = attrs.evolve(CLAUDE, model="opus", fallback=[attrs.evolve(CLAUDE, model="sonnet")])
    outcome = (await supervise(rig.plan(refuse_opus), agent)).outcome
    assert (outcome.status, "sonnet" in outcome.model) == ("succeeded", True)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("insufficient_quota", "login"),
        ("usage_not_included", "login"),
        ("usage_limit_reached", "provider"),
    ],
)
async def test_codex_without_credit_is_no_outage(rig, name, kind):
    failure = {"status": 429, "type": name, "code": name}
    result = await supervise(rig.plan(lambda conversation: failure), CODEX, **NO_PAUSE)
    assert result.outcome.cause.kind == kind


@each_agent
async def test_a_batch_stops_at_its_share_and_goes_on_with_a_larger(rig, subscribed, agent):
    use_up(rig, 0.6)
    prompt = rig.plan(rig.shell("one"), rig.shell("two"), rig.shell("three"))
    jobs = [Job(prompt, id=id, agent=agent) for id in "ab"]
    result = await run_batch(rig, jobs, jobs=1, allowance=0.5)
    assert "of the 7-day allowance, 60% is gone" in result.halted
    assert [outcome.status for outcome in result.outcomes] == ["interrupted", "pending"]
    assert (await run_batch(rig, jobs, jobs=1, allowance=0.7)).succeeded


async def test_a_cap_on_the_allowance_halts_a_batch_that_a_key_pays_for(rig):
    jobs = [Job(rig.plan(rig.shell("one")), id=id, agent=CLAUDE) for id in "ab"]
    result = await run_batch(rig, jobs, jobs=1, allowance=0.5)
    assert "cannot hold with the API key" in result.halted and not rig.times("one")


@pytest.mark.parametrize(("cap", "status"), [(0.25, "failed"), (0.75, "succeeded")])
async def test_a_cap_on_cost_holds_for_codex_by_its_prices(rig, cap, status):
    agent = attrs.evolve(CODEX, prices=Prices(input=1000, output=2000))  # $0.12 for each reply
    prompt = rig.plan(*(rig.shell(name) for name in ("one", "two", "three", "four")))
    outcome = (await supervise(prompt, agent, limits={"cost": cap})).outcome
    assert outcome.status == status
    assert outcome.cost == pytest.approx(0.12 * outcome.tokens.total / 110)


@pytest.mark.parametrize(
    ("name", "has_login", "account"),
    [
        ("claude-code", False, "the API key from ANTHROPIC_API_KEY"),
        ("claude-code", True, "the API key from ANTHROPIC_API_KEY, and not your subscription"),
        ("codex", False, "its own provider mock"),
        ("codex", True, "a ChatGPT subscription"),
    ],
)
def test_run_and_show_say_which_account_pays(rig, name, has_login, account):
    if has_login:
        log_in(rig)

    def lines(*arguments):
        done = CliRunner().invoke(cli, [*arguments, "--store", str(rig.folder / "s.db")])
        return done.output.splitlines()

    printed = lines("run", rig.plan(), "--agent", name, "--json")
    assert [line for line in printed if "account" in line and line.endswith(account)], printed
    id = next(json.loads(line)["id"] for line in printed if line.startswith("{"))
    assert f"account: {account}" in [line.strip() for line in lines("show", id)]


@pytest.mark.parametrize(
    ("has_login", "variables", "env", "uses_key"),
    [
        (True, {}, {}, False),
        (False, {}, {}, True),
        (True, {"SUPERVISOR_TIEBREAKER_KEY": "dummy-own"}, {}, True),
        (True, {}, {"ANTHROPIC_API_KEY": "dummy"}, True),
    ],
    ids=["login", "no login", "its own key", "the agent's own key"],
)
async def test_the_tiebreakers_key_does_not_displace_a_login(
    rig, monkeypatch, has_login, variables, env, uses_key
):
    if has_login:
        log_in(rig)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    async with open_supervisor(tiebreaker=Anthropic(), retry=Retry(attempts=1)) as supervisor:
        run = supervisor.start(Job(rig.plan(), agent=attrs.evolve(CLAUDE, env=env)))
        with run.events() as events:
            [billed] = [each async for each in events if isinstance(each, event.Billed)]
    assert (run.outcome.status, billed.is_metered) == ("succeeded", uses_key)
    assert {"x-api-key" in request["headers"] for request in rig.model.requests} == {uses_key}


def too_long(agent):
    if agent is CODEX:
        return {"failed": "context_length_exceeded"}
    return {"status": 400, "message": "prompt is too long: 210000 tokens > 200000 maximum"}


@each_agent
@pytest.mark.parametrize("can_compact", [True, False])
async def test_a_full_context_does_not_end_the_job(rig, agent, can_compact):
    def choose(conversation):
        """A history is too long once it has the first call itself, and no summary."""
        is_compacted = "Half is done" in conversation
        asks_for_summary = "<summary>" in conversation or "CHECKPOINT COMPACTION" in conversation
        if asks_for_summary and not is_compacted:
            return {"text": "<summary>Half is done.</summary>"} if can_compact else too_long(agent)
        if not rig.times("big-end"):
            return {"tools": [rig.tool("big")]}
        if rig.times("after-end"):
            return {"text": ANSWER}
        has_call = '"tool_use"' in conversation or '"function_call"' in conversation
        return too_long(agent) if has_call and not is_compacted else {"tools": [rig.tool("after")]}

    rig.model.choose = rig.model.aside = choose
    result = await supervise(rig.plan(), agent)
    actions = [each.action for each in result.events if isinstance(each, event.Decision)]
    assert (result.outcome.status, result.outcome.text) == ("succeeded", ANSWER)
    assert ("start_fresh" in actions) != can_compact
    assert [len(rig.times(mark)) for mark in ("big", "after")] == [1, 1]


@each_agent
async def test_a_task_that_is_too_long_by_itself_is_rejected(rig, agent):
    outcome = (await supervise(rig.plan(lambda conversation: too_long(agent)), agent)).outcome
    assert (outcome.cause.kind, outcome.attempts) == ("rejected", 1)
