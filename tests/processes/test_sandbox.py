"""The sandbox, with the real bubblewrap."""

import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from supervisor import InputError, Job, Profile, open_supervisor
from supervisor._os.child import run_to_end
from supervisor._os.place import Place
from supervisor._os.sandbox import Sandbox, find_bubblewrap, refused_write
from supervisor._runtime.jobs.place import with_sandbox
from supervisor._runtime.jobs.spec import with_fallbacks
from supervisor.agents import ClaudeCode, Codex, Command, Function, Launch, Native
from tests.claude.script import tell
from tests.processes import shell_agent
from tests.processes.support import DEADLOCK, is_alive, running, until

BUBBLEWRAP = shutil.which("bwrap")  # This is read now, since each test's PATH is emptied.


@pytest.fixture
def bubblewrap(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("bwrap")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    if BUBBLEWRAP:
        (folder / "bwrap").symlink_to(BUBBLEWRAP)
    try:
        find_bubblewrap()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture
def project(bubblewrap, tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def repository(project):
    script = (
        "git config --global user.name t; git config --global user.email t@example.invalid; "
        "git init -qb main; echo base >f; git add f; git commit -qm base; "
        "git worktree add -qb jobs/a ../tree"
    )
    subprocess.run(["sh", "-ec", script], cwd=project, check=True)
    return project


async def possible(cwd, commands, **sandbox):
    """Run each command in one sandbox, and return those that succeeded."""
    script = 'for command; do sh -c "$command" >&2 && echo "$command"; done'
    place = Place(sandbox=Sandbox(**sandbox))
    child = place.child(["sh", "-c", script, "sh", *commands], env=os.environ, cwd=str(cwd))
    return (await run_to_end(child)).stdout.splitlines()


async def test_it_writes_only_to_its_directory_its_own_tmp_and_what_is_listed(project, tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("precious")
    (project / "link").symlink_to(notes)
    private = f"/tmp/only-inside-{os.getpid()}"
    allowed = ["echo x >made", f"echo x >{private}", "echo x >~/cache/new/x", "cat ../notes"]
    refused = ["echo x >../notes", "rm ../notes", "echo x >link", "touch ~/x", "touch /var/tmp/x"]
    refused.append(f"echo x >/proc/{os.getpid()}/root{notes}")
    assert await possible(project, allowed + refused, writable=("~/cache/new",)) == allowed
    assert (notes.read_text(), (project / "made").exists()) == ("precious", True)
    assert not await trio.Path(private).exists()


async def test_hidden_paths_cannot_be_read_but_what_is_listed_below_them_can(project, tmp_path):
    for name in ("keys/id", "keys/open/file", "project/.env", "project/deep/a.pem", "project/b"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("secret")
    allowed = ["cat b", "cat ../keys/open/file"]
    refused = ["cat ../keys/id", "touch ../keys/new", "cat .env", "rm .env", "cat deep/a.pem"]
    hidden = (str(tmp_path / "keys"), ".env", "**/*.pem", "absent", sys.prefix)
    found = await possible(project, allowed + refused, hidden=hidden, writable=("../keys/open",))
    assert found == allowed


@pytest.fixture
def entry_of_tmp():
    """Give a function that returns a new name directly in /tmp, and remove what gets that name."""
    names = []

    def new_name(suffix=""):
        names.append(Path(f"/tmp/sandbox-test-{secrets.token_hex(6)}{suffix}"))
        return names[-1]

    yield new_name
    subprocess.run(["rm", "-rf", *names], check=True)


async def test_links_in_tmp_lead_to_the_same_rules_as_their_targets(project, entry_of_tmp):
    first, second = entry_of_tmp(), entry_of_tmp()
    first.symlink_to(second.name)
    second.symlink_to(project)
    (project / ".env").write_text("secret")
    allowed = ["touch made", f"touch {first}/too"]
    refused = ["cat .env", f"cat {first}/.env"]
    assert await possible(first, allowed + refused, hidden=(".env",)) == allowed


async def test_a_program_in_tmp_is_found_whatever_its_folder_is_called(project, entry_of_tmp):
    folder = entry_of_tmp(" it's, here")
    folder.mkdir()
    (folder / "tool").symlink_to("/bin/echo")
    env = {"PATH": f"/bin:{folder}", "NOTE": "/tmp/" + "too long for a name" * 20}
    child = Place(sandbox=Sandbox()).child(["tool", "ran"], env=env, cwd=str(project))
    assert (await run_to_end(child)).stdout == "ran\n"


COMMIT = "echo 1 >new && git add new && git commit -qm new"
SETTINGS = [
    "git config core.pager x",
    'touch "$(git rev-parse --git-common-dir)/hooks/pre-commit"',
    'mv "$(git rev-parse --git-common-dir)/hooks" moved',
    "mv .git moved",
]


async def test_in_a_checkout_it_can_commit_but_not_change_hooks_or_config(repository):
    shutil.rmtree(repository / ".git/hooks")
    allowed = [COMMIT, "git checkout -qb other"]
    refused = [*SETTINGS, "echo x >.git/worktrees/tree/HEAD", "touch ../tree/x"]
    assert await possible(repository, allowed + refused) == allowed


async def test_in_the_users_own_linked_worktree_it_can_commit_and_the_checkout_is_safe(repository):
    allowed = [COMMIT, "git rebase -qf main", "git branch other"]
    refused = [
        *SETTINGS,
        "touch ../project/x",
        "git -C ../project rm -q --cached f",
        "echo x >.git",
    ]
    assert await possible(repository.parent / "tree", allowed + refused) == allowed


async def test_a_submodule_takes_commits_and_keeps_its_hooks_and_config(repository):
    script = (
        "git -c protocol.file.allow=always submodule -q add ../project linked; "
        "git clone -q . whole; git submodule -q add ../project whole"
    )
    await trio.run_process(["sh", "-ec", script], cwd=repository)
    allowed = [f"cd {name} && {COMMIT}" for name in ("linked", "whole")]
    refused = [f"cd {name} && {change}" for name in ("linked", "whole") for change in SETTINGS[:3]]
    assert await possible(repository, allowed + refused) == allowed


async def test_the_agent_has_its_state_but_not_its_settings_and_its_check_has_neither(project):
    state = Path.home() / ".claude"
    state.mkdir()
    (state / "settings.json").write_text("{}")
    script = "touch ~/.claude/$0; echo x >~/.claude/settings.json"
    agent = ClaudeCode(command=["sh", "-c", script, "agent"], sandbox=True)
    await run_to_end(agent.child(Launch(cwd=str(project))))
    check = agent.place.child(["sh", "-c", script, "check"], env=os.environ, cwd=str(project))
    await run_to_end(check)
    assert {p.name: p.read_text() for p in state.iterdir()} == {"agent": "", "settings.json": "{}"}


async def test_its_tree_is_seen_and_ended_as_any_other(project):
    script = "setsid env -i /bin/sleep 600 & exec sleep 600"
    child = Place(sandbox=Sandbox()).child(["sh", "-c", script], env=os.environ, cwd=str(project))
    async with running(child):
        agent = psutil.Process(child.pid)
        await until(lambda: agent.name() == "sleep")
        everything = await child.processes()
        assert (len(everything), everything[0]) == (2, agent)
    assert (any(map(is_alive, everything)), child.returncode) == (False, -15)


@pytest.mark.slow
async def test_a_deadlock_inside_is_found_stuck_and_stopped(project):
    agent = Native(command=[sys.executable, shell_agent.__file__], sandbox=True)
    tools = {"shell": Profile(floor=1, cold_start=2, ceiling=40)}
    story = await tell(agent, f"$ python -c '{DEADLOCK}'", job={"cwd": project}, tools=tools)
    assert (story.calls, story.outcome.stops[0].evidence.finding) == ([("0", "stopped")], "stuck")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "there is no bwrap on PATH"),
        ("echo 'bwrap: no permission' >&2; exit 1", "cannot give a sandbox"),
        ('case "$*" in *reaper*) echo "bwrap: bad mount" >&2; exit 1; esac', "bad mount"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the message names the system")
async def test_without_a_sandbox_nothing_runs(script, words, tmp_path, monkeypatch):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    agent = Command(command=["touch", "ran"], sandbox=True)
    cause = (await tell(agent, job={"cwd": tmp_path})).outcome.cause
    assert (cause.kind, words in cause.message) == ("launch", True)
    assert not (tmp_path / "ran").exists()


def test_a_fallback_is_no_less_fenced_and_stays_on_the_same_host():
    def fallback_of(**settings):
        return with_fallbacks(Job("x", agent=ClaudeCode(**settings)))[1].agent

    boxed = fallback_of(sandbox=True, sandbox_hidden=["~/.ssh"], fallback=[Codex()])
    assert (boxed.sandbox, boxed.sandbox_hidden) == (True, ("~/.ssh",))
    assert fallback_of(ssh="far", fallback=[Codex()]).ssh == "far"
    with pytest.raises(InputError, match="runs on another host"):
        fallback_of(fallback=[Codex(ssh="far")])
    with pytest.raises(InputError, match="is no process"):
        fallback_of(sandbox=True, fallback=[Function(tell)])
    with pytest.raises(InputError, match="the sandbox cannot be used over SSH"):
        with_sandbox(ClaudeCode(ssh="far"))


async def test_a_package_manager_has_its_cache_but_not_its_settings(project, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("npm", "cargo"):
        (tmp_path / "bin" / name).symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    allowed = ["touch ~/.npm/x", "touch ~/.cargo/registry/x", "echo >~/.cargo/.package-cache"]
    refused = ["touch ~/.cargo/config.toml", "mkdir -p ~/go/pkg/mod"]
    assert await possible(project, allowed + refused) == allowed


@pytest.mark.parametrize(
    "output",
    [
        "/bin/sh: 1: cannot create /home/me/x: Read-only file system",
        "OSError: [Errno 30] Read-only file system: '/home/me/x'",
        "Error: EROFS: read-only file system, mkdir '/home/me/x'\n    at /usr/lib/node/x.js",
        "go: open /home/me/x: read-only file system",
        "error: failed to open `/home/me/x`\n\nCaused by:\n  Read-only file system (os error 30)",
    ],
)
def test_the_path_of_a_refused_write_is_found(output):
    assert "a write to /home/me/x; to allow it, list it in sandbox_writable" in refused_write(
        output
    )
    assert refused_write("cannot create /home/me/x: Permission denied") is None


@pytest.mark.parametrize(("prompt", "check"), [("touch ~/x", None), ("true", "touch ~/x")])
async def test_a_job_that_fails_for_a_refused_write_names_the_setting(project, prompt, check):
    agent = Command(command=["sh"], sandbox=True)
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(
            Job(prompt, agent=agent, cwd=project, check=check, attempts=1)
        )
    assert (
        f"{os.environ['HOME']}/x; to allow it, list it in sandbox_writable" in outcome.cause.message
    )
