"""`supervisor mcp` as a real process."""

import importlib.metadata
import json
import signal
import subprocess
import sys

import psutil
import pytest
import trio
from mcp import Client, StdioServerParameters, stdio_client

from supervisor import InputError
from supervisor._cli._config import parse_config
from supervisor._cli.mcp import _grant, command
from supervisor._mcp.settings import McpSettings
from tests.mcp_server.support import Tools

AGENTS = {"agents": {"mine": {"kind": "codex", "fallback": ["claude-code"]}}}
CONFIG = """
[agents.sh]
kind = "command"
command = ["sh", "-c", "echo $$ >> pids; test -e go || exec sleep 600; echo built"]
"""


def grant_of(table):
    config = parse_config(table)
    return _grant(config, config.section(McpSettings))


def test_what_a_config_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bare = grant_of({})
    assert next(iter(bare.agents)) == "claude-code"
    assert bare.directories == (str(tmp_path),)
    assert {agent.permissions for agent in bare.agents.values()} == {None}
    assert list(grant_of(AGENTS).agents) == ["mine"]
    [mine] = grant_of({**AGENTS, "mcp": {"permissions": "deny"}}).agents.values()
    assert (mine.permissions, mine.fallback[0].permissions) == ("deny", "deny")
    assert grant_of({"mcp": {"agents": []}}) is None
    with pytest.raises(InputError, match=r"mcp\.agents: no agent is named nobody"):
        grant_of({"mcp": {"agents": ["nobody"]}})
    monkeypatch.chdir("/")
    with pytest.raises(InputError, match=r"set mcp\.directories"):
        grant_of({})


def test_an_old_sdk_counts_as_none(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "1.30.0")
    with pytest.raises(InputError, match=r"trio-agent-supervisor\[mcp\]"):
        command([], standalone_mode=False)


def test_a_misspelt_member_is_refused(tmp_path):
    (tmp_path / "c.toml").write_text('[mcp]\nmembers = ["codr"]\n[team.members.coder]\n')
    with pytest.raises(InputError, match="no member named codr"):
        command(["--config", str(tmp_path / "c.toml")], standalone_mode=False)


def test_no_client_is_the_person():
    with pytest.raises(InputError, match="cannot act as the person"):
        command(["--from", "person"], standalone_mode=False)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
async def test_however_the_server_ends_nothing_is_left_and_the_job_goes_on_later(tmp_path, ending):
    (tmp_path / "c.toml").write_text(CONFIG)
    argv = [sys.executable, "-m", "supervisor", "mcp", "--config", "c.toml", "--store", "s.db"]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "0"}
    start = {"name": "start_job", "arguments": {"prompt": "build", "wait": -1}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": start},
    ]
    pids = tmp_path / "pids"

    with trio.fail_after(120):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        server = await trio.lowlevel.open_process(argv, cwd=tmp_path, **pipes)
        async with server.stdin:
            for message in messages:
                line = json.dumps({"jsonrpc": "2.0", **message}) + "\n"
                await server.stdin.send_all(line.encode())
            while not (pids.exists() and pids.read_text()):  # noqa: ASYNC110
                await trio.sleep(0.05)
            if ending:
                server.send_signal(ending)
                # Its stdin is still open, and after 9 s it would give up on an orderly end.
                with trio.fail_after(8):
                    await server.wait()
        assert await server.wait() == {None: 0, signal.SIGTERM: 143, signal.SIGKILL: -9}[ending]
        while psutil.pid_exists(int(pids.read_text())):  # noqa: ASYNC110
            await trio.sleep(0.05)

        (tmp_path / "go").touch()
        again = StdioServerParameters(command=argv[0], args=argv[1:], cwd=tmp_path)
        async with Client(stdio_client(again)) as client:
            tools = Tools(client)
            [job] = (await tools.list_jobs())["jobs"]
            assert job["status"] in ("interrupted", "pending")
            assert (await tools.wait_for_job(id=job["id"], wait=-1))["text"] == "built"
