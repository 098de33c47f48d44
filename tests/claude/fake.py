"""A real child that plays a script from `script.py`. Usage: fake.py FOLDER [Claude's arguments]"""

import json
import os
import signal  # noqa: F401  (for the scripts)
import subprocess
import sys
import time

folder, arguments = sys.argv[1], sys.argv[2:]
number = sum(name.startswith("launch-") for name in os.listdir(folder))
log = open(f"{folder}/launch-{number}", "w", buffering=1)  # noqa: SIM115
print(json.dumps({"argv": arguments, "env": dict(os.environ), "cwd": os.getcwd()}), file=log)
out = sys.stdout.buffer


def emit(event):
    out.write(json.dumps(event, ensure_ascii=False).encode() + b"\n")
    out.flush()


def wait(wanted):
    """The next message of that kind. End-of-file ends the process, as it does the real one."""
    for line in sys.stdin:
        log.write(line)
        message = json.loads(line)
        if wanted == message.get("request", {}).get("subtype", message["type"]):
            return message
    sys.exit()


def shell(task, command):
    """Start a command as Claude Code does: in its own session, writing to its task's file."""
    os.makedirs(f"{folder}/tasks", exist_ok=True)
    with open(f"{folder}/tasks/{task}.output", "w") as file:
        return subprocess.Popen(
            ["sh", "-c", command], stdin=subprocess.DEVNULL, stdout=file, stderr=file,
            start_new_session=True,
        )  # fmt: skip


with open(f"{folder}/scripts.json") as file:
    steps = json.load(file)[number]
for step in steps:
    match step:
        case dict():
            emit(step)
        case int() | float():
            time.sleep(step)
        case ["wait", wanted]:
            heard = wait(wanted)
        case ["exit", code]:
            sys.exit(code)
        case str():
            exec(step)
wait(None)
