"""While a batch runs: its hook, its requests, its time limit, and retries by hand."""

import gc
import json
import shlex

import pytest
import trio

from supervisor import Job, Outcome, Retry, open_supervisor
from supervisor._batch import batch as batch_module
from supervisor._batch import hooks
from supervisor._batch.batch import Batch
from supervisor._core.calls import ToolCall
from supervisor._runtime.supervisor import runner_of
from supervisor._store import history, job_rows, requests, retries
from supervisor.batch import BatchSettings, run_batch
from supervisor.testing import Scripted, call, fail, say
from tests.batch.support import Worker, batch, numbered, statuses


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(batch_module, "REQUEST_POLL", 0.02)


class Listener:
    """An `on_event` command that keeps what it is told."""

    def __init__(self, folder):
        self.file = folder / "events"
        self.file.touch()
        self.settings = {"on_event": f"cat >> {shlex.quote(str(self.file))}"}

    @property
    def events(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()]

    async def wait_for(self, kind):
        with trio.fail_after(30):
            while not (found := [event for event in self.events if event["event"] == kind]):  # noqa: ASYNC110
                await trio.sleep(0.01)
        return found[0]


@pytest.fixture
def listener(tmp_path):
    return Listener(tmp_path)


async def test_the_hook_hears_of_a_job_at_once_and_not_again_when_it_is_kept(
    listener, store, monkeypatch
):
    monkeypatch.setenv("MY_TOKEN", "dummy-token-0001")

    async def slow(ctx):
        return (await listener.wait_for("job_ended"))["message"]

    broken = Job("x", id="broken", agent=Scripted(fail("rejected", "no dummy-token-0001")))
    for _ in range(2):
        jobs = [broken, Job("x", id="slow", agent=slow)]
        result = await batch(jobs, store=store, settings=listener.settings)
    assert result.outcomes[1].text == "broken failed: no [secret]"
    told = [(event["job"], event["status"], event["batch"]) for event in listener.events]
    assert told == [("broken", "failed", "b"), ("slow", "succeeded", "b")]
    assert "dummy-token" not in listener.file.read_text()


async def test_the_hook_hears_of_an_outage_once_and_of_the_halt(listener):
    jobs = numbered(
        2, Scripted(*[fail("provider", "overloaded")] * 9), limits={"provider_wait": 0.3}
    )
    options = {"retry": Retry(backoff=0)}
    await batch(jobs, settings={**listener.settings, "jobs": 1}, options=options)
    told = {event["event"]: event["message"] for event in listener.events}
    assert sorted(event["event"] for event in listener.events) == ["halted", "job_ended", "paused"]
    assert "j0 pauses" in told["paused"] and "overloaded" in told["halted"]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("sleep 600", "had yet to finish with 2 of the events"),
        (["no-such-hook"], "the on_event command could not start"),
    ],
)
async def test_a_slow_or_broken_hook_holds_nothing_up(command, complaint, monkeypatch, caplog):
    monkeypatch.setattr(hooks, "LAST_EVENTS", 0.1 if command == "sleep 600" else 30)
    with trio.fail_after(30):
        jobs = numbered(2, Worker(seconds=0))
        assert (await batch(jobs, settings={"on_event": command, "jobs": 1})).succeeded
    assert complaint in caplog.text


def asker(question=None):
    async def ask(session):
        if question:
            answer = await session.report.ask(question)
        else:
            answer = await session.report.permit(ToolCall("1", "Bash", command="rm -r build"))
            session.report.call_ended("1", "ok", "")
        session.report.text(f"got {answer}")

    return Job("x", id="a", agent=Scripted(ask, permissions="ask"))


@pytest.mark.parametrize(
    ("question", "answer", "got"),
    [
        (None, "allow", "got True"),
        (None, "deny", "got False"),
        ("Which?", "the red", "got the red"),
    ],
)
async def test_a_request_comes_with_a_command_that_answers_it(
    question, answer, got, listener, store, look
):
    heard = []
    async with trio.open_nursery() as nursery:
        options = {"store": store, "settings": listener.settings, "on_outcome": heard.append}
        nursery.start_soon(lambda: batch([asker(question)], **options))
        event = await listener.wait_for("request")
        with history.open_history(store) as db:
            [waiting] = requests.waiting(db)
        assert (waiting.text, waiting.command) == (question or "rm -r build", event["command"])
        *_, verb, flag, path, id, _ = shlex.split(event["command"])
        assert (verb, flag, path) == ("answer", "--store", str(store))
        assert await trio.to_thread.run_sync(look, verb, id, answer) == "a has your answer\n"
    assert heard[0].text == got
    with history.open_history(store) as db:
        assert requests.waiting(db) == []


async def test_with_nobody_to_tell_a_request_does_not_wait(store, autojump_clock):
    assert (await batch([asker("Which?")], store=store)).outcomes[0].text == "got None"
    assert trio.current_time() < 10


