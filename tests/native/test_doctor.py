"""`supervisor doctor`, with a PATH that holds only fakes."""

import json
import sys

import pytest
from click.testing import CliRunner

from supervisor import InputError
from supervisor._cli import cli, doctor
from supervisor._store.engine.schema import connect
from supervisor.agents import ClaudeCode


@pytest.fixture
def fake(tmp_path, monkeypatch, tool_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{tool_folder}")

    def make(name, script):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> {name}.ran\n{script}\n')
        (tmp_path / name).chmod(0o755)

    return make


def run(*arguments):
    result = CliRunner().invoke(
        cli, ["doctor", *arguments], standalone_mode=False, catch_exceptions=False
    )
    return result.return_value, result.stdout


def findings(*arguments):
    code, output = run("--json", *arguments)
    return code, {f.get("name", f["check"]): f for f in map(json.loads, output.splitlines())}


def test_it_lists_versions_rungs_the_store_and_process_support(fake, tmp_path):
    version = ClaudeCode.tested_versions[0]
    fake("claude", f"echo '{version} (Claude Code)'")
    fake("codex", "echo codex-cli 0.0.1-alpha.2")
    code, output = run("--store", "new/store.db")
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in output.splitlines() if line}
    assert code == 0
    assert rows["claude-code"] == f"claude-code 1 2 3 4 {version} tested"
    assert "0.0.1-alpha.2 untested (tested: " in rows["codex"]
    assert rows["gemini"].endswith("- not installed")
    assert rows["Store:"].endswith("new/store.db: will be made on first use")
    assert ("a subreaper ends" in rows["Processes:"]) == (sys.platform == "linux")
    assert (tmp_path / "claude.ran").read_text() == "--version\n"
    assert not (tmp_path / "new").exists()


def test_it_never_runs_a_program_that_could_take_the_flag_for_a_task(fake, tmp_path):
    fake("mine", "")
    (tmp_path / "c.toml").write_text("""
        agents.plain = {kind = "command", command = ["mine"]}
        agents.own = {kind = "native", command = ["mine"]}
        agents.far = {kind = "remote", url = "ws://127.0.0.1:9"}
    """)
    code, found = findings("--config", "c.toml")
    assert (code, found["plain"]["rungs"], found["own"]["path"]) == (0, [4], str(tmp_path / "mine"))
    assert found["far"]["problem"] is None
    assert not (tmp_path / "mine.ran").exists()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('kind = "native", command = ["absent"]', "no such program"),
        ('kind = "remote", url = "ws://127.0.0.1:9", token_env = "UNSET"', "UNSET"),
        ('kind = "claude-code", command = ["broken"], env.A_KEY = "hunter22"', "2: \ufffd[secret]"),
        ('kind = "claude-code", command = ["hangs"]', "did not return"),
    ],
)
def test_a_configured_agent_that_cannot_work_fails_it(table, words, fake, tmp_path, monkeypatch):
    fake("broken", "printf '\\033%s' $A_KEY >&2; exit 2")
    fake("hangs", "sleep 600")
    if "hangs" in table:
        monkeypatch.setattr(doctor, "VERSION_SECONDS", 0.3)
    (tmp_path / "c.toml").write_text(f"agents.mine = {{{table}}}")
    code, output = run("--config", "c.toml")
    assert code == 1
    assert words in output


def test_stores(fake, tmp_path):
    connect(str(tmp_path / "good.db")).close()
    code, found = findings("--store", "good.db")
    assert (code, found["store"]["exists"], found["store"]["problem"]) == (0, True, None)
    (tmp_path / "bad.db").write_text("not SQLite " * 100)
    for path, words in (("bad.db", "not a database"), ("bad.db/store.db", "not a folder")):
        code, found = findings("--store", path)
        assert code == 1
        assert words in found["store"]["problem"]
    assert (tmp_path / "bad.db").read_text() == "not SQLite " * 100


def test_a_machine_with_no_subreaper_is_told_what_is_weaker(fake, monkeypatch):
    monkeypatch.setattr("supervisor._os.child.USE_SUBREAPER", False)
    assert "no subreaper, so a process that detaches" in run()[1]


def test_a_tiebreaker_that_could_never_answer_is_named(fake, tmp_path):
    (tmp_path / "config.toml").write_text('[tiebreaker]\nkind = "claude-cli"')
    with pytest.raises(InputError, match="no such program, or not executable: claude"):
        run("--config", "config.toml")
