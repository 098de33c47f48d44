"""What ssh says of a host that has too many new connections, and of one that is not there."""

import os

import pytest

from supervisor.agents import Command
from tests.runtime.support import play


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("kex_exchange_identification: Connection closed by remote host", "startup"),
        ("Connection closed by 127.0.0.1 port 22", "startup"),  # OpenSSH 10 says no more.
        ("ssh: connect to host far port 22: Connection refused", "launch"),
    ],
)
async def test_only_a_busy_host_is_tried_again(tmp_path, monkeypatch, said, kind):
    ssh = tmp_path / "ssh"
    ssh.write_text(f"#!/bin/sh\necho '{said}' >&2\nexit 255\n")
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    played = await play(agent=Command(command="true", ssh="far"), job={"attempts": 1})
    assert (played.outcome.cause.kind, played.outcome.cause.retryable) == (kind, kind == "startup")
