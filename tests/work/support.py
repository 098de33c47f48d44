"""A repository, a config and a store, and the CLI to use on them."""

import json
import subprocess
import sys
from pathlib import Path

from supervisor._cli import cli
from tests.batch.support import until

# The agent logs its prompt, and runs the first line of it that begins with "$ ".
AGENT = (
    'PROMPT=$(cat); printf "%s\\n" "$PROMPT" >>"$T/prompts"; '
    'eval "$(printf "%s\\n" "$PROMPT" | sed -n \'s/^\\$ //p\' | head -n 1)"'
)


class Lab:
    """Commands run in `repo`. They and their agents find `folder` as $T."""

    def __init__(self, folder, capture):
        self.folder = folder
        self.repo = folder / "repo"
        self.started = []
        self._capture = capture
        self._store = ["--store", str(folder / "s.db")]
        self._config = ["--config", str(folder / "config.toml")]
        self.make_repository("repo")
        self.configure()

    def make_repository(self, name):
        (self.folder / name).mkdir()
        commands = "git init -qb main && echo base >f && git add f && git commit -qm base"
        self.sh(commands, self.folder / name)

    def configure(self, agent="", **batch):
        command = json.dumps(["sh", "-c", AGENT])
        settings = {"stagger": 0, "min_disk_mb": 0, "min_memory_mb": 0, **batch}
        lines = [f'[agents.{name}]\nkind = "command"\ncommand = {command}\n{agent}'
                 for name in ("sh", "other")]  # fmt: skip
        lines.append("[retry]\nattempts = 1\nbackoff = 0\n[batch]")
        lines += [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        (self.folder / "config.toml").write_text("\n".join(lines))

    def sh(self, command, cwd=None):
        output = subprocess.check_output(command, shell=True, cwd=cwd or self.repo)
        return output.decode(errors="replace").strip()

    def commit(self, command):
        self.sh(f"{command} && git add -A && git commit -qm more")

    def write(self, **jobs):
        """Each is a shell command, or a pair of one and the job's other fields."""
        with (self.folder / "jobs.jsonl").open("w") as file:
            for id, job in jobs.items():
                line, fields = (job, {}) if isinstance(job, str) else job
                print(json.dumps({"id": id, "prompt": f"$ {line}", **fields}), file=file)

    def cli(self, *words):
        """Run a command in this process. Return its exit code, and keep its `out` and `err`."""
        self._capture.readouterr()
        try:
            return cli.main([*words, *self._store], standalone_mode=False)
        finally:
            self.out, self.err = self._capture.readouterr()

    def start(self, words):
        argv = [sys.executable, "-m", "supervisor", *words, *self._store]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        self.started.append(process)
        return process

    def batch_words(self, *more):
        file = str(self.folder / "jobs.jsonl")
        return ["batch", file, "--name=n", "--agent=sh", "--json", *self._config, *more]

    def merge_words(self, *more):
        return ["merge", "--batch=n", "--into=morning", "--json", *self._config, *more]

    def batch(self, *more, **jobs):
        """Run the jobs in worktrees, and return their outcomes by id."""
        if jobs:
            self.write(**jobs)
        self.cli(*self.batch_words("--worktrees", *more))
        return self._by_id()

    def merge(self, *more):
        """Return each job's verdict, and keep the `steps`."""
        code = self.cli(*self.merge_words(*more))
        self.steps = {id: step for id, step in self._by_id().items() if "verdict" in step}
        verdicts = {id: step["verdict"] for id, step in self.steps.items()}
        assert code == ("left_out" in verdicts.values() or set(verdicts.values()) == {"skipped"})
        return verdicts

    def _by_id(self):
        return {data["id"]: data for data in map(json.loads, self.out.splitlines())}

    def worktree(self, id):
        return Path(f"{self.repo}.worktrees", "n", id)

    def show(self, outcome, path):
        return self.sh(f"git show {outcome['result']['ref']}:{path}")

    def wait_for(self, name):
        until((self.folder / name).exists)

    @property
    def prompts(self):
        return (self.folder / "prompts").read_text()


def statuses(outcomes):
    return {id: outcome["status"] for id, outcome in outcomes.items()}


def files(outcome):
    return [file["path"] for file in outcome["result"]["files"]]
