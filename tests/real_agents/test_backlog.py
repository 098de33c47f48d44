"""From a checklist in the evening to a merged branch in the morning, with two real agents."""

import json
import subprocess
import sys

CONFIG = """
[agents.claude-code]
kind = "claude-code"
fallback = ["codex"]
env = { CLAUDE_CODE_MAX_RETRIES = "0" }

[batch]
jobs = 1
stagger = 0
setup = "./bootstrap"
protect = ["tests/*"]
"""
FILES = {
    ".gitignore": ".tools/\n__pycache__/\n",
    # The suite cannot be run in a worktree until this has been.
    "bootstrap": f"#!/bin/sh\nmkdir .tools && ln -s {sys.executable} .tools/python\n",
    "shop.py": 'PAYMENTS = ["cash"]\n',
    "prices.py": "def total(prices):\n    return sum(prices)\n",
    "tests/__init__.py": "",
    "tests/test_prices.py": (
        "import unittest\n\nimport prices\n\n\n"
        "class Prices(unittest.TestCase):\n"
        "    def test_total(self):\n"
        "        self.assertEqual(prices.total([1, 2]), 3)\n"
    ),
}
SUITE = ".tools/python -B -m unittest"


def sh(command, cwd=None):
    return subprocess.check_output(command, shell=True, cwd=cwd, text=True).strip()


def supervisor(rig, *words):
    files = ["--store", rig.folder / "night.db"]
    if words[0] in ("batch", "merge"):
        files += ["--config", rig.folder / "config.toml", "--json"]
    argv = [sys.executable, "-m", "supervisor", *words, *files]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=400)
    return done.returncode, done.stdout.decode()


def script_the_model(rig):
    """Return the checklist's items."""

    def run(mark, command, *, when=""):
        step = rig.call(mark, ("shell", {"command": f"{command}; echo mark-{mark}"}))
        return lambda conversation: when in conversation and step(conversation)

    def write(path, text):
        return f"echo '{text}' > {path}"

    def payments(*kinds):
        return write("shop.py", f"PAYMENTS = {json.dumps(kinds)}")

    def overloaded_for_claude(conversation):
        return '"input_text"' not in conversation and {"status": 529}

    def resolve(conversation):
        if "resolve a merge conflict" not in conversation:
            return run("voucher", payments("cash", "voucher"))(conversation)
        both = f"grep '<<<<<<<' shop.py && {payments('cash', 'card', 'voucher')}"
        return run("resolve", both)(conversation)

    wrong = write("prices.py", "def total(prices): return 0")
    right = write("prices.py", "def total(prices): return round(sum(prices), 2)")
    gutted = "sed -i 's/self.assertEqual.*/pass/' tests/test_prices.py"
    return [
        rig.plan(run("card", payments("cash", "card")), task="cards"),
        rig.plan(resolve, task="vouchers"),
        rig.plan(
            run("gut", f"{wrong}; {gutted}"),
            run("mend", f"git checkout tests; {right}", when="protected files were changed"),
            task="rounding",
        ),
        rig.plan(overloaded_for_claude, run("notes", write("NOTES", "Pay here.")), task="notes"),
    ]


def test_a_backlog_becomes_a_merged_branch(rig):
    for name, text in FILES.items():
        (rig.project / name).parent.mkdir(exist_ok=True)
        (rig.project / name).write_text(text)
    sh("git config --global user.name test; git config --global user.email test@example.invalid")
    sh("chmod +x bootstrap; git init -qb main; git add .; git commit -qm base")
    (rig.folder / "config.toml").write_text(CONFIG)
    items = "".join(f"- [ ] {item}\n" for item in script_the_model(rig))
    (backlog := rig.folder / "tasks.md").write_text(f"# Shop\n\n- [x] Open the shop\n{items}")

    evening = ("--name=night", "--worktrees", "--permissions=allow", f"--check={SUITE}")
    code, printed = supervisor(rig, "batch", backlog, *evening)
    cards, vouchers, rounding, notes = map(json.loads, printed.splitlines())
    assert code == 0
    assert [job["agent"] for job in (cards, vouchers, rounding)] == ["claude-code"] * 3
    assert notes["agent"] == "codex"
    assert rounding["attempts"] == 2
    assert [file["path"] for file in rounding["result"]["files"]] == ["prices.py"]
    assert "+Pay here." in supervisor(rig, "diff", notes["id"])[1]

    morning = ("--batch=night", "--into=morning", f"--check={SUITE}", "--fix")
    code, printed = supervisor(rig, "merge", *morning)
    verdicts = [json.loads(line)["verdict"] for line in printed.splitlines()]
    assert (code, verdicts) == (0, ["merged", "fixed", "merged", "merged"])
    assert sh("git status --short --branch") == "## main"

    assert "Removed 5 of 5 worktrees" in supervisor(rig, "clean")[1]
    sh(f"git switch -q morning && ./bootstrap && {SUITE}")
    assert sh("git diff --name-only main").split() == ["NOTES", "prices.py", "shop.py"]
    assert sh("cat shop.py") == 'PAYMENTS = ["cash", "card", "voucher"]'
