"""What a watch does over time, from scripted snapshots, under the default limits."""

import attrs
import pytest
import trio

from supervisor import Job, Profile, event, open_supervisor
from supervisor._core.background import Task
from supervisor._core.calls import ToolCall
from supervisor._core.diagnosis.diagnoser import Diagnoser
from supervisor._core.diagnosis.snapshot import ProcessState, Snapshot, Source, Thread, Timeout
from supervisor._core.diagnosis.stacks import Frame, Stacks, tell_places
from supervisor.testing import Scripted, _scripted, background, call, hang, say
from supervisor.testing._looks import sample_of
from supervisor.testing._scripted import ScriptedSession, Work
from tests.runtime.support import play

OWN = Source("own", "waits for one of its own threads", sealed=True)


def process(age, pid=1, name="pytest", **fields):
    ticking = (Thread(pid, int(age), timeout=Timeout(1.0)),)
    return ProcessState(pid, f"/bin/{name} -q", name=name, age=age, **{"threads": ticking} | fields)


@pytest.fixture
def show(monkeypatch):
    """Give the scripted look "doubtful" another meaning."""

    def show(snapshot_at):
        def sample(looks, age):
            return snapshot_at(age) if looks == "doubtful" else sample_of(looks, age)

        monkeypatch.setattr(_scripted, "sample_of", sample)

    return show


def spinning(age):
    return Snapshot((process(age, cpu=age),), printed=0)


def into_tail(age, every):
    pipe = Source("pipe", "waits to read a pipe that is written by", (1,), sealed=True)
    reading = Thread(2, sources=(pipe,), piped=int(age / every))
    tail = process(age, 2, "tail", threads=(reading,), fed_by=(1,))
    return Snapshot((process(age), tail), printed=0)


async def test_a_spin_is_handed_back_once_it_is_far_past_what_was_learned(show, autojump_clock):
    show(spinning)
    earlier = [call(f"edit{n}; pytest -q | tail", 1) for n in range(3)]
    played = await play(*earlier, hang("fix; pytest | tail", looks="doubtful"), say("It spins."))
    [handed] = [d for d in played.of(event.Decision) if d.action == "hand_back"]
    assert handed.elapsed == 23
    assert handed.reason.endswith("nothing new for 15 s. This command usually takes 1 s")
    assert played.outcome.elapsed < 100


async def test_a_computation_that_then_finishes_is_not_handed_back_again(show, autojump_clock):
    show(spinning)
    slow = call("pytest", 70, looks="doubtful")
    played = await play(*[call("pytest", 1)] * 3, slow, call("sleep 60", 59), slow, say("Done."))
    assert played.actions.count("hand_back") == 1


@pytest.mark.parametrize("earlier", [[], [call("make | tail", 1)] * 3])
async def test_a_computation_of_which_nothing_is_known_is_left_alone(earlier, show, autojump_clock):
    show(spinning)
    played = await play(*earlier, call("pytest | tail", 900, looks="doubtful"), say("Done."))
    assert set(played.actions) == {"extend"}


async def test_a_spin_in_the_background_does_not_hold_a_finished_job(show, autojump_clock):
    show(spinning)
    played = await play(background("pytest", looks="doubtful"), say("Done."))
    assert played.outcome.ended_background == ("pytest",) and played.outcome.elapsed < 70


@pytest.mark.parametrize(("every", "handed_back"), [(1, False), (18, False), (999, True)])
async def test_bytes_that_flow_into_tail_show_life(every, handed_back, show, autojump_clock):
    show(lambda age: into_tail(age, every))
    played = await play(call("pytest | tail", 290, looks="doubtful", timeout=300), say("Done."))
    assert ("hand_back" in played.actions) == handed_back


@pytest.mark.parametrize("hangs_at", [1, 9, 12, 47, 203])
async def test_a_hang_is_handed_back_within_30_s_whenever_it_begins(hangs_at, show, autojump_clock):
    show(lambda age: into_tail(min(age, hangs_at), 1))
    played = await play(call("pytest | tail", 290, looks="doubtful", timeout=300), say("Done."))
    assert 20 <= played.when("hand_back")[0] - hangs_at <= 28


async def test_one_collection_of_garbage_does_not_put_off_a_hand_back(show, autojump_clock):
    show(lambda age: Snapshot((process(age, cpu=0.3 * (age > 9)),), printed=0))
    assert (await play(hang(looks="doubtful"), say("Done."))).when("hand_back") == [28]


def printing(line):
    def snapshot_at(age):
        output = "".join(line.format(n) + "\n" for n in range(int(age)))[-2000:].partition("\n")[2]
        return Snapshot((process(age, written=int(20 * age)),), output=output, printed=int(age))

    return snapshot_at


def timed_wait(age):
    waiting = Thread(1, sources=(OWN,), timeout=Timeout(500))
    return Snapshot((process(age, threads=(waiting,)),), printed=0)


def stray_bytes(age):
    return Snapshot((process(age, written=int(age)),))


def on_a_terminal(age):
    return Snapshot((process(age, written=int(age), said=int(age)),), output="It runs the tests.")


