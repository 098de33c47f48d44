"""What needs neither Temporal's SDK nor its server. tests/temporal has the rest."""

import json
import subprocess
import sys

import attrs
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Checkpoint, InputError, Job, Limits, Outcome, Retry, open_supervisor
from supervisor._cli._config import parse_config
from supervisor._core.calls import CallRecord, ToolCall
from supervisor._core.secrets import Secrets
from supervisor._os import lease as process_lease
from supervisor._temporal import payloads
from supervisor._temporal.hold import Hold
from supervisor._temporal.link import Unreachable
from supervisor._temporal.orders import OnWorker, order_for
from supervisor._temporal.payloads import Completion, Order, Progress, unpack
from supervisor.agents import Function

WITHOUT_SDK = (
    "import sys; sys.modules['temporalio'] = None; from supervisor._cli import main; main()"
)


@pytest.mark.parametrize("command", [["worker"], ["batch", "jobs.jsonl"]])
def test_a_missing_extra_gets_one_line(tmp_path, command):
    (tmp_path / "jobs.jsonl").write_text('{"id": "a", "prompt": "p"}\n')
    argv = [sys.executable, "-c", WITHOUT_SDK, *command, "--temporal", "127.0.0.1:1"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    line = "supervisor: --temporal needs an extra: pip install 'trio-agent-supervisor[temporal]'\n"
    assert (done.returncode, done.stdout, done.stderr) == (2, "", line)


def test_one_machine_never_imports_the_sdk(tmp_path):
    (tmp_path / "jobs.jsonl").write_text('{"id": "a", "prompt": "p", "agent": "cat"}\n')
    (tmp_path / "c.toml").write_text(
        '[agents.cat]\nkind = "command"\ncommand = ["cat"]\n[temporal]\nnamespace = "n"\n'
    )
    argv = [sys.executable, "-X", "importtime", "-m", "supervisor", "batch", "jobs.jsonl"]
    done = subprocess.run([*argv, "--config=c.toml"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert "supervisor._runtime" in done.stderr and "temporalio" not in done.stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"heartbeat_timeout": 2}, "heartbeat_timeout must be from 15"),
        ({"heartbeat_timeout": float("nan")}, "heartbeat_timeout must be from 15"),
        ({"task_queue": " "}, "cannot be empty"),
        ({"tls_cert": "a.pem"}, "go together"),
        ({"tls": False, "tls_ca": "a.pem"}, "would do nothing"),
        ({"api_key": "sk"}, "did you mean api_key_env"),
    ],
)
def test_bad_settings_are_named(table, message):
    with pytest.raises(InputError, match=message):
        parse_config({"temporal": table})


def test_an_order_has_the_jobs_limits_over_the_submitters():
    job = Job("p", id="a", agent=OnWorker(name="x"), limits={"total": 5}, check="true")
    order = order_for(job, Limits(total=9, cost=2), Retry(attempts=1))
    order = unpack(payloads.pack_order(order), Order)
    sent = order.job_for({"x": job.agent}.get)
    assert (sent.agent.name, sent.limits, sent.attempts) == ("x", {"total": 5, "cost": 2}, 1)
    assert sent.check == "true"
    plain = order_for(attrs.evolve(job, limits={}, check=["a", "b"]), Limits(), Retry())
    sent = plain.job_for(lambda name: job.agent)
    assert (sent.limits, sent.attempts, sent.check) == ({}, None, ["a", "b"])


@pytest.mark.parametrize(
    ("job", "message"),
    [({"prompt": "é" * 300_000}, "over the limit"), ({"env": {"KEY": "k"}}, "worker's own config")],
)
def test_what_cannot_travel_is_refused(job, message):
    job = Job(**{"prompt": "p", "id": "a", "agent": OnWorker(name=None), **job})
    with pytest.raises(InputError, match=message):
        payloads.pack_order(order_for(job, Limits(), Retry()))


@given(st.tuples(st.text(), st.text()), st.tuples(st.text(), st.text()))
def test_workflow_ids_differ_as_their_jobs_do(one, other):
    assert (payloads.workflow_id(*one) == payloads.workflow_id(*other)) == (one == other)
    assert payloads.workflow_id("a/b", "c") != payloads.workflow_id("a", "b/c")
    assert len(payloads.workflow_id(one[0] * 500, one[1] * 500).encode()) < 1000


