"""What a backlog's statuses, links, numbers and headings mean."""

import pytest

from supervisor import InputError
from supervisor._batch.selection import trials
from supervisor._core.task import task_of
from supervisor.batch import read_jobs
from tests.batch.test_backlogs import parse


def order(jobs):
    return {job.id: list(job.after) for job in jobs}


def rows(*fields):
    return [{"id": id, "title": "t", **more} for id, more in zip("abcdef", fields, strict=False)]


def test_a_tagged_list_gives_its_details_and_subtasks():
    subtasks = [{"id": 1, "title": "Read", "status": "done"}, {"title": "Write", "details": "x"}]
    tasks = [
        {"id": 1, "title": "Old", "status": "done"},
        {"id": 2, "title": "Store", "details": "Use SQL", "testStrategy": "Query it"},
        {"id": 3, "title": "Page", "dependencies": [1, "2.2"]},
    ]
    tasks[1] |= {"subtasks": subtasks, "notes": "It is slow"}
    store, page = parse(".json", {"main": {"tasks": tasks, "metadata": {}}, "new": {"tasks": []}})
    assert task_of(store.prompt) == (
        "Store\n\nDetails:\nUse SQL\n\nTest strategy:\nQuery it\n\n"
        "Subtasks:\n- [x] Read\n- [ ] Write\n\n  Details:\n  x"
    )
    assert "It is slow" in store.prompt and page.after == ("2",)
    with pytest.raises(InputError, match=r"several lists, main\.tasks and new\.tasks"):
        parse(".json", {"main": {"tasks": tasks}, "new": {"tasks": tasks}})


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"status": "Done"}, {"b": []}),
        ({"state": "CLOSED"}, {"b": []}),
        ({"status": "Won't Do"}, {"b": []}),
        ({"status": "Live", "Status Category": "Done"}, {"b": []}),
        ({"fields": {"status": {"name": "Resolved"}}}, {"b": []}),
        ({"completed": True}, {"b": []}),
        ({"status": "deferred"}, {}),
        ({"status": "not done"}, {"a": [], "b": ["a"]}),
        ({"status": "in-progress", "resolution": "Unresolved"}, {"a": [], "b": ["a"]}),
        ({"completed": False}, {"a": [], "b": ["a"]}),
    ],
)
def test_a_status_says_what_runs(status, expected):
    assert order(parse(".json", rows(status, {"needs": "a"}))) == expected


def test_a_row_that_is_done_satisfies_whatever_it_waited_for_and_is_never_refused():
    backlog = rows({}, {"needs": ["a", "gone"], "status": "cancelled"}, {"needs": "b"})
    backlog += [{"id": "z", "status": "done"}, {"id": "y", "title": "t", "needs": "z"}]
    assert order(parse(".json", backlog)) == {"a": [], "c": [], "y": []}


def test_links_may_be_objects_and_only_some_give_an_order(caplog):
    def link(id, kind):
        return {"issue_id": "c", "depends_on_id": id, "type": kind}

    links = [link("a", "parent-child"), link("b", "blocks"), link("d", "related")]
    backlog = rows(
        {}, {}, {"dependencies": [*links, link("gone", "blocks")]}, {"needs": {"id": "b"}}
    )
    assert order(parse(".json", backlog)) == {"a": ["c"], "b": [], "c": ["b"], "d": ["b"]}
    assert "no job waits for them: ['gone']" in caplog.text
    with pytest.raises(InputError, match="after an unknown job, gone"):
        parse(".json", rows({"dependencies": ["gone"]}))


def test_the_parts_of_an_epic_wait_for_what_it_waits_for():
    backlog = rows({}, {"needs": ["a", "c"]}, {"parent": "b"}, {"parent": "b"})
    backlog.append({"id": "e", "title": "t", "parent": "b", "needs": "b"})
    expected = {"a": [], "b": ["a", "c", "d"], "c": ["a"], "d": ["a"], "e": ["b", "a"]}
    assert order(parse(".json", backlog)) == expected


def test_a_trackers_table_has_its_own_names_and_repeats_a_column():
    blocks = "Inward issue link (Blocks)"
    table = (
        f"Summary,Issue key,Issue id,Status,Description,{blocks},{blocks},Parent\n"
        "Shop,A-1,101,To Do,,,,\nCart,A-2,102,To Do,Add it,,,\n"
        "Old,A-3,103,Done,,,,101\nPay,A-4,104,To Do,,A-3,A-2,101\n"
    )
    jobs = parse(".csv", table)
    assert order(jobs) == {"A-1": ["A-4"], "A-2": [], "A-4": ["A-2"]}
    assert jobs[1].prompt == "Cart\n\nAdd it"
    assert parse(".csv", table, id="x{Issue id}")[2].after == ("x102",)