@pytest.mark.parametrize(
    ("snapshot_at", "stops"),
    [
        (printing("try {} failed"), [300]),
        (stray_bytes, [300]),
        (printing("copied {} rows"), []),
        (timed_wait, []),
        (on_a_terminal, []),
    ],
)
async def test_one_judge_decides_a_call_that_cannot_be_handed_back(
    snapshot_at, stops, show, autojump_clock
):
    show(snapshot_at)
    played = await play(call("job", 490, kind="other", looks="doubtful"), say("Done."))
    assert played.when("stop") == stops
    assert [stop.evidence.state for stop in played.outcome.stops] == ["idle"] * len(stops)


@pytest.mark.parametrize(
    ("earlier", "tools", "elapsed"),
    [(0, {}, 300), (3, {}, 60), (0, {"shell": Profile(cold_start=100)}, 100)],
)
async def test_a_new_call_gets_as_long_as_the_bare_agent_gives_it(
    earlier, tools, elapsed, monkeypatch, autojump_clock
):
    monkeypatch.setattr(ScriptedSession, "shell_timeout", 300)
    played = await play(*[call("make")] * earlier, hang("make"), say("Done."), tools=tools)
    assert played.outcome.stops[0].elapsed == elapsed


async def test_what_the_model_sent_to_the_background_is_stopped_only_after_its_turn(autojump_clock):
    async def send_away(session):
        session.report.call_started(ToolCall("holder", "shell", {}, "shell", "sleep infinity >in"))
        work = session.begin("holder", Work("stuck", 9999))
        await trio.sleep(1)
        session.report.call_moved("holder")

        async def end_when_stopped():
            with work.scope:
                await trio.sleep_forever()
            session.report.call_ended("holder", "error")

        session.nursery.start_soon(end_when_stopped)

    played = await play(send_away, call("feed", 100), say("Done."))
    assert 101 <= played.when("stop")[0] <= 112


@pytest.mark.parametrize(("looks", "notes"), [("doubtful", 1), ("serving", 0), ("waiting", 0)])
async def test_a_model_that_polls_is_told_once_if_its_call_looks_hung(
    looks, notes, monkeypatch, autojump_clock
):
    told = []

    async def tell(session, text):
        told.append(text)
        return True

    async def poll(session):
        session.report.call_started(ToolCall("polled", "shell", {}, "shell", "pytest"))
        session.begin("polled", Work(looks, 100))
        await trio.sleep(10)
        session.report.call_moved("polled")
        await trio.sleep(90)
        session.report.call_ended("polled", "ok")

    monkeypatch.setattr(ScriptedSession, "polls_calls", True)
    monkeypatch.setattr(ScriptedSession, "tell", tell)
    played = await play(poll, say("Done."))
    assert ["may have hung after 28 s" in text for text in told] == [True] * notes
    assert played.records[0].status == "ok"


@pytest.mark.parametrize(("kind", "ends_at"), [("shell", 60), ("monitor", 600)])
async def test_a_servers_timeout_does_not_hold_a_finished_job(kind, ends_at, autojump_clock):
    async def serve(session):
        session.begin("server", Work("serving", float("inf")))
        session.report.task_started(Task("server", kind, "npm start", timeout=600))

    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Serve", agent=Scripted(serve, say("It serves."))))
    assert (outcome.ended_background, round(outcome.elapsed)) == (("npm start",), ends_at)


TEST = (Frame("settle", "orders.py", 8), Frame("test_b", "test_shop.py", 4))
SCRIPT = (Frame("main", "drive.py", 2),)


@pytest.mark.parametrize(
    ("stacks", "finding"),
    [
        ({1: Stacks(), 2: Stacks({2: TEST})}, "stuck"),
        ({}, "doubtful"),
        ({2: Stacks({2: TEST})}, "doubtful"),
        ({1: Stacks({1: SCRIPT}), 2: Stacks({2: TEST})}, "doubtful"),
        ({1: Stacks(), 2: Stacks({2: SCRIPT})}, "doubtful"),
    ],
)
def test_only_a_runner_that_ticks_above_a_blocked_test_leaves_the_proof_whole(stacks, finding):
    diagnoser = Diagnoser(ceiling=3600)
    for age in (8, 11):
        ticking = Thread(1, age, sources=(OWN,), timeout=Timeout(2))
        worker = process(age, 2, parent=1, threads=(Thread(2, sources=(OWN,)),))
        snapshot = Snapshot((attrs.evolve(process(age), threads=(ticking,)), worker))
        diagnosis = diagnoser.diagnose(snapshot, age, stacks)
    assert diagnosis.finding == finding


def test_a_test_is_named_first_and_each_place_only_once():
    stacks = {1: Stacks({1: SCRIPT}), 2: Stacks({2: TEST, 3: TEST})}
    assert tell_places(stacks, lambda thread: 0 if thread == 1 else 24) == [
        "test_b has been at orders.py:8, in settle, for at least 24 s "
        "(called from test_shop.py:4, in test_b)",
        "A thread of pid 1 is at drive.py:2, in main",
    ]
