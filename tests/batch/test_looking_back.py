"""`status`, `show`, `report` and `prune`."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
import trio
from trio.testing import MockClock

from supervisor import InputError, Job, Verdict
from supervisor.testing import Scripted, call, crash, fail, hang, say
from tests.batch.support import batch

HOSTILE = "=SUM(A1);@x\n+1 \x1b[2J\x00 ]]><script> \ufffe \ud800"


async def tiebreaker(overdue):
    return Verdict("kill", "it waits for a password")


def run(store, name="b", **agents):
    jobs = [Job(f"do {id}", id=id, agent=agent) for id, agent in agents.items()]
    options = {"tiebreaker": tiebreaker}
    trio.run(
        lambda: batch(jobs, store=store, name=name, options=options),
        clock=MockClock(autojump_threshold=0),
    )


@pytest.fixture(autouse=True)
def night(store):
    run(
        store,
        mended=Scripted(call("ls", result="a.py"), hang("git push"), crash(), say("pushed")),
        refused=Scripted(fail("rejected", HOSTILE)),
        hostile=Scripted(say(HOSTILE)),
    )


def test_show_explains_a_stop(look):
    page = look("show", "mended")
    for words in (
        "shell: ls (ok after 1.0 s)",
        "shell: git push (stopped after 135.0 s)",
        "deadline: 135 s (cold start; floor 60 s, ceiling 3600 s)",
        "evidence: idle",
        "tiebreaker: kill: it waits for a password",
        "number 2, which resumes scripted",
    ):
        assert words in page
    data = json.loads(look("show", "mended", "--json"))
    assert [len(data[part]) for part in ("attempts", "calls", "decisions")] == [2, 2, 2]


@pytest.mark.parametrize("command", ["status", "report"])
def test_what_needs_a_look_comes_first(look, command):
    lines = look(command).splitlines()
    assert "3 jobs: 1 failed, 2 succeeded" in lines
    header = next(number for number, line in enumerate(lines) if line.startswith("JOB"))
    assert lines[header + 1].split()[:2] == ["refused", "failed"]


@pytest.mark.parametrize("command", ["status", "report", "show hostile", "show refused"])
def test_an_agents_text_stays_text_in_a_terminal(look, command):
    page = look(*command.split())
    assert "SUM" in page and not {"\x1b", "\x00"} & set(page)


@pytest.mark.parametrize("delimiter", ",;")
def test_an_agents_text_stays_text_in_a_spreadsheet(look, delimiter):
    rows = csv.reader(io.StringIO(look("report", "--csv")), delimiter=delimiter)
    cells = [cell for row in rows for cell in row]
    assert any("SUM" in cell for cell in cells)
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_junit_is_well_formed_and_counts(look):
    suite = ElementTree.fromstring(look("report", "--junit")).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "0"]
    assert "]]><script>" in suite.find("testcase[@name='hostile']/system-out").text


def test_json_keeps_the_text_whole(look, tmp_path):
    look("report", "--json", "-o", tmp_path / "out")
    outcomes = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert [outcome["text"] for outcome in outcomes] == ["pushed", "", HOSTILE]


def test_prune_takes_a_batch_whole_and_keeps_what_was_learned(look, store):
    run(store, name="other", kept=Scripted(say("fine")))
    assert "Would delete 3 jobs" in look("prune", "b", "--dry-run")
    assert look("prune", "b") == "Deleted 3 jobs.\nDeleted the batch b\n"
    assert json.loads(look("status", "--json"))["jobs"] == {"kept": "succeeded"}
    assert "git push" in look("deadlines")


def test_prune_spares_what_is_recent(look):
    # The mock clock's jobs ran in 1970.
    assert look("prune", "--older-than", 100 * 365) == "Deleted 0 jobs.\n"
    assert look("prune").startswith("Deleted 3 jobs.")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show nobody", "there is no job nobody"),
        ("report nothing", "there is no batch nothing"),
        ("cancel hostile", "the job hostile is over"),
        ("prune --older-than -1", "must be a number of days"),
    ],
)
def test_a_mistake_is_named(look, command, message):
    with pytest.raises(InputError, match=message):
        look(*command.split())
