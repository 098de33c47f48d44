"""Backlogs that other tools wrote, templates over their columns, and a job's own settings."""

import json
import re
import subprocess

import pytest

from supervisor import InputError
from supervisor._batch.files import reading
from supervisor._batch.files.rows import Templates
from supervisor._batch.recognition import to_do
from supervisor._core.task import task_of
from supervisor.agents import ClaudeCode, Codex

ISSUES = [
    {"number": 7, "title": "Fix {it}", "body": "One\r\nTwo", "labels": [{"name": "bug"}]},
    {"number": 8, "title": "Add docs", "body": None, "labels": []},
]
CHECKLIST = """\
# Tonight

- [ ] Fix the login
  It fails on Mondays.

  - [ ] and test it
- [x] Write the README
    - [ ] Spell-check it
* [ ] Add a `--quiet` flag,
which prints nothing

Some words that are no job, and a [link](x).
- [x](https://example.test) is a link too

```
- [ ] an example
```
<!--
- [ ] put off
-->
## Server
1. [ ] Add tests
## Client
2. [ ] Add tests
"""


def parse(extension, content, id=None, prompt=None, check=None, agent=None):
    text = content if isinstance(content, str) else json.dumps(content)
    templates = Templates.of(id, prompt, check)
    return to_do(
        reading.parse_jobs(text.encode(), extension, lambda _: agent or ClaudeCode(), templates)
    )


@pytest.mark.parametrize("extension", [".json", ""])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ISSUES),
        json.dumps(ISSUES, indent=2),
        "".join(json.dumps([issue]) for issue in ISSUES),
        "\n".join(json.dumps(issue, indent=2) for issue in ISSUES),
        json.dumps({"total_count": 2, "items": ISSUES}),
    ],
    ids=["array", "indented", "pages", "from jq", "a search"],
)
def test_githubs_issues_need_no_flag(extension, text):
    jobs = parse(extension, text)
    assert [(j.id, j.prompt) for j in jobs] == [("7", "Fix {it}\n\nOne\nTwo"), ("8", "Add docs")]


def test_one_issue_is_not_taken_for_a_list_of_its_labels():
    assert [job.id for job in parse(".json", ISSUES[0])] == ["7"]


def test_a_story_that_passes_is_left_out_and_holds_up_nothing():
    stories = [
        {"id": "US-1", "title": "Add it", "passes": True},
        {"id": "US-2", "title": "Show it", "acceptanceCriteria": ["a", "b"], "passes": False},
        {"id": "US-3", "title": "Sort it", "dependsOn": ["US-1", "US-2"], "passes": False},
    ]
    second, third = parse(".json", {"project": "x", "description": "y", "userStories": stories})
    assert second.prompt == "Show it\n\nAcceptance criteria:\n- a\n- b"
    assert third.after == ("US-2",)


def test_a_row_of_swe_bench_keeps_its_answer_out_of_the_prompt():
    row = {"instance_id": "a__b-1", "problem_statement": "It fails", "patch": "the answer"}
    row["FAIL_TO_PASS"] = json.dumps(["t.py::a", "t.py::b"])
    [job] = parse(".jsonl", row, check="pytest {FAIL_TO_PASS}")
    assert (job.id, job.prompt, job.check) == ("a__b-1", "It fails", "pytest t.py::a t.py::b")


@pytest.mark.parametrize("extension", [".md", ""])
def test_each_open_box_is_a_job_with_what_is_below_it(extension):
    assert [task_of(job.prompt) for job in parse(extension, CHECKLIST)] == [
        "Fix the login\n\nIt fails on Mondays.\n\n- [ ] and test it",
        "Spell-check it",
        "Add a `--quiet` flag,\n\nwhich prints nothing",
        "Add tests",
        "Add tests\n\nThis is listed under: Client",
    ]


def test_a_checklists_ids_survive_moving_and_ticking():
    before = parse(".md", "- [ ] Fix a.b\n- [ ] Fix a b\n- [ ] Third")
    after = parse(".md", "# Now\n- [x] Third\n- [ ] Fix a b\n- [ ] New\n# Later\n* [ ]  Fix a.b ")
    assert (after[2].id, after[0].id) == (before[0].id, before[1].id)
    assert before[0].id.startswith("fix-a-b-")
    assert parse(".md", "- [ ] Cafe\u0301") == parse(".md", "- [ ] Caf\u00e9")


def test_a_list_that_is_all_done_has_no_jobs_and_says_so(caplog):
    assert parse(".md", "- [x] One") == []
    assert "marks 1 of its 1 jobs as done" in caplog.text


