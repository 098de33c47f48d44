import json
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import InputError, Overdue, Verdict
from supervisor._core.calls import Deadline
from supervisor._core.diagnosis.evidence import Evidence
from supervisor.tiebreakers import Anthropic, ClaudeCli, OpenAI
from supervisor.tiebreakers._question import question, verdict_in
from supervisor.tiebreakers._registry import tiebreaker_from

values = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just([])


def overdue(input):
    deadline = Deadline(60, 60, 600, 300, "floor")
    return Overdue("Bash", input, 61.0, deadline, Evidence("idle", "no work"), 61.0, 539.0)


@given(st.text(max_size=200) | st.just("\\@ \ud800"))
def test_input_survives_as_data(text):
    asked = question(overdue({"command": text}))
    assert b"@" not in asked.encode()
    assert json.loads(asked)["input"] == {"command": text}


def test_a_huge_input_keeps_its_two_ends():
    asked = question(overdue({"command": "first" + "x" * 5_000_000 + "last"}))
    assert len(asked) < 5000
    assert "first" in asked and "last" in asked


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ('{"action": "kill", "reason": "r", "seconds": 0}', Verdict("kill", "r")),
        ('Sure: {"action": "Extend", "reason": "r"} Done.', Verdict("extend", "r")),
        (
            '<think>{hm}</think>{"action":"extend","reason":"r","seconds":"9"}',
            Verdict("extend", "r", 9),
        ),
    ],
)
def test_a_verdict_is_found_in_what_models_put_round_it(answer, verdict):
    assert verdict_in(answer) == verdict


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "kill",
        '{"action": "kill"}',
        '{"action": "wait", "reason": "r"}',
        '{"action": "extend", "reason": "r", "seconds": -1}',
        '{"action": "extend", "reason": "r", "seconds": NaN}',
        '{"action": "kill", "reason": "r"} or {"action": "extend", "reason": "r"}',
        pytest.param('{"a":' * 100_000 + "}", id="deep"),
    ],
)
def test_anything_else_is_no_verdict(answer):
    with pytest.raises(ValueError, match="no verdict"):
        verdict_in(answer)


@given(
    st.text()
    | st.fixed_dictionaries(
        {"action": st.sampled_from(["extend", "kill"]) | values},
        optional={"reason": values, "seconds": values},
    ).map(json.dumps)
)
def test_any_answer_gives_a_usable_verdict_or_a_clear_error(answer):
    try:
        verdict = verdict_in(answer)
    except ValueError as error:
        assert "no verdict" in str(error)
    else:
        assert verdict.seconds is None or 0 < verdict.seconds < math.inf


def test_an_endless_extension_can_be_recorded():
    assert math.isfinite(Verdict("extend", "take your time", math.inf).seconds)


@pytest.mark.parametrize(
    ("table", "tiebreaker"),
    [
        ({"kind": "anthropic"}, Anthropic()),
        (
            {"kind": "openai", "model": "m", "base_url": "http://x"},
            OpenAI(model="m", base_url="http://x"),
        ),
        (
            {"kind": "claude-cli", "command": ["npx", "claude"]},
            ClaudeCli(command=("npx", "claude")),
        ),
    ],
)
def test_a_table_chooses_a_tiebreaker(table, tiebreaker):
    assert tiebreaker_from(table) == tiebreaker


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("anthropic", "must be a table"),
        ({}, "kind must be one of anthropic, openai, claude-cli"),
        ({"kind": ["openai"]}, "kind must be one of"),
        ({"kind": "openai"}, "tiebreaker.model is missing"),
        ({"kind": "anthropic", "modle": "m"}, "did you mean model"),
        ({"kind": "anthropic", "model": 4}, "must be a string"),
        ({"kind": "anthropic", "base_url": "localhost:8080"}, "must begin with http"),
        ({"kind": "claude-cli", "command": []}, "must name a program"),
    ],
)
def test_a_bad_table_is_explained(table, message):
    with pytest.raises(InputError, match=message):
        tiebreaker_from(table)


def test_no_sdk_is_imported_before_a_question():
    code = (
        "import sys, supervisor.tiebreakers as t; t.Anthropic().check();"
        "sys.exit(bool({'anthropic', 'openai'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
