"""A backlog is ticked and edited between nights, and no finished work is repeated or lost."""

import json

import attrs
import pytest

from supervisor import open_supervisor
from supervisor.batch import BatchSettings, read_jobs, run_batch
from supervisor.testing import Scripted, say


def box(title, name, mark=" ", command=None):
    return f"- [{mark}] {title}\n  $ echo {name} >>$T/runs; {command or f'touch {name}'}\n"


def words(lab, file, *flags):
    return ["batch", str(lab.folder / file), "--name=n", "--agent=sh", *lab._config, *flags]


def night(lab, text, *flags, file="tasks.md"):
    """Return the names of the jobs that ran."""
    (lab.folder / file).write_text(text)
    (lab.folder / "runs").write_text("")
    lab.cli(*words(lab, file, *flags))
    return sorted((lab.folder / "runs").read_text().split())


def test_a_ticked_step_is_built_on_and_merged(lab):
    assert night(lab, box("1. One", "a"), "--worktrees") == ["a"]
    plan = box("1. One", "reworded", "x") + box("2. By hand", "b", "x")
    plan += box("3. Three", "c", command="cp a c")
    assert night(lab, plan, "--worktrees", "--check=test -e c") == ["c"]
    assert list(lab.merge().values()) == ["merged", "merged"]
    assert lab.sh("git ls-tree --name-only morning").split() == ["a", "c", "f"]


def test_a_ticked_box_that_failed_never_runs_again(lab):
    assert night(lab, box("One", "a", command="false")) == ["a"]
    assert night(lab, box("One", "a", "x", "false"), "--rerun-failed") == []
    assert night(lab, box("One", "a", " ", "false"), "--rerun-failed") == ["a"]


def test_only_a_change_to_the_task_runs_it_again(lab):
    one, two = box("T001 One", "a"), box("T003 Two", "b") + "  - [ ] Part\n"
    assert night(lab, f"# Plan\nOld words\n{one}{two}") == ["a", "b"]
    edited = f"# Cart\nNew words\n{one}{box('T002 New', 'c')}## Later\n"
    assert night(lab, edited + two.replace("[ ] Part", "[x] Part")) == ["c"]
    assert night(lab, edited + two.replace("Part", "Other")) == ["b"]


def test_ticking_a_finished_box_covers_the_parts_that_it_had(lab):
    part = "  - [ ] Part\n    $ echo part >>$T/runs\n"
    assert night(lab, box("Whole", "a") + part) == ["a"]
    new = "  - [ ] New\n    $ echo new >>$T/runs\n"
    assert night(lab, box("Whole", "a", "x") + part + new) == ["new"]


@pytest.mark.parametrize("flags", [(), ("--repeat=1",)])
def test_a_box_keeps_its_id_as_twins_come_and_go(lab, flags):
    api, web, cli = (f"## {name}\n{box('Add tests', 'x')}" for name in ("api", "web", "cli"))

    def ran(text):
        (lab.folder / "prompts").write_text("")
        night(lab, text, *flags)
        return [line[3:] for line in lab.prompts.splitlines() if line.startswith("## ")]

    assert ran(api) == ["api"]
    assert ran(web + api) == ["web"]
    assert ran(web + api + cli) == ["cli"]
    assert ran(cli + web) == []


def test_a_box_that_is_asked_for_again_runs_again(lab):
    assert night(lab, box("Update", "a")) == ["a"]
    assert night(lab, box("Update", "a") + box("Update", "a", "x")) == ["a"]
    assert night(lab, box("Update", "a") + box("Update", "a", "x")) == []


def test_details_are_part_of_the_task_and_notes_are_not(lab):
    def ran(**more):
        row = {"id": 1, "title": "$ echo a >>$T/runs", **more}
        return night(lab, json.dumps([row]), file="tasks.json")

    assert (ran(), ran(notes="Done it"), ran(details="More")) == (["a"], [], ["a"])


async def test_a_program_may_change_what_it_has_read(tmp_path):
    (file := tmp_path / "tasks.md").write_text("- [ ] One\n")
    agent = Scripted(say("Done"))
    [job] = read_jobs(file, agent=agent)
    jobs = [attrs.evolve(job, id="mine", prompt="My words")]
    async with open_supervisor() as supervisor:
        result = await run_batch(supervisor, jobs, name="n", settings=BatchSettings(stagger=0))
    assert (result.outcomes[0].id, agent.messages[0].text) == ("mine", "My words")


def test_a_merged_box_is_remembered_although_the_text_round_it_changes(lab):
    assert night(lab, f"# Old\n{box('One', 'a')}", "--worktrees") == ["a"]
    lab.merge()
    lab.sh("git merge -q morning")
    edited = f"# New\n{box('One', 'a')}{box('Two', 'b')}"
    assert night(lab, edited, "--worktrees", "--name=next") == ["b"]
