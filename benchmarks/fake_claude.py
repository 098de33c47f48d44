"""Writes Claude Code's stream-json as fast as it is read. Its prompt is a `Load`, as JSON.

The lines have the fields of Claude Code 2.1.358's. It does not wait for its hooks' answers.
"""

import json
import sys
import threading
from typing import NamedTuple

SESSION = "fbd1e279-a076-4593-b4d2-307ceba1c507"
STAMP = "2026-01-01T00:00:00.000Z"
USAGE = {"input_tokens": 100, "output_tokens": 20}
WORDS = "the next few words "
ROUND = "@ROUND@"
HOOKS = ("PreToolUse", "PostToolUse")


class Load(NamedTuple):
    """One turn: `rounds` messages from the model, each with some text and then some calls."""

    rounds: int
    text_deltas: int = 60
    calls: int = 1
    input_deltas: int = 27
    result_size: int = 1000

    @property
    def lines(self):
        return self.rounds * sum(1 for _ in _round(self._replace(result_size=0))) + 2


def _line(type, **fields):
    return {"type": type, **fields, "session_id": SESSION, "uuid": SESSION}


def _stream(type, **fields):
    event = {"type": type, **fields}
    return _line("stream_event", event=event, parent_tool_use_id=None, api_message_id=ROUND)


def _message(*content):
    return {
        "id": ROUND, "type": "message", "role": "assistant", "model": "mock", "content": content,
        "stop_reason": None, "stop_sequence": None, "usage": USAGE,
    }  # fmt: skip


def _block(index, empty, delta, deltas, whole):
    yield _stream("content_block_start", index=index, content_block=empty)
    yield from [_stream("content_block_delta", index=index, delta=delta)] * deltas
    yield _line("assistant", message=_message(whole), parent_tool_use_id=None, timestamp=STAMP)
    yield _stream("content_block_stop", index=index)


def _round(load):
    yield _line("system", subtype="status", status="requesting")
    yield _stream("message_start", message=_message())
    if count := load.text_deltas:
        text, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": WORDS}
        yield from _block(0, text, delta, count, {**text, "text": WORDS * count})
    # Each is different, or they would be taken for a loop.
    calls = {
        f"toolu_{ROUND}_{n}": {"command": f"grep -rn name_{ROUND}_{n} src | head -20"}
        for n in range(load.calls)
    }
    for index, (id, input) in enumerate(calls.items(), 1):
        use = {"type": "tool_use", "id": id, "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": "grep -rn"}
        yield from _block(index, use, delta, load.input_deltas, {**use, "input": input})
    yield _stream("message_delta", delta={"stop_reason": "tool_use"}, usage=USAGE)
    yield _stream("message_stop")
    for id, input in calls.items():
        yield hook(id, input)
    output = ("x" * 79 + "\n") * (load.result_size // 80)
    response = {"stdout": output, "stderr": "", "interrupted": False}
    for id, input in calls.items():
        yield hook(id, input, "PostToolUse", tool_response=response)
        block = {"type": "tool_result", "tool_use_id": id, "content": output, "is_error": False}
        yield _line(
            "user",
            message={"role": "user", "content": [block]},
            parent_tool_use_id=None,
            tool_use_result=response,
        )


def hook(id, input, name="PreToolUse", **more):
    details = {"hook_event_name": name, "tool_name": "Bash", "tool_input": input, **more}
    callback = f"hook_{HOOKS.index(name)}"  # as the SDK numbers them
    request = {"subtype": "hook_callback", "callback_id": callback, "tool_use_id": id}
    request["input"] = {**details, "tool_use_id": id, "session_id": SESSION, "cwd": "/project"}
    return {"type": "control_request", "request_id": f"{name}-{id}", "request": request}


INIT = _line("system", subtype="init", model="mock", claude_code_version="2.1.358")
RESULT = _line(
    "result", subtype="success", result="done", is_error=False, num_turns=1, duration_ms=1,
    duration_api_ms=1, total_cost_usd=0.01, usage=USAGE,
)  # fmt: skip


def encode(*lines):
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def play(load, turn):
    template = encode(*_round(load))
    write(encode(INIT))
    for number in range(load.rounds):
        write(template.replace(ROUND.encode(), b"%d_%d" % (turn, number)))
    write(encode(RESULT))


def main():
    for number, message in enumerate(map(json.loads, sys.stdin)):
        if message["type"] == "control_request":
            response = {"subtype": "success", "request_id": message["request_id"], "response": {}}
            write(encode({"type": "control_response", "response": response}))
        elif message["type"] == "user":
            load = Load(*json.loads(message["message"]["content"]))
            threading.Thread(target=play, args=(load, number), daemon=True).start()


if __name__ == "__main__":
    main()
