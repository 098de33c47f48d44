import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import InputError
from supervisor._cli import _trace
from supervisor._core.deadlines.policy import Policy
from supervisor._core.deadlines.replay import PastCall, replay

REAL = Path(__file__).parents[2] / "benchmarks/traces/claude-code.csv"
HEADER = "project,run,start_s,tool,command,declared_timeout_s,background,duration_s,outcome\n"
SMALL = HEADER + (
    "a,1,0,Read,,,0,1,ok\n"
    "a,1,2,Read,,,0,1,error\n"
    "a,1,4,Read,,,0,1,ok\n"
    "a,1,4.5,Read,,,0,1,ok\n"  # the third has not ended
    "b,2,0,Read,,,0,1,ok\n"
    "a,1,10,Read,,,0,45,ok\n"
    "a,1,60,Bash,make && ls,200,0,1,ok\n"
    "a,1,70,Bash,cat,,0,500,hung\n"
    "a,1,600,Bash,cat,,0,1,ok\n"
    "a,1,700,Agent,,,1,1,ok\n"
    "a,1,710,Agent,,,0,1,ok\n"
)
DEADLINES = [60, 60, 60, 60, 60, 30, 215, 135, 270, 300, 900]


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "t.csv").write_text(SMALL)
    return tmp_path / "t.csv"


def deadlines(output):
    return [float(row["deadline_s"]) for row in csv.DictReader(io.StringIO(output))]


def scores(output):
    return {row.pop("tool"): row for row in map(json.loads, output.splitlines())}


def test_per_call_is_the_trace_with_one_more_column(cli, trace):
    output = cli("replay", trace, "--per-call")
    assert [line.rpartition(",")[0] for line in output.splitlines()] == SMALL.splitlines()
    assert deadlines(output) == DEADLINES
    trace.write_text(output)
    assert cli("replay", trace, "--per-call") == output


def test_the_report_has_a_row_for_each_tool(cli, trace):
    rows = [line.split() for line in cli("replay", trace).splitlines()]
    assert rows[1] == ["Read", "6", "1", "0", "55.0", "60.0", "60.0"]
    assert rows[2] == ["Bash", "2", "0", "1", "242.5", "242.5", "270.0"]
    assert rows[4] == ["all", "tools", "10", "1", "1", "201.5", "60.0", "900.0"]


def test_a_config_is_tried_and_learning_can_be_off(cli, trace, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text("[tools.Read]\nfloor = 50\nlearn = true")
    assert deadlines(cli("replay", trace, "--per-call", "--config", config))[5] == 50
    off = deadlines(cli("replay", trace, "--per-call", "--config", config, "--no-learning"))
    assert (off[5], off[8]) == (60, 135)


def test_projects_can_be_chosen(cli, trace):
    assert scores(cli("replay", trace, "--json", "--project", "b*"))[None]["healthy"] == 1
    assert "there are a, b" in cli("replay", trace, "--project", "c", fails=True)


def test_the_real_trace_meets_the_target(cli):
    total = scores(cli("replay", REAL, "--json"))[None]
    assert (total["healthy"], total["hung"]) == (23_482, 21)
    assert total["mean"] <= 84
    assert total["outlived"] <= 11


past_calls = st.builds(
    PastCall,
    project=st.sampled_from("ab"),
    start=st.integers(0, 500),
    tool=st.just("Bash"),
    kind=st.just("shell"),
    command=st.sampled_from(["x", "x | y"]),
    timeout=st.none(),
    background=st.just(False),
    duration=st.integers(1, 200),
    healthy=st.booleans(),
)


@given(st.lists(past_calls, min_size=10, max_size=40), st.data())
def test_a_deadline_uses_only_what_was_known_when_its_call_began(calls, data):
    index = data.draw(st.sampled_from(range(len(calls))))
    call = calls[index]
    changed = [
        other
        if other.project == call.project and other.start + other.duration <= call.start
        else attrs.evolve(other, duration=other.duration + 999, healthy=not other.healthy)
        for other in calls
    ]
    assert replay(Policy({}), changed)[index] == replay(Policy({}), calls)[index]


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: "\ufeff" + text.replace("\n", "\r\n"), id="Windows"),
        pytest.param(lambda text: text.replace("\n", "\r"), id="old Mac"),
        pytest.param(lambda text: text.replace(",", ";"), id="semicolons"),
        pytest.param(lambda text: text.replace(",", "\t"), id="tabs"),
        pytest.param(lambda text: text.replace(",", " , "), id="padded"),
        pytest.param(lambda text: "\n" + text.replace("\n", "\n,,,\n\n"), id="blank rows"),
        pytest.param(lambda text: text.replace(HEADER, HEADER.upper()), id="capitals"),
        pytest.param(lambda text: text.replace(",1,1,ok", ",TRUE,1,OK"), id="booleans"),
        pytest.param(lambda text: text.replace("ls", f"ls {'x' * 60_000}"), id="long cell"),
    ],
)
def test_a_trace_as_people_save_it(cli, trace, save):
    trace.write_bytes(save(SMALL).encode())
    assert deadlines(cli("replay", trace, "--per-call")) == DEADLINES


