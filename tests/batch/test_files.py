import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import InputError
from supervisor._batch.files import reading
from supervisor.agents import ClaudeCode, Command
from supervisor.batch import read_jobs

CSV = """id,prompt,after,limits.cost,check
1,"Fix it, ""now""
and say so",,1.5,
2,Café,1,,make test
3,Ship,"1,2",,
"""
SEMICOLONS = """ID; Prompt ;After;Cost;CHECK;;
1;"Fix it, ""now""
and say so";;1,5;;;
;;;;;;

2;Café;1;;make test;;
3;Ship;1 2;;;;
"""
JSONL = """{"id": 1, "prompt": "Fix it, \\"now\\"\\nand say so", "limits": {"cost": 1.5}}

{"ID": 2.0, "prompt": "Café", "after": 1, "check": "make test", "cwd": null}
{"id": "3", "prompt": "Ship", "after": [1, "2"]}"""
TOML = '''[[jobs]]
id = 1
prompt = """Fix it, "now"
and say so"""
limits.cost = 1.5
[[jobs]]
id = 2
prompt = "Café"
after = [1]
check = "make test"
[[jobs]]
id = "3"
prompt = "Ship"
after = [1, 2]
'''
EXPECTED = [
    ("1", 'Fix it, "now"\nand say so', (), {"cost": 1.5}, None),
    ("2", "Café", ("1",), {}, "make test"),
    ("3", "Ship", ("1", "2"), {}, None),
]


def parse(extension, text):
    data = text if isinstance(text, bytes) else text.encode()
    return reading.parse_jobs(data, extension, lambda name: ClaudeCode())


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("extension", "text"),
    [
        (".csv", CSV),
        (".CSV", SEMICOLONS),
        (".csv", "sep=;\n" + SEMICOLONS),
        (".csv", "Tonight's jobs,,,,\n,,,,\n" + CSV),
        (".JsonL", JSONL),
        (".toml", TOML),
    ],
    ids=["csv", "semicolons", "sep", "title", "jsonl", "toml"],
)
def test_a_file_as_people_save_it(extension, text, bom, newline):
    jobs = parse(extension, bom + text.replace("\n", newline))
    assert [(j.id, j.prompt, j.after, j.limits, j.check) for j in jobs] == EXPECTED


def lines(*jobs):
    return "".join(json.dumps(job) + "\n" for job in jobs)


A, B = {"id": "a", "prompt": "x"}, {"id": "b", "prompt": "x"}
DEEP = "[" * 100_000
REFUSED = [
    (".jsonl", lines(A, B, A), "line 3: duplicate id a, first on line 1"),
    (".jsonl", lines({**A, "id": 1}, {**A, "id": "1"}), "line 2: duplicate id 1"),
    (".jsonl", lines(A, {"id": "b"}), "line 2: job b: prompt is missing"),
    (".jsonl", lines({"prompt": "x"}), "line 1: id is missing"),
    (".jsonl", lines(A, {**B, "after": ["z"]}), "line 2: job b is after an unknown job, z"),
    (
        ".jsonl",
        lines({**A, "after": "b"}, {**B, "after": "a"}),
        "line 1: a cycle of jobs: a after b",
    ),
    (".jsonl", lines({**A, "after": "a"}), "line 1: a cycle of jobs: a after a"),
    (".jsonl", lines(A) + '{"id": "b", "prompt": "Fix th', "line 2: job b: it is cut off"),
    (".jsonl", lines(A) + '{"id": "b", "x": ' + DEEP, "line 2: job b: it is nested too deeply"),
    (".jsonl", '{"id": "a", "id": "b"}', "line 1: job a: id is given twice"),
    (".json", json.dumps([A, "b"]), "entry 2: a job must be a JSON object"),
    (".json", json.dumps([A, B], indent=1)[:-9], "line 8: it is cut off"),
    (".json", json.dumps({"now": [A], "later": [B]}), "it holds several lists, now and later"),
    (".md", "- [ ] One\n\n> - [ ] Two", "line 3: '> - [ ] Two' is no item of a list"),
    (".md", "[ ] One", "line 1: '[ ] One' is no item of a list"),
    (".json", '[{"number": NaN, "title": "x"}]', "id must be text or a number, not nan"),
    (".md", "# Plans\n- Fix it", 'it holds no checklist; begin each job with "- [ ] "'),
    (".jsonl", lines({**A, "permissions": "never"}), "permissions must be allow, deny or ask"),
    (".jsonl", lines({**A, "permission": "deny"}), "did you mean permissions?"),
    (".jsonl", lines({**A, "env": "A=1 production"}), "env must be a table, or words of the form"),
    (".jsonl", lines({**A, "args": "--name 'a"}), "args cannot be split into words"),
    (".jsonl", lines({**A, "scrub_env": "maybe"}), "scrub_env must be true or false"),
    (".jsonl", lines({**A, "chek": "x"}), "job a: unknown field chek; did you mean check?"),
    (".jsonl", lines({**A, "depends_on": []}), "did you mean after?"),
    (".jsonl", lines({**A, "limits": {"totl": 1}}), "did you mean total?"),
    (".jsonl", lines({**A, "limits": {"total": -1}}), "total must be a finite number above 0"),
    (".jsonl", lines({**A, "limits": {"total": 10**400}}), "limits.total must be a number below"),
    (".jsonl", lines({**A, "attempts": True}), "attempts must be a whole number"),
    (".jsonl", lines({**A, "id": "a\x1b[2J"}), "id must be 1 to 200 printable"),
    (".jsonl", lines({**A, "check": ["a\0"]}), "check must be a shell command"),
    (".jsonl", "\n\n", "it holds no jobs"),
    (".csv", 'id,prompt\na,"one\ntwo"\nb,"Fix th', "line 4: the row 'b,\"Fix th' is cut off"),
    (".csv", "id,prompt,check\na,x,\nb,Fix th", "line 3: the row of b is cut off after 2 of 3"),
    (".csv", "id,prompt\na,Fix it, now\n", "line 2: 'now' is in no named column"),
    (".csv", "id,task\na,x\n", "line 1: the header has no column prompt"),
    (".csv", "id,prompt,Prompt\na,x,y\n", "line 2: job a: prompt is given twice"),
    (".csv", "id;prompt;tokens\na;x;1.500\n", "read in two ways; write 1500 or 1.5000"),
    (".csv", "id,prompt\na,x\nb,Café\n".encode("cp1252"), "line 3: it is not UTF-8"),
    (".csv", CSV.encode("utf-16-le"), "it is not UTF-8"),
    (".toml", TOML + '[[jobs]]\nid = 2\nprompt = "x"', "line 15: duplicate id 2, first on line 6"),
    (".toml", TOML.replace("and say", "[[jobs]]\n") + "[[jobs]]", "entry 4: id is missing"),
    (".toml", 'jobs = [\n{id = 1, prompt = "x"},\n{id = 2}]', "entry 2: job 2: prompt is missing"),
    (".toml", TOML + '[[jobs]]\nid = "cut', "line 16"),
    (".toml", TOML + "x = " + DEEP, "it is nested too deeply"),
    (".toml", TOML + "x." * 100_000 + "x = 1", "line 15: it is nested too deeply"),
    (".toml", 'id = "a"', "begin each with a line [[jobs]]"),
    (".xlsx", "", "must end in .jsonl, .json, .csv, .toml or .md"),
]


