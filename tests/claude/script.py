"""Scripts of what Claude Code does, and two stand-ins that play them.

A step is an event to emit, a number of seconds to wait, `wait(...)`, `exit(...)` or a list of
steps. `Fake` is a real child, which also runs a string as Python. `Played` runs the real adapter
with no process, so that it works under MockClock. Each takes one script for each launch.
"""

import json
import math
import sys
from pathlib import Path

import attrs
import trio

from supervisor import Job, Retry, event, open_supervisor
from supervisor.agents import ClaudeCode
from supervisor.agents._claude.agent import ClaudeSession


def wait(what):
    """For "user", "control_response", or the subtype of a control request."""
    return ("wait", what)


def exit(code):
    return ("exit", code)


def system(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def init(session="s1", **fields):
    return system("init", session_id=session, **fields)


def begin(session="s1", **fields):
    return [wait("user"), init(session, **fields)]


def stream(type, **fields):
    return {"type": "stream_event", "event": {"type": type, **fields}}


def delta(**fields):
    return stream("content_block_delta", index=0, delta=fields)


def assistant(*blocks, id="m1", usage=None, **fields):
    return {"type": "assistant", "message": {"id": id, "content": blocks, "usage": usage}, **fields}


def says(text, **fields):
    return assistant({"type": "text", "text": text}, **fields)


def result(text="done", **fields):
    base = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1}
    return {**base, "result": text, **fields}


def api_error(status, **fields):
    return result(f"API Error: {status}", is_error=True, api_error_status=status, **fields)


INTERRUPTED = result(None, subtype="error_during_execution", is_error=True)
UNKNOWN_SESSION = INTERRUPTED | {
    "startup_failure_reason": "resume_target_not_found",
    "session_id": "unusable",
}


def request(subtype, **fields):
    """A control request, and the wait for its answer."""
    body = {"subtype": subtype, **fields}
    return [
        {"type": "control_request", "request_id": "r", "request": body},
        wait("control_response"),
    ]


def hook(name, id, **fields):
    return request("hook_callback", input={"hook_event_name": name, "tool_use_id": id, **fields})


def starts(id, tool="Bash", agent=None, **input):
    input = input or {"command": f"run {id}"}
    return hook("PreToolUse", id, tool_name=tool, tool_input=input, agent_id=agent)


def asks(id, tool="Bash", **input):
    input = input or {"command": f"run {id}"}
    ask = request("can_use_tool", tool_use_id=id, tool_name=tool, input=input)
    return [starts(id, tool, **input), ask]


def ends(id, text="ok", error=False, detail=None, meta=None):
    block = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": error}
    return {
        "type": "user",
        "message": {"content": [block]},
        "tool_use_result": detail,
        "tool_result_meta": meta and [{"id": id, **meta}],
    }


def task(id, call=None, type="local_bash", background=False, **fields):
    fields = {"task_type": type, "is_backgrounded": background, "description": id, **fields}
    return system("task_started", task_id=id, tool_use_id=call, **fields)


def task_is(id, status):
    return system("task_updated", task_id=id, patch={"status": status})


def background_shell(id):
    call = f"call-{id}"
    launch = starts(call, command="serve", run_in_background=True)
    return [launch, task(id, call, background=True), ends(call, detail={"backgroundTaskId": id})]


def background_agent(id, parent=None):
    call = f"call-{id}"
    started = task(id, call, "local_agent", background=True, parent_task_id=parent)
    return [starts(call, "Agent", agent=parent, prompt="help"), started, ends(call)]


def stopped(call, task):
    """What follows our `stop_task` for a foreground shell."""
    failure = hook("PostToolUseFailure", call, error="Exit code 137")
    return [wait("stop_task"), task_is(task, "killed"), failure, ends(call, "Exit code 137", True)]


def flat(steps):
    return [one for step in steps for one in (flat(step) if isinstance(step, list) else [step])]


def kind_of(message):
    return message.get("request", {}).get("subtype", message["type"])


class Fake:
    def __init__(self, folder, *scripts, **settings):
        self.folder = folder
        (folder / "scripts.json").write_text(json.dumps([flat(script) for script in scripts]))
        command = [sys.executable, "-IS", Path(__file__).with_name("fake.py"), folder]
        self.agent = ClaudeCode(command=command, **settings)

    def launch(self, number=0):
        """Its `argv`, `env` and `cwd`, and what it `heard`."""
        first, *heard = map(
            json.loads, (self.folder / f"launch-{number}").read_bytes().splitlines()
        )
        return {**first, "heard": heard}


@attrs.frozen(kw_only=True)
class Played(ClaudeCode):
    scripts: list
    heard: list = attrs.Factory(list)

    def check(self, launch):
        pass

    def session(self, launch, report):
        return _PlayedSession(self, launch, report)

    def sent(self, kind):
        return [message for message in self.heard if kind_of(message) == kind]

    @property
    def answers(self):
        return [m["response"].get("response") for m in self.sent("control_response")]

    @property
    def told(self):
        return [message["message"]["content"] for message in self.sent("user")]


def played(*scripts, **settings):
    return Played(scripts=list(scripts), **settings)


class _PlayedSession(ClaudeSession):
    def __init__(self, agent, launch, report):
        self._steps, self._heard = flat(agent.scripts.pop(0)), agent.heard
        self._stdin, self._unread = trio.open_memory_channel(math.inf)
        super().__init__(agent, launch, report, [])

    def write(self, message):
        self._heard.append(json.loads(json.dumps(message)))
        self._stdin.send_nowait(message)

    async def run(self):
        async with trio.open_nursery() as self.nursery:
            for step in self._steps:
                match step:
                    case ("wait", wanted):
                        while kind_of(await self._unread.receive()) != wanted:
                            pass
                    case ("exit", _):
                        self.nursery.cancel_scope.cancel()
                        return
                    case int() | float():
                        await trio.sleep(step)
                    case _:
                        step = step(self._heard) if callable(step) else step
                        self.on_stdout(json.dumps(step).encode() + b"\n")
            await trio.sleep_forever()


@attrs.frozen
class Story:
    outcome: object
    events: list

    def of(self, type):
        return [e for e in self.events if isinstance(e, type)]

    @property
    def calls(self):
        return [(e.record.call.id, e.record.status) for e in self.of(event.CallEnded)]

    @property
    def stops(self):
        return [stop.action for stop in self.outcome.stops]

    @property
    def diagnostics(self):
        return [e.message for e in self.of(event.Diagnostic)]

    @property
    def liveness(self):
        return [e.liveness for e in self.of(event.Background)]

    @property
    def ending(self):
        """The status, with the answer or else the kind of cause."""
        outcome = self.outcome
        return outcome.status, outcome.cause.kind if outcome.cause else outcome.text


DONE = ("succeeded", "done")


async def tell(agent, prompt="Do it.", *, job=None, **settings):
    """Run one job, and return its story."""
    async with open_supervisor(**{"retry": Retry(backoff=0), **settings}) as supervisor:
        run = supervisor.start(Job(prompt, agent=agent, **(job or {})))
        with run.events() as channel:
            events = [event async for event in channel]
    return Story(run.outcome, events)
