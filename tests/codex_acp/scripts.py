"""Pieces of a puppet's script. Each is a list of steps, to be joined with +."""

import json
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")


def recorded(name):
    """Trimmed from what Codex 0.177.3 or Gemini CLI 0.72.0 said, against a scripted model."""
    return [json.loads(line) for line in (FIXTURES / f"{name}.jsonl").read_bytes().splitlines()]


def expect(method):
    return [["expect", method]]


def reply(method, **result):
    return [["reply", method, {"result": result}]]


def serve(method, **result):
    return expect(method) + reply(method, **result)


def refuse(method, code, message="no", **more):
    error = {"code": code, "message": message, **more}
    return [*expect(method), ["reply", method, {"error": error}]]


def notify(method, **params):
    return [["send", {"method": method, "params": params}]]


def request(method, **params):
    """Its id is one that we have used too."""
    return [["send", {"id": 1, "method": method, "params": params}]]


def ask(method, **params):
    return request(method, **params) + expect(None)


def sleep(seconds):
    return [["sleep", seconds]]


def spawn(command, *, own_session=True, **env):
    return [["spawn", command, env, own_session]]


JOIN = [["join"]]
DIE = [["exit", 1]]


class CodexThread:
    def __init__(self, id="main"):
        self.id = id

    def open(self, method="thread/start"):
        return serve("initialize") + serve(method, thread={"id": self.id})

    def event(self, method, **params):
        return notify(method, threadId=self.id, turnId="turn", **params)

    def ask(self, method, **params):
        return ask(method, threadId=self.id, turnId="turn", **params)

    def started(self):
        return self.event("turn/started", turn={"id": "turn"})

    def prompted(self):
        return serve("turn/start") + self.started()

    def begin(self):
        return self.open() + self.prompted()

    def end(self, status="completed", id="turn", **turn):
        return self.event("turn/completed", turn={"id": id, "status": status, **turn})

    def item(self, phase, type, id, **fields):
        return self.event(f"item/{phase}", item={"type": type, "id": id, **fields})

    def say(self, text, id="message", **fields):
        return self.item("completed", "agentMessage", id, text=text, **fields)

    def answer(self, text="pong"):
        return self.say(text) + self.end()

    def run(self, command, id="call", process="7"):
        wrapped = f"/bin/bash -lc '{command}'"
        return self.item("started", "commandExecution", id, command=wrapped, processId=process)

    def ran(self, output="", status="completed", id="call"):
        return self.item(
            "completed", "commandExecution", id, status=status, aggregatedOutput=output
        )

    def step(self, number):
        """The end of a model request, at which any open command has yielded."""
        last = {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 10}
        usage = {"last": last, "total": {"totalTokens": 110 * number}}
        return self.event("thread/tokenUsage/updated", tokenUsage=usage)

    def polled(self, stdin="", id="call"):
        return self.event("item/commandExecution/terminalInteraction", itemId=id, stdin=stdin)


class AcpSession:
    OPTIONS = ("allow_always", "allow_once", "reject_always", "reject_once")

    def __init__(self, id="main"):
        self.id = id

    def hello(self, **capabilities):
        return serve("initialize", protocolVersion=1, agentCapabilities=capabilities)

    def new(self, **more):
        return serve("session/new", sessionId=self.id, **more)

    def prompted(self):
        return expect("session/prompt")

    def begin(self, **capabilities):
        return self.hello(**capabilities) + self.new() + self.prompted()

    def update(self, name, /, **fields):
        return notify("session/update", sessionId=self.id, update={"sessionUpdate": name, **fields})

    def say(self, text, **fields):
        return self.update("agent_message_chunk", content={"type": "text", "text": text}, **fields)

    def end(self, reason="end_turn", **more):
        return reply("session/prompt", stopReason=reason, **more)

    def answer(self, text="pong"):
        return self.say(text) + self.end()

    def cancelled(self):
        return expect("session/cancel") + self.end("cancelled")

    def run(self, command, id="call", status="in_progress", **more):
        fields = {"title": command, "kind": "execute", "status": status, **more}
        return self.update("tool_call", toolCallId=id, **fields)

    def ran(self, output="", status="completed", id="call"):
        content = [{"type": "content", "content": {"type": "text", "text": output}}]
        return self.update("tool_call_update", toolCallId=id, status=status, content=content)

    def request_permission(self, kinds=OPTIONS):
        options = [{"optionId": f"id of {kind}", "name": kind, "kind": kind} for kind in kinds]
        params = {"sessionId": self.id, "toolCall": {"toolCallId": "call"}, "options": options}
        return request("session/request_permission", **params)

    def permission(self, kinds=OPTIONS):
        return self.run("ls", status="pending") + self.request_permission(kinds) + expect(None)