@pytest.mark.parametrize(("extension", "text", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_a_bad_file_is_refused_with_its_line_and_name(extension, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(extension, text)


def test_a_raw_line_separator_stays_in_its_prompt():
    [job] = parse(".jsonl", '{"id": "a", "prompt": "one\u2028two\x85three"}')
    assert job.prompt == "one\u2028two\x85three"


def test_a_cell_may_be_long_and_an_id_may_hold_a_separator():
    jobs = parse(
        ".csv", f'id,prompt,after\n"a, b",{"x" * 200_000},\nc d,x,"a, b"\ne,x,c d;007\n007,x,\n'
    )
    assert len(jobs[0].prompt) == 200_000
    assert [job.after for job in jobs] == [(), ("a, b",), ("c d", "007"), ()]


def test_a_column_of_ones_own_is_passed_over_aloud(caplog):
    assert len(parse(".csv", ",id,prompt,Owner,status\n0,a,x,Kim,open\n")) == 1
    assert "['Owner', 'status']" in caplog.text


def test_a_file_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_SIZE", 10)
    with pytest.raises(InputError, match="over the limit"):
        parse(".csv", CSV)


def test_the_library_finds_agents_by_name(tmp_path):
    (path := tmp_path / "jobs.csv").write_text("id,prompt,agent\na,x,\nb,x,cat\n")
    cat = Command(command=["cat"])
    assert [job.agent for job in read_jobs(path, agents={"cat": cat})] == [ClaudeCode(), cat]
    with pytest.raises(InputError, match=r"jobs\.csv: line 3: job b: no agent is named cat"):
        read_jobs(path)


def gives_jobs_or_a_message(extension, data):
    try:
        assert parse(extension, data)
    except InputError as error:
        assert str(error)


@pytest.mark.parametrize(("extension", "text"), [(".csv", CSV), (".jsonl", JSONL), (".toml", TOML)])
@given(
    st.integers(0, 250), st.integers(0, 20), st.binary(max_size=4) | st.text("\"',;[]{}=.\\\n0e")
)
def test_any_damage_gives_jobs_or_a_message(extension, text, at, lost, added):
    data, added = text.encode(), added if isinstance(added, bytes) else added.encode()
    gives_jobs_or_a_message(extension, data[:at] + added + data[at + lost :])


NAMES = st.sampled_from([*reading._FIELDS, *reading._LIMITS])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)


@given(st.lists(st.tuples(NAMES, VALUES), min_size=5, max_size=5))
def test_any_value_of_any_field_gives_a_job_or_a_message(fields):
    for name, value in fields:
        gives_jobs_or_a_message(".jsonl", lines({**A, name: value}))


def test_a_column_that_names_an_environment_sets_no_variable(tmp_path, caplog):
    (path := tmp_path / "jobs.csv").write_text("id,prompt,env\na,x,staging\n")
    [job] = read_jobs(path)
    assert (job.env, job.args) == ({}, ())
    assert "are ignored: ['env']" in caplog.text
