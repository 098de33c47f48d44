"""A native agent that acts out the conformance scenarios, as a child or inside a test's server."""

import json
import sys

CALL = {"call": "c1", "tool": "sh", "command": "echo hello"}


def reply(message, scenario):
    """The events that follow from one message."""

    def result(text=None, **fields):
        return {"type": "result", "turn": message["turn"], "text": text, **fields}

    def call_end(result, status="ok"):
        return {"type": "call_end", "call": "c1", "status": status, "result": result}

    match message["type"]:
        case "interrupt":
            return [result(stopped=True)]
        case "stop":
            told = "supervisor" in message["why"]
            return [call_end("killed", "error"), result("pong" if told else "I was not told")]
        case "permission":
            return (
                [call_end("hello"), result("pong")] if message["allowed"] else [result("refused")]
            )
    if scenario == "mute":
        return []
    start = {"type": "call_start", **CALL}
    work = {
        "echo": [result(message["text"])],
        "call": [start, call_end("hello"), result("pong")],
        "failed_call": [start, call_end("boom", "error"), result()],
        "allowed": [{"type": "permit", **CALL}],
        "denied": [{"type": "permit", **CALL}],
        "hung_call": [start],
        "stall": [],
        "crash": [{"type": "error", "message": "dying"}],
        "cancel": [{"type": "text", "text": "working"}],
    }.get("answer" if "<task>" in message["text"] else scenario, [result("pong")])
    return [{"type": "ack", "turn": message["turn"]}, *work]


def main(scenario):
    for message in map(json.loads, sys.stdin):
        if message["type"] != "hello":
            events = reply(message, scenario)
        elif message["conversation"] == "gone":
            events = [{"type": "error", "kind": "conversation_gone", "message": "never met"}]
        else:
            events = [{"type": "hello", "protocol": 1, "conversation": "c"}]
        for event in events:
            if event.get("message") == "dying":
                sys.exit(3)
            print(json.dumps(event), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
