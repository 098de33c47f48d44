"""The first answer is not always the end."""

from supervisor import Limits, event
from supervisor.testing import background, call, crash, say, stall
from tests.runtime.support import play


def liveness(played):
    return [changed.liveness for changed in played.of(event.Background)]


async def test_an_idle_server_is_ended_after_the_answer_and_the_job_succeeds(autojump_clock):
    played = await play(background("npm start"), call("curl", 100), say("It serves."))
    outcome = played.outcome
    assert (outcome.status, outcome.ended_background) == ("succeeded", ("npm start",))
    assert (outcome.elapsed, outcome.stops) == (160, ())
    assert (liveness(played), played.states[-2]) == (["monitoring", None], "monitoring")


async def test_a_background_shell_that_works_runs_on(autojump_clock):
    outcome = (await play(background("make", 500, looks="working"), say("Started."))).outcome
    assert (outcome.status, outcome.ended_background, outcome.elapsed) == ("succeeded", (), 503)


async def test_but_only_to_its_ceiling(autojump_clock):
    outcome = (await play(background("spin", looks="working"), say("Started."))).outcome
    assert (outcome.ended_background, outcome.elapsed) == (("spin",), 3600)


async def test_an_answer_stands_if_the_total_passes_while_we_linger(autojump_clock):
    steps = background("spin", looks="working"), say("Started.")
    outcome = (await play(*steps, limits=Limits(total=200))).outcome
    assert (outcome.status, outcome.text, outcome.elapsed) == ("succeeded", "Started.", 200)


async def test_a_background_shell_does_not_excuse_a_silent_model(autojump_clock):
    played = await play(background("npm start"), stall(), say("Done."))
    assert played.when("interrupt") == [900]


async def test_a_job_waits_for_its_subagent(autojump_clock):
    played = await play(background("review", 400, kind="agent"), say("Launched."))
    assert (played.outcome.status, played.outcome.elapsed) == ("succeeded", 403)
    assert (liveness(played), played.actions) == (["working", None], [])


async def test_a_hung_subagent_is_stopped(autojump_clock):
    played = await play(background("review", kind="agent"), say("Launched."))
    assert (played.when("stop"), played.records[0].status) == ([900], "stopped")


async def test_the_agents_death_clears_all_and_the_note_names_the_subagent(autojump_clock):
    steps = background("audit the docs", kind="agent"), call(), crash(), say("Done.")
    played = await play(*steps)
    assert liveness(played) == ["working", None]
    assert "audit the docs" in played.agent.messages[1].text
