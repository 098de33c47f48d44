"""A JSON-RPC child that follows a script. Its folder holds one for each launch, and its log.

    ["expect", method]          read until that method comes, or with None until a reply does
    ["reply", method, message]  answer the last request for that method
    ["send", message]           in which "$prompt" stands for the last prompt's text
    ["sleep", seconds]
    ["spawn", command, env, whether it gets a POSIX session]
    ["join"]                    wait for what was spawned last
    ["exit", code]

A request that is not expected gets an empty result.
"""

import json
import os
import sys
import time

folder, requests, prompt, child = sys.argv[1], {}, "", None
first = min(name for name in os.listdir(folder) if name.startswith("script"))
with open(f"{folder}/{first}") as file:
    script = json.load(file)
os.remove(f"{folder}/{first}")


def send(message):
    print(json.dumps(message).replace('"$prompt"', json.dumps(prompt)), flush=True)


def expect(method):
    for line in sys.stdin:
        with open(f"{folder}/log", "a") as log:
            log.write(line)
        message = json.loads(line)
        if message.get("method") == method:
            return message
        if "method" in message and "id" in message:
            send({"id": message["id"], "result": {}})
    sys.exit()


for step in script:
    match step:
        case ["expect", method]:
            requests[method] = expect(method)
            params = requests[method].get("params", {})
            for block in params.get("input") or params.get("prompt") or ():
                prompt = block.get("text", prompt)
        case ["reply", method, message]:
            send({"id": requests[method]["id"], **message})
        case ["send", message]:
            send(message)
        case ["sleep", seconds]:
            time.sleep(seconds)
        case ["spawn", command, env, own_session]:
            import subprocess  # Most scripts spawn nothing, and start sooner without it.

            child = subprocess.Popen(
                ["sh", "-c", command],
                env={**os.environ, **env},
                stdout=subprocess.DEVNULL,
                start_new_session=own_session,
            )
        case ["join"]:
            child.wait()
        case ["exit", code]:
            sys.exit(code)
expect("the end of its input")