def test_an_issue_keeps_its_address_and_a_pull_request_does_not():
    issue, request = "https://example.test/o/r/issues/7", "https://example.test/o/r/pull/8"
    backlog = [
        {"number": 7, "title": "t", "url": issue},
        {"number": 8, "title": "t", "url": request},
    ]
    jobs = parse(".json", backlog)
    assert [job.labels for job in jobs] == [{"issue": issue}, {}]
    assert trials([jobs], 1)[0].labels["issue"] == issue


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("- [ ] a|- [ ] 404 b|- [ ] 3 c|- [ ] S3 d", ""),
        ("1. [ ] a|1. [ ] b|- [ ] c|3. [ ] d", "a>b b>d"),
        ("- [ ] 1. a|- [ ]* 1.1 b|- [ ] **Step 2:** c", "a>b b>c"),
        ("- [ ] T001 a|- [ ] T002 [P] b|- [ ] T003 [P] c|- [ ] T004 d", "a>b a>c b>d c>d"),
        ("## Tests|- [ ] T001 [P] a|## Code|- [ ] T002 [P] b", "a>b"),
        ("1. [ ] a|2. [x] b|3. [ ] c", "a>c"),
        ("- [x] 1. a|  - [ ] 1.1 b|- [ ] 2. c", "b>c"),
        ("## Api|1. [ ] a|2. [ ] b|## Web|1. [ ] c|2. [ ] d", "a>b c>d"),
        ("## Phase 1|- [ ] a|- [ ] b|## Phase 2|### X|- [ ] c|## Ideas|- [ ] d", "a>c b>c"),
        ("## Phase 1|1. [ ] a|## Phase 2|- [x] b|## Phase 3|1. [ ] c|- [ ] d", "a>c a>d"),
        ("**Phase A: Set up**|- [ ] a||**Phase B**|- [ ] b||**Bugs**|- [ ] c", "a>b a>c"),
        ("## Phase out v1|- [ ] a|## Steps|- [ ] b|## 2026|- [ ] c", ""),
    ],
)
def test_numbers_and_phases_give_an_order(plan, expected):
    jobs = parse(".md", plan.replace("|", "\n"))
    name = {job.id: task_of(job.prompt)[-1] for job in jobs}
    assert " ".join(f"{name[id]}>{name[j.id]}" for j in jobs for id in j.after) == expected


def test_a_box_is_told_where_it_stands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs").mkdir()
    (file := tmp_path / "specs/tasks.md").write_text(
        "# Cart\nSee the design.\n<!-- hidden -->\n## Overview\nKeep it small.\n"
        "## Server\nUse SQL.\n- [ ] One\n\nAfterword.\n"
        "## Client\nNo frames.\n### Forms\n- [ ] Two\n"
    )
    one, two = (job.prompt for job in read_jobs(file))
    opening = "# Cart\nSee the design.\n\n## Overview\nKeep it small.\n\n"
    assert one.startswith("One\n") and " of specs/tasks.md." in one
    assert one.endswith(f"{opening}## Server\nUse SQL.\n</backlog>")
    assert two.endswith(f"{opening}## Client\nNo frames.\n\n### Forms\n</backlog>")


def test_a_template_gets_the_context_only_with_the_prompt():
    [kept] = parse(".md", "# Cart\n- [ ] One", prompt="Do {prompt} now")
    assert task_of(kept.prompt) == "Do One now" and "# Cart" in kept.prompt
    assert parse(".md", "# Cart\n- [ ] One", prompt="Do {title}")[0].prompt == "Do One"


def test_a_plan_may_repeat_a_step_word_for_word():
    jobs = parse(".md", "1. [x] Test\n2. [x] Test\n3. [ ] Fix\n4. [ ] Test\n5. [ ] Test")
    assert [job.after for job in jobs] == [(), (jobs[0].id,), (jobs[1].id,)]


def test_a_box_with_another_mark_is_left_out_aloud(caplog):
    assert len(parse(".md", "- [ ] One\n- [-] Two")) == 1
    assert "line 2: '- [-] Two' is neither open nor ticked" in caplog.text
