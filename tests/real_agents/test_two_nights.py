"""From issues to pull requests and round again, with the real Claude Code, `gh` and `git push`."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.work import github

FILES = {
    ".gitignore": "__pycache__/\n",
    "prices.py": "def total(prices):\n    return sum(prices)\n",
    "test_prices.py": (
        "import unittest\n\nimport prices\n\n\n"
        "class Prices(unittest.TestCase):\n"
        "    def test_total(self):\n"
        "        self.assertEqual(prices.total([1, 2]), 3)\n"
    ),
}
FEEDBACK = "Take vouchers too"


def sh(command, cwd=None):
    return subprocess.check_output(command, shell=True, cwd=cwd, text=True).strip()


def supervisor(*words, stdin=""):
    argv = [sys.executable, "-m", "supervisor", *words]
    done = subprocess.run(argv, input=stdin, stdout=subprocess.PIPE, text=True, timeout=400)
    assert done.returncode == 0, done.stdout
    return done.stdout


def by_id(printed):
    return {row["id"]: row for row in map(json.loads, printed.splitlines())}


def night(name, *options):
    issues = sh("gh issue list --json number,title,body,url")
    return by_id(supervisor("batch", "-", f"--name={name}", "--json", *options, stdin=issues))


def pr(name):
    steps = by_id(supervisor("pr", f"--batch={name}", "--json"))
    return {id: step["verdict"] for id, step in steps.items()}


@pytest.fixture
def api(rig, monkeypatch):
    """A project whose `origin` is on GitHub, as far as `git` and `gh` can tell."""
    assert shutil.which("gh"), "this test needs GitHub's `gh`"
    hub = github.GitHub(rig.folder)
    for name, text in FILES.items():
        (rig.project / name).write_text(text)
    sh("git config --global user.name test; git config --global user.email test@example.invalid")
    sh(f"git config --global url.{hub.bare}.insteadOf {github.URL}")
    sh(f"git init -qb main --bare {hub.bare}; git init -qb main; git add .; git commit -qm base")
    sh(f"git remote add origin {github.URL}")
    monkeypatch.setenv("GH_TOKEN", github.TOKEN)
    monkeypatch.setenv("GH_REPO", github.NAME)  # `gh` would see the address that git rewrote.
    monkeypatch.setenv("GH_TELEMETRY", "false")
    with github.Server(hub, rig.folder / "api") as server:
        sh(f"gh config set http_unix_socket {server.server_address}")
        yield server


def file_issue(rig, hub, task, *steps):
    return str(hub.file_issue(f"Add {task}", rig.plan(*steps, task=task)))


def run(rig, mark, command, *, when=""):
    step = rig.call(mark, ("shell", {"command": f"{command}; echo mark-{mark}"}))
    return lambda conversation: when in conversation and step(conversation)


def test_the_second_night_repeats_nothing(rig, api, monkeypatch):
    hub = api.hub
    cards = file_issue(
        rig,
        hub,
        "cards",
        run(rig, "card", "echo card >payments"),
        run(rig, "voucher", "echo voucher >>payments", when=FEEDBACK),
        lambda conversation: {"text": "Thanks, @octocat. Fixes #2"},
    )
    banner = file_issue(rig, hub, "banner", run(rig, "banner", "echo SALE >banner"))
    notes = file_issue(rig, hub, "notes", run(rig, "notes", "echo Pay hear. >NOTES"))
    hours = file_issue(rig, hub, "hours", run(rig, "hours", "echo 9 to 5 >HOURS"))
    check = f"--check={sys.executable} -B -m unittest"
    supervisor("init", check, "--no-sandbox", "--permissions=allow")
    sh("git add .; git commit -qm settings; git push -qu origin main")

    first = night("monday")
    assert {id: job["status"] for id, job in first.items()} == dict.fromkeys("1234", "succeeded")
    assert sh("git branch", hub.bare) == "* main"

    supervisor("reject", banner)
    sh("echo Pay here. >NOTES; git commit -qam 'Mend a typo'", first[notes]["result"]["path"])
    opened = dict.fromkeys((cards, notes, hours), "opened")
    assert pr("monday") == {**opened, banner: "skipped"}

    supervisor("revise", cards, FEEDBACK)
    assert FEEDBACK in rig.conversations[-1] and "mark-card" in rig.conversations[-1]
    kept = dict.fromkeys((notes, hours), "up_to_date")
    assert pr("monday") == {**kept, cards: "updated", banner: "skipped"}

    pulls = {pull["body"].split("\n")[2]: pull for pull in hub.pulls}
    assert len(hub.pulls) == 3
    pulls = {id: pulls[f"Closes {github.NAME}#{id}"] for id in opened}
    for pull in pulls.values():
        assert sh(f"git rev-list --count main..{pull['head']['ref']}", hub.bare) == "1"
    body = pulls[cards]["body"]
    assert all(part in body for part in ("Add cards", "Thanks", "Ran 1 test", "claude-code", "$"))
    assert "@octocat" not in body

    issue = hub.issues[int(cards)]
    hub.squash(pulls[cards]["number"], message=body)
    hub.squash(pulls[notes]["number"])
    assert list(hub.issues) == [int(banner), int(hours)]
    hub.issues[int(cards)] = issue  # Reopened, so only the trailer says that it is done.
    sh("git pull -q --prune")
    assert sh("cat payments NOTES").splitlines() == ["card", "voucher", "Pay here."]

    fees = file_issue(rig, hub, "fees", run(rig, "fees", "cp payments fees"))
    rig.conversations.clear()
    second = night("tuesday")
    assert {id: (job["status"], job["attempts"]) for id, job in second.items()} == {
        cards: ("succeeded", 0),
        banner: ("cancelled", 0),
        hours: ("succeeded", 0),
        fees: ("succeeded", 1),
    }
    assert all("Please do fees." in conversation for conversation in rig.conversations)
    assert pr("tuesday") == {
        cards: "already_merged",
        banner: "skipped",
        hours: "up_to_date",
        fees: "opened",
    }
    assert sh(f"git show {hub.pulls[-1]['head']['ref']}:fees", hub.bare) == "card\nvoucher"

    # Another machine has only what the remote knows, and a rejection is not pushed.
    del hub.issues[int(banner)]
    sh(f"git clone -q {github.URL} ../clone")
    monkeypatch.chdir(rig.folder / "clone")
    supervisor("trust", "--yes")
    rig.conversations.clear()
    elsewhere = night("tuesday", f"--store={rig.folder}/new.db")
    assert {id: job["attempts"] for id, job in elsewhere.items()} == {cards: 0, hours: 0, fees: 0}
    assert not rig.conversations
    assert len(hub.pulls) == 4
    assert all(status < 300 for _, status in api.requests)