KEYS = st.sampled_from([*attrs.fields_dict(Order), *attrs.fields_dict(Progress), "job", "task"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(), lambda x: st.lists(x) | st.dictionaries(KEYS, x)
)


@given(JSON, st.sampled_from([Order, Progress, Completion]))
def test_any_payload_is_read_or_refused(data, cls):
    try:
        assert isinstance(unpack(data, cls), cls)
    except InputError as error:
        assert "cannot read" in str(error)


@pytest.mark.parametrize("letter", ["x", "😀", "\ud800"])
def test_huge_work_fits_and_keeps_the_newest_calls(letter):
    big, secrets = letter * 20_000, Secrets({"API_KEY": "hunter22"})
    calls = tuple(
        CallRecord(ToolCall(str(n), "sh", {"a": big}, command=f"{n} hunter22 {big}"), "ok", big)
        for n in range(3000)
    )
    whole = Checkpoint("a", big, big * 50, big * 50, calls, calls[:500], state=[big] * 9)
    data = payloads.pack_progress(Progress(checkpoint=whole), secrets)
    text = json.dumps(data, separators=(",", ":"))
    assert len(text) <= payloads.MAX_HEARTBEAT and "hunter22" not in text
    kept = unpack(data, Progress).checkpoint.calls
    assert [r.call.id for r in kept] == [r.call.id for r in calls[-len(kept) :]]
    assert len(kept) > 20 and kept[-1].result

    data = payloads.pack_completion(
        Completion(Outcome("a", "failed", f"first{big * 200}last")), secrets
    )
    data = data["outcome"]
    assert len(json.dumps(data, separators=(",", ":"))) <= payloads.MAX_PAYLOAD
    assert data["text"].startswith("first") and data["text"].endswith("last")


@attrs.define
class FakeTask:
    order: dict
    progress: dict | None = None
    timeout: float = 60.0
    answer: str = "go on"  # or "cancel", "let go", "refuse" or "silence"
    beats: list = attrs.Factory(list)
    result: dict | None = None
    handed_back: str | None = None

    async def reach(self):
        await trio.sleep(0.01)
        while self.answer == "silence":  # noqa: ASYNC110
            await trio.sleep(1)
        if self.answer == "refuse":
            raise Unreachable

    async def heartbeat(self, progress):
        await self.reach()
        self.progress = progress
        self.beats.append(trio.current_time())
        return self.answer

    async def complete(self, result):
        await self.reach()
        self.result = result["outcome"]
        return True

    async def hand_back(self, progress, why):
        await self.reach()
        self.progress, self.handed_back = progress or self.progress, why

    def retried(self):
        return FakeTask(self.order, self.progress)


class Counter:
    """An agent that makes four calls of 20 s, less those that its checkpoint has."""

    def __init__(self):
        self.made, self.notes, self.ended_at = [], [], None

    async def __call__(self, ctx):
        self.notes.append(ctx.prompt)
        try:
            for n in range(len(ctx.checkpoint.calls) if ctx.checkpoint else 0, 4):
                with ctx.tool_call("count", {"n": n}):
                    await trio.sleep(20)
                self.made.append(n)
        finally:
            self.ended_at = trio.current_time()
        return "counted"


@pytest.fixture
def task(tmp_path):
    (tmp_path / "w").mkdir()
    job = Job("count", id="a", agent=OnWorker(name=None), cwd=tmp_path / "w")
    return FakeTask(payloads.pack_order(order_for(job, Limits(), Retry())))


async def serve(task, agent, *, at=None, answer=None):
    """`at` seconds in, the server gives another `answer`, or else the worker is shut down."""
    async with open_supervisor() as supervisor, trio.open_nursery() as nursery:
        nursery.start_soon(Hold(task, supervisor._runner, lambda name: Function(agent)).serve)
        if at is not None:
            await trio.sleep(at)
            if answer:
                task.answer = answer
                await trio.sleep(100)
            nursery.cancel_scope.cancel()


async def lose(task, agent, at):
    """The worker is never heard from again."""
    await serve(task, agent, at=at, answer="silence")
    return task.retried()


async def test_heartbeats_come_from_a_timer_and_the_marker_goes(task, autojump_clock, tmp_path):
    await serve(task, Counter())
    assert max(b - a for a, b in zip(task.beats, task.beats[1:], strict=False)) < 5.1
    assert (task.result["status"], task.result["attempts"]) == ("succeeded", 1)
    assert not list((tmp_path / "w").iterdir())


@pytest.mark.parametrize("answer", ["silence", "refuse"])
async def test_a_worker_that_is_cut_off_stops_at_half_the_timeout(task, autojump_clock, answer):
    """The attempt is over before the server can start its replacement."""
    await serve(task, agent := Counter(), at=10, answer=answer)
    assert agent.ended_at - task.beats[-1] == pytest.approx(30, abs=0.1)
    assert task.result is None


async def test_a_short_outage_stops_nothing(task, autojump_clock):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve, task, Counter())
        await trio.sleep(10)
        task.answer = "refuse"
        await trio.sleep(19)
        task.answer = "go on"
    assert (task.result["status"], task.result["attempts"]) == ("succeeded", 1)


