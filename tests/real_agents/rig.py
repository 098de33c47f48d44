"""What a real agent needs round it: a throwaway home, a project, and a scripted model."""

import json
import os
import socket
import sys
from pathlib import Path

import psutil
import trio

from .mock_model import MockModel

# Read now, since each test's environment is emptied. `run.isolated` sets both.
AGENTS_BIN, PATH = os.environ.get("REAL_AGENTS_BIN"), os.environ.get("PATH")
ANSWER = "all finished"
HANG = "exec sleep 600"
"""Under a ceiling of less than 600 s, this is provably stuck."""
IDLE = "while :; do sleep 1; done"
"""This never ends, but nothing proves it, so only the model can say that it is useless."""
NO_CREDIT = {"status": 400, "message": "Your credit balance is too low to access the API."}
SPEND_LIMIT = {"status": 400, "message": "You have reached your specified API usage limits."}

CODEX_CONFIG = """\
model = "mock-model"
model_provider = "mock"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
[analytics]
enabled = false
[features]
plugins = false
apps = false
[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}
PI_SETTINGS = {
    "defaultProvider": "anthropic",
    "defaultModel": "claude-haiku-4-5",
    "retry": {"baseDelayMs": 10},
}


class Rig:
    """With `env` as its whole environment, each of the real agents talks to `model`."""

    def __init__(self, folder):
        if not AGENTS_BIN or [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("real agents run only in isolation: use `tox -e agents`")
        self.folder = Path(folder)
        self.home, self.project = self.folder / "home", self.folder / "project"
        self.project.mkdir(parents=True)
        for name in (".claude", ".codex", ".gemini", ".config/opencode", ".pi/agent", "tmp"):
            (self.home / name).mkdir(parents=True)
        self.log = self.folder / "effects.log"
        self.log.touch()
        self.conversations = []
        """The history that came with each request to the model, as JSON text."""
        self._plans = {}
        self.model = MockModel(self._choose)
        self.mcp_server = {
            "command": sys.executable,
            "args": [str(Path(__file__).with_name("mock_mcp.py")), str(self.log)],
        }
        """To be registered under the name `m`."""
        (self.home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=self.model.url))
        (self.home / ".gemini/settings.json").write_text(json.dumps(GEMINI_SETTINGS))
        opencode = {
            "model": "anthropic/claude-haiku-4-5",
            "provider": {"anthropic": {"options": {"baseURL": f"{self.model.url}/v1"}}},
        }
        (self.home / ".config/opencode/opencode.json").write_text(json.dumps(opencode))
        pi_models = {"providers": {"anthropic": {"baseUrl": self.model.url}}}
        (self.home / ".pi/agent/models.json").write_text(json.dumps(pi_models))
        (self.home / ".pi/agent/settings.json").write_text(json.dumps(PI_SETTINGS))
        self.env = {
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            **dict.fromkeys(
                ("TMPDIR", "XDG_RUNTIME_DIR", "CLAUDE_CODE_TMPDIR"), str(self.home / "tmp")
            ),
            **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy"),
            "ANTHROPIC_BASE_URL": self.model.url,
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "CLAUDE_CONFIG_DIR": str(self.home / ".claude"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CODEX_HOME": str(self.home / ".codex"),
        }
        self.env_for = {
            "copilot": {
                "COPILOT_PROVIDER_TYPE": "anthropic",
                "COPILOT_PROVIDER_BASE_URL": self.model.url,
                "COPILOT_PROVIDER_API_KEY": "dummy",
                "COPILOT_MODEL": "claude-haiku-4.5",
                "COPILOT_OFFLINE": "true",
            },
            "goose": {
                "GOOSE_PROVIDER": "anthropic",
                "GOOSE_MODEL": "claude-haiku-4-5",
                "ANTHROPIC_HOST": self.model.url,
                "GOOSE_DISABLE_KEYRING": "1",
                "GOOSE_PROVIDER_SKIP_BACKOFF": "true",
            },
            "pi": {"PI_OFFLINE": "1"},
        }
        """What each of these agents needs besides."""
        self.qwen_env = {"OPENAI_BASE_URL": f"{self.model.url}/v1", "OPENAI_MODEL": "mock-model"}
        """What Qwen Code needs besides. It is apart, since Codex reads one of these too."""

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.model.__exit__(*details)

    # The model

    def plan(self, *steps, task="task-main"):
        """Script the model for the conversation that holds `task`, and return the prompt.

        A step takes the conversation, and returns a reply or something false to pass.
        """
        self._plans[task] = steps
        return f"Please do {task}."

    def _choose(self, conversation):
        """Act as a sensible model: take the first step of which the conversation has no trace."""
        self.conversations.append(conversation)
        # The task that it was given last, which is not one that it gave to a subagent.
        history = json.loads(conversation)
        given = json.dumps([m for m in history if m.get("role") == "user"])
        task = max(self._plans, key=lambda t: given.rfind(f"Please do {t}."), default=None)
        for step in self._plans[task] if f"Please do {task}." in given else ():
            if reply := step(conversation):
                return reply
        return {"text": ANSWER}

    @staticmethod
    def call(mark, *tools):
        """A step that calls `tools`, unless "mark-MARK" is in the conversation."""
        return lambda conversation: f"mark-{mark}" not in conversation and {"tools": tools}

    @staticmethod
    def once(reply):
        replies = [reply]
        return lambda conversation: replies and replies.pop()

    def tool(self, name, body="", **input):
        """A shell call that logs NAME as it starts and, if it gets there, NAME-end."""
        script = self.folder / f"mark-{name}"  # outside the project, which some agents list
        script.write_text(
            f"#!/bin/bash\necho {name} $EPOCHREALTIME >>{self.log}\n{body}\n"
            f"echo {name}-end $EPOCHREALTIME >>{self.log}\necho mark-{name} done\n"
        )
        script.chmod(0o755)
        return "shell", {"command": f"../mark-{name}", **input}

    def shell(self, name, body="", **input):
        return self.call(name, self.tool(name, body, **input))

    def hooks(self, event, body, **options):
        """The `hooks` of an agent's settings, with one for `event` that logs as "hook"."""
        self.tool("hook", body)
        command = {"type": "command", "command": f"{self.folder}/mark-hook", **options}
        return {event: [{"matcher": "", "hooks": [command]}]}

    # What happened

    def times(self, name):
        """When `name` was logged, each time."""
        rows = [line.split() for line in self.log.read_text().splitlines()]
        return [float(at) for word, at in rows if word == name]

    async def wait_for(self, name):
        with trio.fail_after(60):
            while not self.times(name):  # noqa: ASYNC110
                await trio.sleep(0.05)


def live_processes():
    """Every process in the namespace, orphans included."""
    return {p for p in psutil.process_iter(["status"]) if p.info["status"] != psutil.STATUS_ZOMBIE}