def test_rows_need_not_be_in_order(cli, trace):
    trace.write_text(HEADER + "".join(reversed(SMALL.splitlines(True)[1:])))
    assert deadlines(cli("replay", trace, "--per-call")) == DEADLINES[::-1]


def test_three_columns_are_enough_and_kind_overrides_the_name(cli, trace):
    trace.write_text("tool,start_s,duration_s\nRead,0,1\nfetch,0,1")
    assert deadlines(cli("replay", trace, "--per-call")) == [60, 300]
    trace.write_text("tool,start_s,duration_s,kind\nexec,0,1,shell")
    assert deadlines(cli("replay", trace, "--per-call")) == [135]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "lacks start_s, tool, duration_s"),
        ("My trace\n" + SMALL, "line 1: the first row must name the columns"),
        ("tool,start_s,duration_s,Tool\n", "two columns named tool"),
        (HEADER + "a,1,0,Read,,,0,1,5,ok", "line 2: it has 10 cells"),
        (HEADER + "a,1,0,Read,,,0,1", "line 2: it has 8 cells"),
        (HEADER + 'a,1,0,Read,,,0,"1,5",ok', "duration_s must be seconds"),
        (HEADER + "a,1,nan,Read,,,0,1,ok", "start_s must be seconds"),
        (HEADER + "a,1,0,Read,,-1,0,1,ok", "declared_timeout_s must be seconds"),
        (HEADER + "a,1,0,Read,,,0,1,fine", "outcome must be one of ok, error, hung, not 'fine'"),
        (HEADER + "a,1,0,,,,0,1,ok", "tool is empty"),
        (HEADER + 'a,1,0,Bash,"ls,,0,1,ok\n', "it is not CSV"),
        (SMALL.encode("utf-16"), "not UTF-8"),
        (SMALL.encode("utf-16-le"), "not UTF-8"),
        (b"SQLite format 3\0", "name it with --store"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_a_bad_trace_gets_one_clear_line(cli, trace, content, words):
    trace.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert words in cli("replay", trace, fails=True)


def test_a_trace_that_is_missing_or_too_large(cli, trace, monkeypatch):
    assert "No such file" in cli("replay", trace.with_name("none.csv"), fails=True)
    monkeypatch.setattr(_trace, "MAX_SIZE", 100)
    assert "over the limit" in cli("replay", trace, fails=True)


cells = st.sampled_from(["", "0", "1", "1e9", "Bash", "ok", "hung", '"', "inf"]) | st.text()


@given(st.text() | st.lists(st.lists(cells, min_size=8, max_size=10).map(",".join)).map("\n".join))
def test_any_text_is_replayed_or_refused(body):
    for text in (body, HEADER + body):
        with suppress(InputError):
            trace = _trace.parse_trace(text)
            assert len(replay(Policy({}), trace.calls)) == len(trace.rows)
