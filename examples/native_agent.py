"""A native agent with no model: it runs the lines of its task that begin with "$ "."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

running: dict[str, subprocess.Popen[str]] = {}  # processes, by call
interrupted = threading.Event()


def emit(type: str, **fields: object) -> None:
    sys.stdout.write(json.dumps({"type": type, **fields}) + "\n")
    sys.stdout.flush()


def take_turn(prompt: dict[str, Any]) -> None:
    output = ""
    for number, line in enumerate(prompt["task"].splitlines(), 1):
        if number <= (prompt["state"] or 0) or interrupted.is_set() or line[:2] != "$ ":
            continue
        emit("checkpoint", state=number)  # first, so that a retry never runs a line twice
        call, line = f"line-{number}", line[2:]
        process = running[call] = subprocess.Popen(
            line, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, errors="replace", start_new_session=True,
        )  # fmt: skip
        emit("call_start", call=call, tool="sh", command=line, pid=process.pid)
        output = process.communicate()[0].strip()
        status = "error" if running.pop(call).returncode else "ok"
        emit("call_end", call=call, status=status, result=output)
    emit("result", turn=prompt["turn"], text=output, stopped=interrupted.is_set())


for message in map(json.loads, sys.stdin):
    match message["type"]:
        case "hello":
            emit("hello", protocol=1)
        case "prompt":
            interrupted.clear()
            emit("ack", turn=message["turn"])
            threading.Thread(target=take_turn, args=[message], daemon=True).start()
        case "stop":  # an agent with a model would also pass on message["why"]
            with suppress(KeyError, ProcessLookupError):
                os.killpg(running[message["call"]].pid, signal.SIGKILL)
        case "interrupt":  # the supervisor itself ends the processes that we have named
            interrupted.set()