async def test_no_agent_starts_before_its_attempt_is_on_record(task, autojump_clock):
    task.answer = "refuse"
    await serve(task, agent := Counter(), at=100)
    assert agent.notes == []


async def test_a_lost_worker_spends_an_attempt_and_no_call(task, autojump_clock, tmp_path):
    task = await lose(task, Counter(), at=41)
    await serve(task, agent := Counter())
    assert agent.made == [2, 3] and "your files are still there" in agent.notes[0]
    assert (task.result["attempts"], task.result["calls"]) == (2, 5)
    assert not list((tmp_path / "w").iterdir())


async def test_a_worker_that_shuts_down_spends_nothing(task, autojump_clock):
    await serve(task, Counter(), at=41)
    assert task.handed_back and task.result is None
    await serve(task := task.retried(), agent := Counter())
    assert (agent.made, task.result["attempts"]) == ([2, 3], 1)


async def test_crashes_and_lost_workers_share_one_count(task, autojump_clock):
    async def crash_once(ctx):
        if ctx.checkpoint is None:
            raise RuntimeError("boom")
        await trio.sleep_forever()

    task = await lose(task, crash_once, at=30)
    task = await lose(task, crash_once, at=30)
    await serve(task, agent := Counter())
    assert (task.result["status"], task.result["attempts"], agent.notes) == ("failed", 3, [])


async def test_workers_share_one_total(task, autojump_clock):
    task.order["job"]["limits"] = {"total": 70}
    await serve(task := await lose(task, Counter(), at=41), agent := Counter())
    assert (task.result["cause"]["kind"], agent.made) == ("total", [2])
    assert task.result["elapsed"] == pytest.approx(70, abs=0.1)


@pytest.mark.parametrize("same_path_exists", [True, False])
async def test_a_workspace_that_is_gone_stays_gone(
    task, autojump_clock, tmp_path, same_path_exists
):
    """Another machine's directory is not the same one, whatever its path."""
    task = await lose(task, Counter(), at=21)
    (tmp_path / "w").rename(tmp_path / "elsewhere")
    if same_path_exists:
        (tmp_path / "w").mkdir()
    task = await lose(task, agent := Counter(), at=1)
    await serve(task, agent)
    assert ["is gone" in note for note in agent.notes] == [True, True]
    assert task.result["status"] == "succeeded"


@pytest.mark.parametrize(("answer", "status"), [("cancel", "cancelled"), ("let go", None)])
async def test_the_server_can_end_a_job(task, autojump_clock, answer, status):
    began = trio.current_time()
    await serve(task, agent := Counter(), at=3, answer=answer)
    assert agent.ended_at - began < 8.1
    assert (task.result and task.result["status"]) == status


async def test_an_order_that_cannot_be_read_is_left_to_another_worker(task, autojump_clock):
    task.order = {"from": "a later release"}
    await serve(task, Counter())
    assert "cannot read its order" in task.handed_back


@pytest.mark.parametrize("at", [10, 79.9])
async def test_a_job_whose_machine_slept_is_handed_back(task, autojump_clock, monkeypatch, at):
    """Trio's clock misses the sleep. What the agent does after it is no outcome, even an answer."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve, task, agent := Counter())
        await trio.sleep(at)
        slept_at = trio.current_time()
        later = process_lease.lease_clock() + 3600
        monkeypatch.setattr(process_lease, "lease_clock", lambda: later)
    assert agent.ended_at - slept_at < 5.1
    assert task.result is None and "lost Temporal" in task.handed_back


async def test_a_worker_holds_a_job_to_what_its_batch_had_left(task, autojump_clock):
    task.order["allowance"] = {"calls": 2}
    await serve(task, agent := Counter())
    assert (task.result["status"], task.result["cause"]["kind"]) == ("interrupted", "cap")
    assert agent.made == [0, 1]
