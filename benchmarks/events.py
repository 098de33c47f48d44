"""Claude Code's events a CPU-second, against `claude-agent-sdk` on the same stream."""

import asyncio
import json
import shlex
import tempfile
import time
from functools import partial
from pathlib import Path

from .common import Result, best_of, in_fresh_process
from .fake_claude import HOOKS, Load
from .stream import COMMAND, cpu_seconds

USUAL = Load(1000)
EXTREMES = {
    "text alone": Load(200, text_deltas=500, calls=0),
    "calls alone": Load(3000, text_deltas=0, input_deltas=1),
}


async def _read_with_sdk(load, program):
    import claude_agent_sdk as sdk

    async def hook(*_):
        return {}

    options = sdk.ClaudeAgentOptions(
        cli_path=program,  # or it would start the real CLI that it bundles
        cwd=program.parent,
        include_partial_messages=True,
        hooks={name: [sdk.HookMatcher(hooks=[hook])] for name in HOOKS},
    )
    began, count = time.process_time(), 0
    async with sdk.ClaudeSDKClient(options) as client:
        await client.query(json.dumps(load))
        async for _ in client.receive_response():
            count += 1
    seconds = time.process_time() - began
    assert count == load.lines - len(HOOKS) * load.rounds * load.calls
    return seconds


def sdk_cpu_seconds(load):
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "fake-claude")
        program.write_text(f"#!/bin/sh\nexec {shlex.join(COMMAND)}\n")
        program.chmod(0o755)
        return asyncio.run(_read_with_sdk(load, program))


def _compare(load, rounds):
    readers = (partial(in_fresh_process, read, load) for read in (cpu_seconds, sdk_cpu_seconds))
    ours, sdks = (load.lines / seconds for seconds in best_of(rounds, *readers))
    return ours / sdks, f"{ours:,.0f} a CPU-second against {sdks:,.0f}, {ours / sdks:.2f}x"


def measure():
    ratio, figures = _compare(USUAL, 5)
    yield Result("events, against claude-agent-sdk", figures, "at least 2x", ratio >= 2)
    for name, load in EXTREMES.items():
        yield Result(name, _compare(load, 3)[1])
