"""A native agent whose task is a list of steps. It notes in a ledger each one that it begins."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress

COMMANDS = {
    "quick": "echo fine",
    "quiet": "sleep 1.5",
    "busy": "timeout 6 sh -c 'while :; do echo x; sleep 0.1; done' > /dev/null; true",
    "daemon": "setsid sh -c 'trap \"\" TERM; sleep 1000' > /dev/null 2>&1 &",
    "hang": "sleep 1000",
    "stubborn": "trap '' TERM; sleep 1000",
    "deaf": "sleep 1000",
}
running = {}
deaf = threading.Event()


def write(data):
    sys.stdout.buffer.write(data + b"\n")
    sys.stdout.buffer.flush()


def emit(type, **fields):
    write(json.dumps({"type": type, **fields}).encode())


def shell(call, step):
    process = subprocess.Popen(
        COMMANDS[step],
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    running[call] = process
    # The command is not named, since a visible sleep would be added to its deadline.
    emit("call_start", call=call, tool=step, kind="shell", pid=process.pid)
    if step == "deaf":
        deaf.set()
        threading.Event().wait()
    emit("call_end", call=call, status="error" if process.wait() else "ok")


def take_step(call, step):
    if step in COMMANDS:
        shell(call, step)
    elif step == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif step == "sigstop":
        os.kill(os.getpid(), signal.SIGSTOP)
        threading.Event().wait()  # another thread takes the signal, and this one could run on
    elif step == "flood":
        for _ in range(5000):
            emit("text", text="word ")
        sys.stderr.write("noise\n" * 500_000)
    elif step == "huge_line":
        write(b"x" * (65 << 20))
    elif step == "garbage":
        write(random.Random(call).randbytes(5000))
        write(b'{"type": "call_end"}\n{"type": "text", "text": 5}\n[[[[\n{"type": "new"}\nnull')


def take_turn(prompt):
    id, *steps = prompt["task"].split()
    for number, step in enumerate(steps, 1):
        if number > (prompt["state"] or 0):
            emit("checkpoint", state=number)
            with open(f"{id}.ledger", "a") as ledger:
                ledger.write(f"{step}\n")
            take_step(f"{id}-{number}", step)
    emit("result", turn=prompt["turn"], text=f"{id} is done")


for message in map(json.loads, sys.stdin):
    if deaf.is_set():
        continue
    if message["type"] == "hello":
        emit("hello", protocol=1)
    elif message["type"] == "prompt":
        emit("ack", turn=message["turn"])
        threading.Thread(target=take_turn, args=[message], daemon=True).start()
    elif message["type"] == "stop":
        with suppress(ProcessLookupError):
            os.killpg(running[message["call"]].pid, signal.SIGTERM)
