"""A project's own config: how it is trusted, what it sets, and how `init` writes it."""

import json
import os
import pty
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from supervisor import InputError, Job
from supervisor._batch.defaults import with_defaults
from supervisor._cli import cli, init
from supervisor._cli._config import load_config
from supervisor._cli._ecosystems import find_ecosystems
from supervisor._cli._paths import default_config
from supervisor.agents import ClaudeCode, Codex
from supervisor.batch import BatchSettings


def run(*words):
    return cli.main(words, standalone_mode=False)


@pytest.fixture
def project(lab):
    """The lab's config is the user's own, and its agent is the default."""
    (own := Path(default_config())).parent.mkdir(parents=True)
    own.write_text(f'agent = "sh"\n{(lab.folder / "config.toml").read_text()}')
    return lab.repo / "supervisor.toml"


def test_a_file_counts_only_as_and_where_it_was_trusted(lab, project, monkeypatch, capfd):
    project.write_text('[batch]\nsetup = "make" # \u202e\n')
    with pytest.raises(InputError, match="supervisor trust"):
        load_config(None)
    assert load_config(str(lab.folder / "config.toml")).section(BatchSettings).setup is None
    with pytest.raises(InputError, match="give --yes"):
        run("trust")
    assert 'setup = "make" # \ufffd' in capfd.readouterr().out
    assert run("trust", "--yes") == 0
    assert load_config(None).section(BatchSettings).setup == "make"

    lab.make_repository("other")
    (lab.folder / "other/supervisor.toml").write_bytes(project.read_bytes())
    project.write_text('[batch]\nsetup = "make it"\n')
    for folder in (lab.repo, lab.folder / "other"):
        monkeypatch.chdir(folder)
        with pytest.raises(InputError, match="is new or has changed"):
            load_config(None)


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 1)])
def test_a_person_is_asked(project, answer, code):
    project.write_text('mode = "warn"\n')
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    asked = subprocess.run(["supervisor", "trust"], stdin=theirs, capture_output=True)
    later = subprocess.run(["supervisor", "trust"], stdin=subprocess.DEVNULL, capture_output=True)
    os.close(ours)
    os.close(theirs)
    assert (asked.returncode, later.returncode) == (code, code * 2)


def test_nothing_is_imported_from_a_file_that_is_not_trusted(lab, project, monkeypatch):
    (lab.repo / "their_adapter.py").write_text("")
    monkeypatch.syspath_prepend(lab.repo)
    project.write_text('[agents.a]\nkind = "their_adapter:A"\n')
    for command in ("init", "trust", "doctor"):
        with pytest.raises(InputError, match="trust"):
            run(command)
    assert "their_adapter" not in sys.modules


def test_it_is_layered_over_the_users_own(project):
    project.write_text(
        '[batch]\njobs = 2\n[agents.sh]\npermissions = "deny"\n[agents.other]\nkind = "codex"\n'
    )
    run("trust", "--yes")
    config = load_config(None)
    assert (config.section(BatchSettings).jobs, config.section(BatchSettings).stagger) == (2, 0)
    assert (config.agent(None).command[0], config.agent(None).permissions) == ("sh", "deny")
    assert config.agents["other"] == Codex()
    project.write_text('agent = "nobody"')
    run("trust", "--yes")
    with pytest.raises(InputError, match=r"supervisor\.toml: agent must be one of"):
        load_config(None)


def test_its_defaults_yield_to_a_jobs_own_and_loosen_no_policy():
    settings = BatchSettings(
        check="make", permissions="allow", sandbox=True, sandbox_writable=("/x",)
    )
    bare = Job("x", agent=ClaudeCode(fallback=[Codex(permissions="deny")]), cwd="/")
    own = Job("x", agent=ClaudeCode(permissions="ask"), check="own")
    bare, own = with_defaults([bare, own], settings)
    assert (bare.check, bare.agent.permissions, bare.agent.sandbox) == ("make", "allow", True)
    assert (bare.agent.fallback[0].permissions, bare.agent.fallback[0].sandbox) == ("deny", True)
    assert own.agent.sandbox_writable == ("/x",)
    assert (own.check, own.agent.permissions, own.agent.sandbox) == ("own", "ask", True)


def test_a_night_takes_init_and_one_command_from_any_folder(lab, project, monkeypatch):
    lab.commit("mkdir sub; touch sub/f")
    monkeypatch.chdir("sub")
    check = 'test -e "ready" && test ! -e sub/bad'
    assert run("init", "--no-sandbox", "--setup=touch ready", f"--check={check}") == 0
    assert lab.sh("git status --short") == "?? supervisor.toml"
    assert not Path(f"{lab.repo}.worktrees").exists()
    Path("tasks.md").write_text("- [ ] Good\n  $ touch good\n- [ ] Bad\n  $ touch bad\n")
    assert run("batch", "tasks.md") == 1
    assert run("merge", "--batch=tasks.md", "--into=morning") == 0
    assert lab.sh("git diff --name-only main morning") == "sub/good"


@pytest.mark.parametrize("name", ["setup", "check"])
def test_init_says_what_failed_and_tries_the_mended_file(lab, project, capfd, name):
    commands = {"setup": "true", "check": "true", name: "echo it broke; exit 3"}
    assert run("init", "--no-sandbox", *(f"--{k}={v}" for k, v in commands.items())) == 1
    assert re.search(f"the {name}.* exited with 3: it broke", capfd.readouterr().out)
    with pytest.raises(InputError, match="exists already"):
        run("init", "--check=true")
    project.write_text(project.read_text().replace("exit 3", "true"))
    assert (run("trust", "--yes"), run("init")) == (0, 0)


@pytest.mark.parametrize(("works", "permissions"), [(True, "allow"), (False, None)])
def test_init_allows_calls_only_in_the_sandbox(project, monkeypatch, works, permissions):
    if works:  # Otherwise it is not on the tests' PATH.
        monkeypatch.setattr(init, "find_bubblewrap", lambda: "bwrap")
    (project.parent / "package.json").write_text(TESTED)
    init._write(project.parent, {"package.json", "bun.lock"}, None, None, None, None)
    written = tomllib.loads(project.read_text())["batch"]
    assert (written["sandbox"], written.get("permissions")) == (works, permissions)
    assert written["sandbox_writable"] == ["~/.bun/install/cache"]


def test_init_writes_nothing_for_a_project_that_it_does_not_know(project):
    with pytest.raises(InputError, match="give --check"):
        run("init")
    assert not project.exists()


TESTED = json.dumps({"scripts": {"test": "tape"}})
EXTRA = "[project.optional-dependencies]\ndev = []\ntest = []"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": EXTRA}, ["activate && pip install -q -e '.[test]' pytest"]),
        ({"pyproject.toml": "[project]\n[dependency-groups]\ndev = []"}, ["--group dev -e ."]),
        ({"requirements.txt": "", "requirements/dev.txt": ""}, ["-r requirements/dev.txt pytest"]),
        ({"pyproject.toml": "[tool.ruff]", "package.json": "{}"}, []),
        ({"package.json": TESTED}, ["npm install"]),
        ({"package.json": TESTED, "pnpm-lock.yaml": "", "go.mod": ""}, ["pnpm install", "go mod"]),
        ({"Cargo.toml": "", "Cargo.lock": ""}, ["cargo fetch --locked"]),
    ],
)
def test_the_setup_follows_the_projects_files(tmp_path, files, expected):
    for name in files.keys() & {"pyproject.toml", "package.json"}:
        (tmp_path / name).write_text(files[name])
    for found, words in zip(find_ecosystems(tmp_path, files), expected, strict=True):
        assert words in found.setup
