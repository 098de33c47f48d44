"""A programmer's slip is named at once, and never hangs or spends attempts."""

import functools
import sys
from datetime import datetime
from pathlib import Path

import pytest
import trio

from supervisor import InputError, Job, Limits, Profile, Retry, Verdict, open_supervisor
from supervisor.agents import AgentError, ClaudeCode
from supervisor.batch import BatchSettings, run_batch
from supervisor.team import open_team
from supervisor.testing import (
    Scripted,
    background,
    call,
    chatter,
    crash,
    fail,
    hang,
    say,
    stall,
    think,
)
from tests.runtime.support import play


@pytest.mark.parametrize(
    "given",
    [{"retry": {"attempts": 2}}, {"limits": {"total": 5}}, {"pool": 3}, {"tools": {"shell": 5}}],
)
async def test_a_setting_of_the_wrong_type(given):
    with pytest.raises(InputError, match=f"^{next(iter(given))}.* must be a "):
        await play(**given)


async def test_an_argument_of_the_wrong_type():
    async with open_supervisor() as supervisor:
        with pytest.raises(InputError, match="job must be a Job"):
            await supervisor.run("hi")
        with pytest.raises(InputError, match=r"jobs\[0\] must be a Job"):
            await run_batch(supervisor, ["hi"], name="b")
        with pytest.raises(InputError, match="members must be a Mapping"):
            async with open_team(supervisor, ["a"]):
                pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: Job(None),
        lambda: Scripted("hi"),
        lambda: Scripted(say),
        lambda: Scripted([say("hi")]),
        lambda: call(looks="busy"),
        lambda: stall(yields_to="kill"),
        lambda: background("server", kind="daemon"),
        lambda: fail("overloaded"),
    ],
)
def test_a_job_or_script_that_makes_no_sense(make):
    with pytest.raises(InputError, match="must be"):
        make()


async def takes_nothing():
    pass


@pytest.mark.parametrize(
    ("agent", "message"),
    [(lambda ctx: "done", "must be an async function"), (takes_nothing, "must take one argument")],
)
async def test_a_function_that_is_no_agent_is_not_retried(agent, message, autojump_clock):
    outcome = (await play(agent=agent)).outcome
    assert outcome.cause.kind == "launch" and message in outcome.cause.message
    assert outcome.attempts <= 1


async def test_an_adapter_that_fails_before_its_first_attempt_still_gives_an_outcome():
    class Broken(Scripted):
        provider = property(lambda self: 1 / 0)

    assert "ZeroDivisionError" in (await play(agent=Broken())).outcome.cause.message


@pytest.mark.parametrize(
    "given",
    [
        {"id": 123},
        {"check": Path("check.sh")},
        {"check": lambda answer: True},
        {"check": ["pytest", 3]},
        {"cwd": 3},
        {"model": 3},
        {"resume": 3},
        {"env": {"PORT": 80}},
        {"env": ["A=1"]},
        {"args": [3]},
        {"after": 3},
        {"images": [None]},
        {"attempts": "3"},
        {"attempts": 2.5},
        {"limits": 5},
        {"scrub_env": "no"},
        {"agent": "codex"},
    ],
    ids=lambda given: next(iter(given)),
)
def test_a_job_that_could_not_run_is_refused_by_the_name_of_its_field(given):
    with pytest.raises(InputError, match=next(iter(given))):
        Job("Go", **given)


def test_paths_and_wrapped_functions_are_no_mistakes():
    async def check(wanted, answer):
        return answer == wanted

    assert Job("Go", check=["sh", Path("check.sh")]).check == ["sh", "check.sh"]
    assert Job("Go", check=functools.partial(check, "ok"), images=[Path("a")]).images == ("a",)


@pytest.mark.parametrize(
    "make",
    [
        lambda: AgentError("rate_limit", "429"),
        lambda: AgentError("provider", "429", resets_at="soon"),
        lambda: Limits(total=None),
        lambda: Limits(cost="1"),
        lambda: Job("Go", limits={"total": "1"}),
        lambda: ClaudeCode(fallback="codex"),
        lambda: ClaudeCode(fallback=["codex"]),
        lambda: ClaudeCode(env={"PORT": 80}),
        lambda: ClaudeCode(model=3),
        lambda: ClaudeCode(command=3),
        lambda: ClaudeCode(sandbox="no"),
        lambda: Profile(learn="no"),
        lambda: Retry(attempts=2.5),
        lambda: BatchSettings(worktrees="no"),
        lambda: Verdict("extnd", "why"),
        lambda: Job("Go", agent=test_paths_and_wrapped_functions_are_no_mistakes),
        lambda: Job("Go", check=trio.sleep_forever),
        lambda: call("make", "60"),
        lambda: call(60),
        lambda: stall(-1),
        lambda: crash("x"),
        lambda: chatter(10, every=0),
    ],
)
def test_a_bad_value_is_refused_where_it_is_written(make):
    with pytest.raises(InputError):
        make()


@pytest.mark.parametrize(
    "given",
    [
        {"ask": print},
        {"tiebreaker": print},
        {"on_checkpoint": 3},
        {"wall_clock": 3},
        {"store": 3},
        {"wall_clock": datetime.now},
        {"ask": trio.sleep_forever},
    ],
)
async def test_a_hook_that_could_not_be_called(given):
    with pytest.raises(InputError, match=f"^{next(iter(given))} must "):
        await play(**given)


async def fails_as_it_is_cancelled(_):
    async def child():
        try:
            await trio.sleep_forever()
        finally:
            raise OSError("it could not close")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(child)
        await trio.sleep_forever()


async def exits(_):
    sys.exit(2)


async def fails_a_test(_):
    pytest.fail("no")


@pytest.mark.parametrize("code", [fails_as_it_is_cancelled, exits, fails_a_test])
@pytest.mark.parametrize("role", ["agent", "check", "ask", "tiebreaker", "on_checkpoint"])
async def test_whatever_an_apps_code_raises_harms_no_other_job(autojump_clock, role, code):
    agent = Scripted(call("rm", needs_permission=True), hang(), call(), say("ok"))
    own = {"agent": agent, "attempts": 1, "limits": {"total": 5_000}}
    hooks = {}
    (own if role in ("agent", "check") else hooks)[role] = code
    async with open_supervisor(**hooks) as supervisor:
        other = supervisor.start(Job("Go", agent=Scripted(think(6_000), say("ok"))))
        outcome = await supervisor.run(Job("Go", **own))
    assert other.outcome.status == "succeeded"
    assert (outcome.status == "failed") == (role in ("agent", "check"))


def test_ctrl_c_inside_an_agent_is_no_success():
    async def agent(_):
        raise KeyboardInterrupt

    async def main():
        async with open_supervisor() as supervisor:
            runs.append(supervisor.start(Job("Go", agent=agent)))

    runs = []
    with pytest.raises(BaseExceptionGroup):
        trio.run(main)
    assert runs[0].outcome.status == "interrupted"