async def test_a_batchs_total_halts_it_and_the_next_run_goes_on(store, autojump_clock):
    jobs = numbered(3, Scripted(call("first", 10), call("second", 10), say("done")))
    settings = {"jobs": 1, "total": 35}
    result = await batch(jobs, store=store, settings=settings)
    assert statuses(result) == ["succeeded", "interrupted", "pending"]
    assert result.halted == "it reached its total limit of 35 s" and trio.current_time() < 41
    assert "total limit of 35 s" in result.outcomes[1].cause.message
    result = await batch(jobs, store=store, settings=settings)
    assert result.succeeded and result.halted is None
    assert [outcome.attempts for outcome in result.outcomes] == [1, 1, 1]


@pytest.mark.parametrize(("grace", "first"), [(20, "succeeded"), (1, "interrupted")])
async def test_a_shutdown_halts_it_and_skips_nothing(grace, first, autojump_clock):
    jobs = [*numbered(2, worker := Worker()), Job("x", id="x", agent=worker, after="j0")]
    async with open_supervisor() as supervisor, trio.open_nursery() as nursery:

        async def shut_down():
            await trio.sleep(5)
            await supervisor.shutdown(grace=grace)

        nursery.start_soon(shut_down)
        result = await run_batch(supervisor, jobs, name="b", settings=BatchSettings(jobs=1))
    assert statuses(result) == [first, "pending", "pending"]
    assert result.halted == "its supervisor is shutting down"


async def test_a_command_keeps_no_long_answer_once_it_is_printed(store, autojump_clock):
    async def talk(ctx):
        return "x" * 100_000

    for _ in range(2):
        printed = []
        async with open_supervisor(store=store) as supervisor:
            result = await Batch(
                runner_of(supervisor),
                "b",
                numbered(2, talk),
                BatchSettings(),
                on_outcome=printed.append,
                say=print,
                drain=trio.lowlevel.checkpoint,
            ).run()
        assert [len(outcome.text) for outcome in printed] == [100_000] * 2
        assert all(len(outcome.text) < 5_000 for outcome in result.outcomes)
    assert len((await batch(numbered(2, talk), store=store)).outcomes[0].text) == 100_000


async def test_long_answers_are_freed_without_waiting_for_the_collector(autojump_clock):
    async def talk(ctx):
        return "x" * 3_000_000

    def count_answers(outcome):
        outcomes = (each for each in gc.get_objects() if isinstance(each, Outcome))
        alive.append(sum(len(each.text) == 3_000_000 for each in outcomes))

    alive = []
    settings = BatchSettings(jobs=1)
    options = {"on_outcome": count_answers, "say": print, "drain": trio.lowlevel.checkpoint}
    gc.freeze()
    gc.disable()
    try:
        async with open_supervisor() as supervisor:
            await Batch(runner_of(supervisor), "b", numbered(9, talk), settings, **options).run()
    finally:
        gc.enable()
        gc.unfreeze()
    assert 1 <= max(alive) <= 5


def ask_for_retry(store, id):
    """Do as the live view does, and return the key of the job's row."""
    with history.open_history(store) as db:
        key = job_rows.find_jobs(db, id)[0].key
        history.request_retry(db, key)
    return key


async def test_a_retry_that_comes_as_the_last_job_ends_is_run(store, autojump_clock):
    worker = Worker(failing=["task 0"])

    def retry_once(outcome):
        if worker.failing:
            worker.failing.clear()
            ask_for_retry(store, "j0")

    result = await batch(numbered(1, worker, attempts=1), store=store, on_outcome=retry_once)
    assert result.succeeded and worker.runs == {"task 0": 2}


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [("login", {}, "cannot use its account"), ("rejected", {"calls": 1}, "cap on calls")],
)
async def test_a_retry_that_could_not_run_is_left_to_be_refused(
    kind, settings, reason, store, autojump_clock
):
    keys = []
    jobs = numbered(1, Scripted(call(), *[fail(kind, "no")] * 3))
    ask = lambda outcome: keys.append(ask_for_retry(store, "j0"))  # noqa: E731
    result = await batch(jobs, store=store, settings=settings, on_outcome=ask)
    assert statuses(result) == ["failed"] and reason in result.halted
    with history.open_history(store) as db:
        assert not retries.has_begun(db, keys[0])


async def test_a_retry_after_a_failed_dependency_is_left_to_be_refused(store, look, autojump_clock):
    worker = Worker(failing=["a"])
    jobs = [Job("a", id="a", agent=worker, attempts=1), Job("b", id="b", agent=worker, after="a")]
    with trio.move_on_after(5):
        await batch(jobs, store=store)
    look("cancel", "b")
    keys = []

    def ask(outcome):
        if outcome.id == "a":
            keys.append(ask_for_retry(store, "b"))

    assert statuses(await batch(jobs, store=store, on_outcome=ask)) == ["failed", "cancelled"]
    with history.open_history(store) as db:
        assert not retries.has_begun(db, keys[0])
