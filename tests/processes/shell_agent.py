"""A native agent that runs each line of its prompt that begins with "$ ", as a call.

The lines of one prompt run at the same time. It answers with what they printed, and with why any
was stopped. It needs only the standard library, so that it also runs on another host.
"""

import json
import os
import signal
import subprocess
import sys
import threading

writing = threading.Lock()
running = {}
said = []


def send(**event):
    with writing:
        print(json.dumps(event), flush=True)


def call(id, command):
    process = running[id] = subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    send(type="call_start", call=id, tool="sh", command=command, pid=process.pid)
    output = process.communicate()[0].strip()
    said.append(output)
    send(type="call_end", call=id, status="error" if process.returncode else "ok", result=output)


def turn(message):
    send(type="ack", turn=message["turn"])
    commands = [line[2:] for line in message["text"].splitlines() if line.startswith("$ ")]
    calls = [threading.Thread(target=call, args=(str(n), c)) for n, c in enumerate(commands)]
    for thread in calls:
        thread.start()
    for thread in calls:
        thread.join()
    send(type="result", turn=message["turn"], text="\n".join(filter(None, said)) or "done")
    said.clear()


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if message["type"] == "hello":
            send(type="hello", protocol=1)
        elif message["type"] == "prompt":
            threading.Thread(target=turn, args=(message,), daemon=True).start()
        elif message["type"] == "stop":
            said.append(message["why"])
            # Only the shell is ended, so that whatever it started is left for the supervisor.
            os.kill(running[message["call"]].pid, signal.SIGTERM)