@pytest.mark.parametrize(
    "text", ['id,prompt\na,"x\n- [ ] y"\n', '[[jobs]]\nid = "a"\nprompt = """x\n- [ ] y"""']
)
def test_a_pipes_format_is_known_by_its_look(text):
    assert [(job.id, job.prompt) for job in parse("", text)] == [("a", "x\n- [ ] y")]


def test_templates_name_any_column_and_leave_other_braces_alone():
    prompt = '{title} {labels.name} {{title}} {"a": {"b": 1}} ${HOME} as {id}'
    job, _ = parse(".json", ISSUES, id="issue-{number}", prompt=prompt)
    assert job.prompt == 'Fix {it} - bug {title} {"a": {"b": 1}} ${HOME} as issue-7'
    [job] = parse(".csv", "Files\nFile Name;dir\na.py;x\n", id="{file name}", prompt="Port {dir}")
    assert (job.id, job.prompt) == ("a.py", "Port x")


@pytest.mark.parametrize(
    "text",
    ["go list -f '{{.Dir}}'", "echo '${{ matrix.os }}' ${{x}}", "t '{{range .A}}{{.}}{{end}}'"],
)
def test_another_languages_braces_pass_through(text):
    job, _ = parse(".json", ISSUES, prompt=text + " {number}", check=text + " {number}")
    assert job.prompt == job.check == text + " 7"


def test_a_rows_own_value_wins_unless_the_template_builds_on_it():
    rows = [{"id": "a", "n": 1, "prompt": "Keep {n}", "check": "own"}, {"n": 2}]
    jobs = parse(".json", rows, id="n{n}", prompt="Do {n}", check="make")
    found = [(job.id, job.prompt, job.check) for job in jobs]
    assert found == [("a", "Keep {n}", "own"), ("n2", "Do 2", "make")]
    [job] = parse(".json", rows[:1], id="n{n}", prompt="Please: {prompt}")
    assert (job.id, job.prompt) == ("n1", "Please: Keep {n}")


def test_a_misspelt_column_is_named_with_those_that_there_are():
    message = "entry 1: job 7: --prompt names the column titel, and this row has only number, title"
    with pytest.raises(InputError, match=re.escape(message)):
        parse(".json", ISSUES, prompt="{titel}")


@pytest.mark.parametrize(
    "template",
    [
        "printf %s {title}",
        'printf %s "{title}"',
        "printf %s '{title}'",
        """: "it's" \\' '"\\'; printf %s {title}""",
        'printf %s "$(printf %s "{title}")"',
        'printf %s "$(printf %s {title})"',
        """sh -c 'printf %s "$1"' sh {title}""",
    ],
)
def test_a_value_stays_text_in_a_check(template, tmp_path):
    title = 'a  b\'; touch x; "$(touch y)" `touch z` * \\ {id}\n$HOME'
    [job] = parse(".json", [{"id": 1, "title": title}], check=template)
    assert subprocess.check_output(["sh", "-c", job.check], cwd=tmp_path, text=True) == title
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "template", ["bash -ec 'echo {title}'", "eval echo {title}", """python -c 'f("{title}")'"""]
)
def test_a_value_is_not_put_where_it_would_be_read_as_code(template):
    assert parse(".json", [{"id": 1, "title": "plain"}], check=template)
    with pytest.raises(InputError, match="read as code"):
        parse(".json", [{"id": 1, "title": "a; b"}], check=template)


@pytest.mark.parametrize(
    ("extension", "text"),
    [
        (
            ".jsonl",
            '{"id": "a", "prompt": "x", "permissions": "deny", "scrub_env": true,'
            ' "env": {"Mode": "a b", "PORT": 80}, "args": ["--tag", "a b"]}',
        ),
        (
            ".csv",
            "id,prompt,Permissions,scrub_env,env,env.PORT,args\n"
            "a,x,Deny,TRUE,Mode='a b',80,--tag 'a b'\n",
        ),
    ],
)
def test_a_job_has_settings_of_its_own_which_hold_for_its_fallback(extension, text):
    agent = ClaudeCode(permissions="allow", fallback=[Codex(permissions="allow")])
    [job] = parse(extension, text, agent=agent)
    assert (job.agent.permissions, job.agent.fallback[0].permissions) == ("deny", "deny")
    assert (job.env, job.args) == ({"Mode": "a b", "PORT": "80"}, ("--tag", "a b"))
    assert job.scrub_env
