"""A native agent whose task is a list of words, each of them one call.

It skips the calls that the supervisor's note lists as finished, and logs the rest to $RIG/log.
A word that starts with "wait" runs a process until $RIG holds a file of that name; "login" fails
as logged out unless there is one; "crash" exits; "nap" sleeps for a second. One that starts with
"pay" costs a dollar, and "write-NAME" makes the file NAME. An agent that has $BROKEN only crashes.
"""

import json
import os
import re
import subprocess
import sys
import time

RIG, WORKER = os.environ["RIG"], os.environ["WORKER"]


def send(type, **fields):
    print(json.dumps({"type": type, **fields}), flush=True)


def log(**fields):
    with open(f"{RIG}/log", "a") as file:
        file.write(json.dumps({"worker": WORKER, **fields}) + "\n")


def work(prompt):
    log(note=prompt["text"], env=dict(os.environ))
    if "BROKEN" in os.environ:
        sys.exit(1)
    finished = re.findall(r'"input": "([\w-]+)", "status": "ok"', prompt["text"])
    for word in prompt["task"].split():
        if word in finished:
            continue
        if word == "login" and not os.path.exists(f"{RIG}/login"):
            return {"error": {"kind": "login", "message": "logged out"}}
        send("call_start", call=word, tool="shell", command=word)
        log(call=word)
        if word == "crash":
            sys.exit(1)
        if word.startswith("pay"):
            send("usage", input=10, cost=1.0)
        if word.startswith("write-"):
            with open(word.removeprefix("write-"), "w") as file:
                file.write(f"{WORKER}\n")
        if word == "nap":
            time.sleep(1)
        if word.startswith("wait"):
            script = 'until test -e "$0"; do sleep 0.2; done'
            subprocess.run(["sh", "-c", script, f"{RIG}/{word}"], start_new_session=True)
        send("call_end", call=word, result=f"{word} with {os.environ.get('AGENT_TOKEN')}")
    return {"text": "done"}


for line in sys.stdin:
    message = json.loads(line)
    if message["type"] == "hello":
        send("hello", protocol=1)
    elif message["type"] == "prompt":
        send("ack", turn=message["turn"])
        send("result", turn=message["turn"], **work(message))
