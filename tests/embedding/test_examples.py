"""The examples, run as their docstrings say: on Hypercorn, and with the Anthropic SDK."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.real_agents.mock_model import MockModel

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


class Server:
    def __init__(self, process, port):
        self.process = process
        self.port = port

    @contextmanager
    def request(self, method, path, body=None, headers=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, json.dumps(body), headers or {})
            with connection.getresponse() as response:
                yield response

    def send(self, method, path, body=None):
        with self.request(method, path, body) as response:
            return json.load(response) if response.status < 400 else response.status

    def stream(self, id, last=None):
        """Yield the name, the data and the id of each server-sent event."""
        headers = {"Last-Event-ID": last} if last else {}
        with self.request("GET", f"/jobs/{id}/events", headers=headers) as response:
            fields = {}
            for line in response:
                if name := line.decode().strip():
                    name, _, fields[name] = name.partition(": ")
                else:
                    yield fields["event"], json.loads(fields["data"]), fields.get("id")
                    fields = {}

    def read_words(self, id, count, last=None):
        """Return `count` more words, and the id of the last event. Then hang up."""
        words = []
        with closing(self.stream(id, last)) as events:
            for name, data, event_id in events:
                if name == "Text":
                    words.append(int(data["text"]))
                if len(words) == count:
                    return words, event_id
        raise AssertionError(f"the stream ended after {words}")


@contextmanager
def hypercorn(folder, workers=0):
    """With no workers it starts sooner, but only a worker shuts down gracefully."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "hypercorn", "--worker-class", "trio", "service:app"]
        process = subprocess.Popen(
            [*command, "--bind", f"fd://{listener.fileno()}", "--workers", str(workers)],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(EXAMPLES)},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        try:
            yield Server(process, listener.getsockname()[1])
        finally:
            # The group is Hypercorn and its worker, which would otherwise outlive it.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def counting(count):
    return " ".join(map(str, range(count)))


def test_the_service_submits_streams_cancels_and_survives_a_restart_and_a_kill(tmp_path):
    long = {"id": "long", "prompt": counting(600), "user": "x"}
    for arguments in ("init -q", "-c user.name=T -c user.email=t@e commit -qm Begin --allow-empty"):
        subprocess.run(["git", *arguments.split()], cwd=tmp_path, check=True)
    with hypercorn(tmp_path, workers=1) as server:
        assert server.send("POST", "/jobs", long)["id"] == "long"
        assert server.send("POST", "/jobs", long) == 409
        for bad in ([], {}, {"prompt": 3}, {"prompt": "a", "user": 3}, {"prompt": "a", "id": 3}):
            assert server.send("POST", "/jobs", bad) == 400
        assert server.send("GET", "/jobs/nobody") == 404

        words, last = server.read_words("long", 2)
        short = server.send("POST", "/jobs", {"prompt": counting(3)})["id"]
        assert list(server.stream(short))[-1][1]["outcome"]["status"] == "succeeded"
        assert server.read_words(short, 3)[0] == [0, 1, 2]
        more, last = server.read_words("long", 2, last)
        assert words + more == [0, 1, 2, 3]

        began = time.monotonic()
        server.process.terminate()
        assert server.process.wait() == 0
        assert time.monotonic() - began < 30  # Hypercorn gives up on a lifespan after 60 s.

    with hypercorn(tmp_path) as server:
        [(name, data, _)] = server.stream(short)
        assert (name, data["outcome"]["text"]) == ("Finished", "Wrote 3 words, from word 1.")
        assert server.send("POST", f"/jobs/{short}/merge")["verdict"] == "merged"
        words, last = server.read_words("long", 3, last)
        assert words[0] > 3
        assert server.send("GET", "/jobs/long")["status"] == "working"

    with hypercorn(tmp_path) as server:  # The last one was killed.
        assert server.read_words("long", 1, last)[0][0] >= words[-1]
        assert server.send("DELETE", "/jobs/long")["outcome"]["status"] == "cancelled"
        assert [job["status"] for job in server.send("GET", "/jobs?user=x")] == ["cancelled"]


# Importing pydantic-ai is most of what a run costs, so one process runs the example twice.
TWICE = """
import runpy, sys
del sys.argv[0]
for _ in range(2):
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as exit:
        print("exit", exit.code)
"""


def test_pydantic_ai_gives_up_on_a_bad_key_pauses_for_its_provider_and_outlives_a_hang():
    limited = {"status": 429, "headers": {"retry-after": "1", "x-should-retry": "false"}}
    calls = [("count_stock", {"warehouse": where, "item": "bolt"}) for where in ("north", "south")]
    replies = iter([{"status": 401}, limited, {"tools": calls}, {"text": "South has 42."}])
    with MockModel(lambda _: next(replies)) as model:
        done = subprocess.run(
            [sys.executable, "-c", TWICE, EXAMPLES / "pydantic_ai_agent.py", "How many bolts?"],
            env={**os.environ, "ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "dummy-key"},
            capture_output=True,
            text=True,
            timeout=120,
        )

    first = "failed (login), at attempt 1\nexit 1\n"
    second = "South has 42.\ncalls: 2, stopped: 1, tokens: "
    assert done.stdout.startswith(first + second), done.stderr
    assert done.stdout.endswith("exit 0\n")
    assert "pause: its provider" in done.stderr and "retry:" not in done.stderr
    north, south = model.requests[-1]["messages"][-1]["content"]
    assert north["is_error"] and "the supervisor stopped count_stock" in str(north["content"])
    assert not south["is_error"] and "42" in str(south["content"])
