import json
import sys
from pathlib import Path

import pytest


class Stage:
    """Makes agents that are puppets, and tells what they were sent."""

    def __init__(self, folder):
        self._folder = folder

    def agent(self, cls, *launches, **fields):
        for number, script in enumerate(launches):
            (self._folder / f"script{number}").write_text(json.dumps(script))
        puppet = Path(__file__).with_name("puppet.py")
        return cls(command=[sys.executable, "-I", "-S", puppet, self._folder], **fields)

    @property
    def log(self):
        return [json.loads(line) for line in (self._folder / "log").read_bytes().splitlines()]

    @property
    def methods(self):
        return [message["method"] for message in self.log if "method" in message]

    @property
    def replies(self):
        """Our answers to its requests: each result, or the code of an error."""
        replies = (message for message in self.log if "method" not in message)
        return [m["error"]["code"] if "error" in m else m["result"] for m in replies]

    def sent(self, method):
        return [message["params"] for message in self.log if message.get("method") == method]


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)
