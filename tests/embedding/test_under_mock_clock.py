"""What an app's own tests rely on."""

import asyncio
import logging
import sqlite3
import traceback
from contextlib import closing

import attrs
import pytest
import trio

import supervisor as package
from supervisor import InputError, Job, Limits, SupervisorError, aio, open_supervisor
from supervisor._os.git import GitError
from supervisor.agents import AgentError, Function
from supervisor.batch import BatchSettings, run_batch
from supervisor.testing import Scripted, ask, call, fail, hang, say
from supervisor.tiebreakers import OpenAI
from tests.runtime.support import never_returns, play


def verdicts(*values):
    left = list(values)

    async def check(answer):
        check.answers.append(answer)
        if isinstance(value := left.pop(0), Exception):
            raise value
        return value

    check.answers = []
    return check


async def test_a_function_checks_each_answer_and_its_message_reaches_the_agent(autojump_clock):
    check = verdicts(False, AssertionError("the total is wrong"), True)

    async def agent(ctx):
        prompts.append(ctx.prompt)
        return f"try {ctx.attempt}"

    prompts = []
    played = await play(agent=agent, job={"check": check})
    assert (played.outcome.status, played.outcome.attempts) == ("succeeded", 3)
    assert check.answers == ["try 1", "try 2", "try 3"]
    assert "did not pass" in prompts[1] and "the total is wrong" in prompts[2]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda: verdicts(None), "the check did not pass"),
        (lambda: verdicts(KeyError("x")), "the check raised KeyError: 'x'"),
        (lambda: never_returns, "the check did not finish in 600 s"),
    ],
)
async def test_a_function_that_does_not_pass_fails_the_job(autojump_clock, check, message):
    outcome = (await play(say("Done."), job={"check": check(), "attempts": 1})).outcome
    assert (outcome.status, outcome.cause.kind, outcome.cause.message) == (
        "failed",
        "check",
        message,
    )


async def test_a_job_is_not_resumed_without_its_function(tmp_path, autojump_clock):
    agent = Scripted(say("Done."))
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        supervisor.start(Job("Go", id="a", agent=agent, check=never_returns))
        await supervisor.shutdown(grace=5)
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        with pytest.raises(InputError, match="cannot hold the check of a"):
            await supervisor.resume("a", agent=agent)
        run = await supervisor.resume("a", agent=agent, check=(check := verdicts(True)))
    assert (run.outcome.status, check.answers, len(agent.messages)) == ("succeeded", ["Done."], 1)


def test_under_asyncio_a_check_runs_on_the_apps_loop():
    async def check(answer):
        await asyncio.sleep(0)
        return answer == "Done."

    async def main():
        async with aio.open_supervisor() as supervisor:
            return await supervisor.run(Job("Go", agent=Scripted(say("Done.")), check=check))

    assert asyncio.run(main()).status == "succeeded"


async def test_a_new_job_never_takes_the_id_of_a_stored_one(tmp_path, autojump_clock):
    ids = []
    for _ in range(3):
        async with open_supervisor(store=tmp_path / "db") as supervisor:
            ids.append(supervisor.start(Job("Go", agent=Scripted(hang()))).id)
            await supervisor.shutdown(grace=1)
            assert [job.id for job in await supervisor.jobs(status="interrupted")] == ids


async def test_supervisors_with_one_seed_and_one_store_make_different_ids(tmp_path):
    async with (
        open_supervisor(store=tmp_path / "db", seed=1) as one,
        open_supervisor(store=tmp_path / "db", seed=1) as other,
    ):
        job = Job("Go", agent=Scripted(say("ok")))
        assert one.start(job).id != other.start(job).id


@pytest.mark.parametrize("name", ["spare", None])
async def test_a_scripted_fallback_begins_at_its_own_first_step(autojump_clock, name):
    spare = Scripted(call("ls"), say("Spare."), name=name)
    played = await play(
        agent=Scripted(say("Hm."), fail("provider"), name="first", fallback=[spare])
    )
    outcome = played.outcome
    assert (outcome.text, outcome.agent, outcome.calls) == ("Spare.", name or "scripted", 1)
    assert (outcome.elapsed, len(spare.messages), "pause" in played.actions) == (1, 1, False)


async def test_a_function_can_be_a_fallback(autojump_clock):
    async def spare(ctx):
        return "Spare."

    assert (await play(agent=Scripted(fail("login"), fallback=[spare]))).outcome.text == "Spare."


async def test_a_script_asks_a_question(autojump_clock):
    async def person(request):
        return f"{request.question} Blue."

    assert (await play(ask("Which?"), say("ok"), ask=person)).agent.answers == ["Which? Blue."]
    alone = await play(ask("Which?"), say("ok"))
    assert (alone.agent.answers, alone.outcome.refusals) == ([None], ("nobody answered: Which?",))


