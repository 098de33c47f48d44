"""The command's flags that say which jobs there are, and which of them run."""

import json
import subprocess

import pytest

from supervisor import InputError, Job
from supervisor._batch import selection
from supervisor.agents import ClaudeCode, Codex
from tests.batch.support import SUPERVISOR
from tests.batch.test_staleness import git


def jobs_for(agent):
    return [Job("x", id="a", agent=agent), Job("x", id="b", agent=agent, after="a")]


def test_each_agent_gets_its_own_copy_of_each_chain_and_no_fallback():
    first = ClaudeCode(name="one", fallback=[Codex()])
    copies = selection.trials([jobs_for(first), jobs_for(Codex(name="two"))], repeat=2)
    ids = [job.id for job in copies]
    assert ids == ["a@one", "a@two", "b@one", "b@two", "a@one.2", "a@two.2", "b@one.2", "b@two.2"]
    assert copies[-1].after == ("a@two.2",)
    assert copies[-1].labels == {"task": "b", "agent": "two", "repeat": "2"}
    assert not any(job.agent.fallback for job in copies)
    assert selection.select(copies, ["b@one"]) == {"a@one", "b@one"}
    assert selection.select(copies, ["a"]) == {id for id in ids if id.startswith("a")}


def test_only_takes_lists_and_globs_and_refuses_what_matches_nothing():
    jobs = [Job("x", id=id) for id in ("fix-1", "fix-2", "a, b", "docs")]
    assert selection.select(jobs, ["fix-*, docs"]) == {"fix-1", "fix-2", "docs"}
    assert selection.select(jobs, ["a, b"]) == {"a, b"}
    with pytest.raises(InputError, match="--only dcs matches no job"):
        selection.select(jobs, ["dcs"])


def run(project, *arguments, stdin=""):
    flags = ["--agent", "sh", "--config", "config.toml", "--store", "s.db"]
    argv = [*SUPERVISOR, "batch", *arguments, *flags]
    done = subprocess.run(argv, cwd=project.folder, input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_piped_checklist_is_previewed_and_run_in_parts(project):
    def piped(*flags, path="-"):
        checklist = "- [ ] one\n- [x] two\n- [ ] three\n"
        return run(project, path, "--prompt", "$ echo {title} >> log", *flags, stdin=checklist)

    assert "  prompt $ echo three >> log\n" in piped("--dry-run")
    assert [file.name for file in project.folder.iterdir()] == ["config.toml"]
    piped("--only", "three-*")
    plans = [json.loads(line)["plan"] for line in piped("--dry-run", "--json").splitlines()]
    assert plans == ["run", "keep as succeeded"]
    piped(path="/dev/stdin")
    assert (project.folder / "log").read_text() == "three\none\n"


@pytest.mark.slow
def test_two_agents_are_compared_in_worktrees(project):
    (project.folder / "r").mkdir()
    git(project.folder / "r", "init")
    git(project.folder / "r", "commit", "--allow-empty", "-m", "base")
    project.configure('[agents.idle]\nkind = "command"\ncommand = ["echo", "done"]')
    project.write(a=("echo x >> new", {"cwd": "r", "check": "test $(wc -l < new) = 1"}))
    code, statuses, err = project.finish(project.start("--agent", "idle", "--repeat", "2"))
    passed = sorted(id for id, status in statuses.items() if status == "succeeded")
    assert (code, len(statuses), passed) == (1, 4, ["a@sh", "a@sh.2"])
    rows = [line.split()[:4] for line in err.splitlines()[-2:]]
    assert rows == [["sh", "2", "of", "2"], ["idle", "0", "of", "2"]]
