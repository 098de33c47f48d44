"""Carry a fake Claude Code's stream from a pipe to a subscriber, with the store on."""

import collections
import json
import sys
import tempfile
import time

import trio

from supervisor import Job, event, open_supervisor
from supervisor.agents import ClaudeCode

from . import fake_claude

COMMAND = [sys.executable, "-I", fake_claude.__file__]


async def supervise(load, *, turns=None, on_call=None):
    """The CPU seconds of this whole process, the store's thread and last commit included.

    With `turns`, the load is sent that often to one conversation. Otherwise it is a job.
    """
    seen = collections.Counter()

    async def subscribe(events):
        async for item in events:
            seen[type(item)] += 1
            if on_call and type(item) is event.CallEnded:
                on_call(seen[event.CallEnded])

    agent, prompt = ClaudeCode(command=COMMAND, scrub_env=True), json.dumps(load)
    with tempfile.TemporaryDirectory() as folder:
        async with trio.open_nursery() as nursery, open_supervisor(store=f"{folder}/db") as sup:
            nursery.start_soon(subscribe, sup.events())
            began = time.process_time()
            if turns:
                conversation = await sup.conversation("long", agent=agent, cwd=folder)
                for _ in range(turns):
                    _check(await conversation.send(prompt).wait())
            else:
                _check(await sup.run(Job(prompt, agent=agent, cwd=folder)))
        seconds = time.process_time() - began
    rounds = load.rounds * (turns or 1)
    assert seen[event.Text] == rounds * load.text_deltas, seen
    assert seen[event.CallEnded] == rounds * load.calls, seen
    assert not seen[event.Missed] + seen[event.Diagnostic], seen
    return seconds


def cpu_seconds(load):
    return trio.run(supervise, load)


def _check(outcome):
    assert (outcome.status, outcome.attempts) == ("succeeded", 1), outcome
