"""The pure judging, on snapshots that were recorded from real programs."""

import json

import attrs
import pytest

from supervisor._core.diagnosis.diagnoser import Diagnoser
from supervisor._core.diagnosis.novelty import Novelty
from supervisor._core.diagnosis.snapshot import ProcessState, Snapshot, Thread, Timeout
from tests.diagnosis.programs import CONVERTER, FIXTURE, PROGRAMS

RECORDED = json.loads(FIXTURE.read_text())
STUCK = [name for name, program in PROGRAMS.items() if program.finding == "stuck"]


def diagnose(name, change=lambda snapshot: snapshot, looks=2):
    diagnoser = Diagnoser(ceiling=3600)
    for elapsed, data in RECORDED[name][-looks:]:
        diagnosis = diagnoser.diagnose(change(CONVERTER.structure(data, Snapshot)), elapsed)
    return diagnosis


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_gets_its_finding_in_words(name):
    diagnosis = diagnose(name)
    assert diagnosis.finding == PROGRAMS[name].finding
    assert PROGRAMS[name].words in diagnosis.reason


def unreadable(snapshot):
    *rest, last = snapshot.own
    return attrs.evolve(snapshot, own=(*rest, attrs.evolve(last, threads=())))


@pytest.mark.parametrize("name", STUCK)
def test_there_is_no_proof_from_one_look_a_guess_or_a_process_that_cannot_be_read(name):
    assert diagnose(name, looks=1).finding != "stuck"
    assert diagnose(name, unreadable).finding == "doubtful"
    assert diagnose(name, lambda s: attrs.evolve(s, ownership="guessed")).finding == "doubtful"


def test_there_is_no_proof_without_the_other_side():
    assert diagnose("stuck holder", lambda s: attrs.evolve(s, others=())).finding == "doubtful"


@pytest.mark.parametrize(
    ("name", "finding"),
    [("server", "doubtful"), ("event loop's timer", "doubtful"), ("computation", "working")],
)
def test_an_mcp_server_counts_only_when_it_works(name, finding):
    assert diagnose(name, lambda s: attrs.evolve(s, ownership="shared")).finding == finding


def one_thread(**fields):
    return Snapshot((ProcessState(1, "x", age=999, threads=(Thread(1, **fields),)),))


@pytest.mark.parametrize(("pauses", "recurs"), [((30, 30, 30), True), ((20, 40, 80), False)])
def test_a_long_sleep_that_only_repeats_is_told_from_a_back_off(pauses, recurs):
    diagnoser = Diagnoser(ceiling=3600)
    elapsed = 1
    for wakeups, seconds in enumerate(pauses):
        sleep = Timeout(seconds, is_remaining=True, is_sleep=True)
        diagnosis = diagnoser.diagnose(one_thread(wakeups=wakeups, timeout=sleep), elapsed)
        elapsed += seconds + 1
    assert (diagnosis.finding, diagnosis.recurs) == ("waiting", recurs)


def test_a_long_sleep_is_still_long_when_it_is_nearly_over():
    diagnoser = Diagnoser(ceiling=3600)
    for elapsed in (10, 168):
        sleep = Timeout(170 - elapsed, is_remaining=True, is_sleep=True)
        assert diagnoser.diagnose(one_thread(timeout=sleep), elapsed).finding == "waiting"


def test_a_thread_that_gets_no_processor_is_working():
    diagnoser = Diagnoser(ceiling=3600)
    findings = [diagnoser.diagnose(one_thread(is_running=True), at).finding for at in (8, 11)]
    assert findings == ["doubtful", "working"]


@pytest.mark.parametrize(
    ("first", "second", "is_new"),
    [
        ("2026-01-31T23:59:58Z healthy", "2026-02-01T00:00:00Z healthy", False),
        ("Sat Jan 31 11:59:58 PM up", "Sun Feb  1 12:00:00 AM up", False),
        ("try 9 failed after 900ms", "try 10 failed after 1.2s", False),
        ("\x1b[36m|\x1b[0m Resolving", "\r\x1b[31m⠙\x1b[0m Resolving", False),
        ("waiting..", "waiting......", False),
        ("GET /health id=9f3ab2c1", "GET /health id=0dd41e7b", False),
        ("12/26/2026 tick", "12/27/2026 tick", False),
        ("Compiling serde", "Compiling tokio", True),
        ("[12/50] Building", "[13/50] Building", True),
        ("page 3 of 9", "page 4 of 9", True),
        ("..... [ 45%]", "..... [ 46%]", True),
        ("编译 模块", "编译 完成", True),
    ],
)
def test_output_is_new_if_more_than_a_time_a_counter_or_a_spinner_changes(first, second, is_new):
    novelty = Novelty()
    novelty.judge(first)
    assert (novelty.judge(f"{first}\n{second}") == "news") == is_new


@pytest.mark.parametrize(
    ("first", "second", "change"),
    [
        ("test_shop.py ..", "test_shop.py ...", "marks"),
        ("waiting..", "waiting...", "nothing"),
        ("3", "4", "numbers"),
        ("copied 1200 rows", "copied 1300 rows", "numbers"),
        ("try 9 failed", "try 10 failed", "nothing"),
        ("waiting for the database (3)", "waiting for the database (4)", "nothing"),
        ("2026-01-31T23:59:58Z up 3 s", "2026-02-01T00:00:00Z up 5 s", "nothing"),
    ],
)
def test_output_that_is_not_new_may_still_move(first, second, change):
    novelty = Novelty()
    novelty.judge(first)
    assert novelty.judge(f"{first}\n{second}") == change