async def test_a_batchs_permissions_reach_a_script(autojump_clock):
    agent = Scripted(call("rm", needs_permission=True), say("ok"))
    async with open_supervisor() as supervisor:
        jobs, settings = [Job("Go", id="a", agent=agent)], BatchSettings(permissions="allow")
        assert (await run_batch(supervisor, jobs, name="b", settings=settings)).succeeded
    assert len(agent.messages) == 1


@pytest.mark.parametrize("real", [{"check": "true"}, {"worktree": True}])
async def test_what_is_real_is_refused_before_any_agent_runs(autojump_clock, real):
    job = Job("Go", id="a", agent=(agent := Scripted(say("ok"))), **real)
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(job)
        assert (outcome.cause.kind, "MockClock" in outcome.cause.message) == ("launch", True)
        with pytest.raises(InputError, match="MockClock"):
            await run_batch(supervisor, [job], name="b")
    assert agent.messages == []


async def test_git_and_models_are_refused_too(autojump_clock):
    async with open_supervisor() as supervisor:
        for work in (supervisor.diff("a"), supervisor.merge("a", into="b"), supervisor.clean()):
            with pytest.raises(InputError, match="MockClock"):
                await work
    with pytest.raises(InputError, match="MockClock"):
        await play(tiebreaker=OpenAI(model="m", base_url="http://127.0.0.1:1"))


@pytest.mark.parametrize(
    ("own", "kind"),
    [
        (Limits(cost=1), "cap"),
        (attrs.evolve(Limits(cost=1), linger=1), "cap"),
        ({"cost": 1}, "cap"),
        ({"calls": None}, "total"),
        (Limits(calls=9, total=14400), None),  # That is the default, but it was given.
    ],
)
async def test_a_jobs_limits_change_only_those_that_it_gives(autojump_clock, own, kind):
    steps = [call("ls", 20)] * 4
    played = await play(*steps, say("ok"), job={"limits": own}, limits=Limits(calls=2, total=70))
    assert (played.outcome.cause and played.outcome.cause.kind) == kind


async def test_a_runs_events_begin_with_its_first(autojump_clock):
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=Scripted(call("make", 10), say("ok"))))
        await trio.sleep(5)
        whole, rest = run.events(), run.events(since=None)
    assert (await whole.receive()).seq == 1
    assert (await rest.receive()).at == 10


async def test_what_a_function_has_flushed_is_on_disk(tmp_path):
    def on_disk():
        with closing(sqlite3.connect(tmp_path / "db")) as db:
            (head,) = db.execute("SELECT head FROM jobs").fetchone()
            return "charged" in head, db.execute("SELECT count(*) FROM calls").fetchone()[0]

    async def agent(ctx):
        await ctx.flush()
        with ctx.tool_call("charge"):
            ctx.save("charged")
            before = on_disk()
            await ctx.flush()
            return repr([before, on_disk()])

    outcome = (await play(agent=agent, store=tmp_path / "db")).outcome
    assert outcome.text == repr([(False, 0), (True, 1)])


async def test_a_healthy_batch_warns_of_nothing_and_one_that_halts_does(
    tmp_path, caplog, autojump_clock
):
    caplog.set_level(logging.INFO)
    async with open_supervisor(store=tmp_path / "db") as supervisor:
        for _ in range(2):
            await run_batch(supervisor, [Job("Go", id="a", agent=Scripted(say("ok")))], name="b")
        assert "kept from an earlier run" in caplog.text
        assert {record.levelname for record in caplog.records} == {"INFO"}
        jobs = [Job("Go", id=id, agent=Scripted(call(), call(), say("ok"))) for id in "ab"]
        await run_batch(supervisor, jobs, name="c", settings=BatchSettings(calls=1))
    assert [r.levelname for r in caplog.records if "the batch halts" in r.message] == ["WARNING"]


async def test_the_model_of_an_outcome_is_the_one_that_was_asked_for_if_none_is_named():
    async def agent(ctx):
        return "ok"

    assert (await play(agent=Function(agent, model="m"))).outcome.model == "m"


def test_errors_share_a_base_and_show_their_public_names():
    errors = [getattr(package, name)("x") for name in package.__all__ if name.endswith("Error")]
    for error in (*errors, AgentError("login", "x"), GitError("x")):
        assert isinstance(error, SupervisorError)
        path = traceback.format_exception_only(error)[0].partition(":")[0]
        assert "._" not in path and isinstance(error, eval(path, {"supervisor": package}))
