"""The demo's agent: a script with no model, which speaks Claude Code's stream-json protocol."""

import json
import os
import queue
import shlex
import signal
import subprocess
import sys
import threading
import uuid
from typing import Any

_SPIN = "import time\nend = time.time() + 5\nwhile time.time() < end: pass"
_PROGRAMS = f"""
fetch() {{ if [ "$1" = dead-mirror ]; then sleep 600; else sleep 0.3; echo "got $1"; fi; }}
compile() {{ {shlex.quote(sys.executable)} -c '{_SPIN}'; echo compiled; }}
publish() {{ echo published; }}
"""
# What it says, then what it runs.
_PLAN = [
    ("1. A deadline is learned. After three calls it follows their times.", "fetch theme"),
    ("", "fetch fonts"),
    ("", "fetch icons"),
    ("", "fetch pages"),
    ("2. A busy call is spared. This one is silent and late, but it computes.", "compile site"),
    ("3. A hung call is stopped. This one will never return.", "fetch dead-mirror"),
    ("4. A crash is resumed. This process now gets SIGKILL.", None),
    ("I am a new process. The checkpoint shows what is done, so I skip it.", "publish site"),
]

inbox: queue.Queue[dict[str, Any]] = queue.Queue()
running: dict[str, subprocess.Popen[bytes]] = {}


def emit(type: str, **fields: object) -> None:
    print(json.dumps({"type": type, **fields}), flush=True)


def listen() -> None:
    for line in sys.stdin:
        message = json.loads(line)
        request = message.get("request", {})
        if process := running.get(request.get("task_id")):
            os.killpg(process.pid, signal.SIGKILL)
        elif not request:
            inbox.put(message)
    os._exit(0)


def say(text: str) -> None:
    emit("assistant", message={"content": [{"type": "text", "text": f"{text}\n"}]})


def hook(name: str, **fields: object) -> dict[str, Any]:
    request = {"subtype": "hook_callback", "input": {"hook_event_name": name, **fields}}
    emit("control_request", request_id=uuid.uuid4().hex, request=request)
    answer: dict[str, Any] = inbox.get()["response"]["response"]
    return answer.get("hookSpecificOutput") or {}


def shell(command: str) -> None:
    id = uuid.uuid4().hex[:8]
    hook("PreToolUse", tool_use_id=id, tool_name="Bash", tool_input={"command": command})
    with open(f"tasks/{id}.output", "w+") as output:
        process = running[id] = subprocess.Popen(
            ["/bin/sh", "-c", f". ./programs; {command}"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            start_new_session=True,
        )
        emit("system", subtype="task_started", task_id=id, tool_use_id=id, task_type="local_bash")
        failed = process.wait() != 0
        del running[id]
        output.seek(0)
        result = {"type": "tool_result", "tool_use_id": id, "content": output.read()}
    told = hook("PostToolUseFailure", tool_use_id=id).get("additionalContext") if failed else None
    emit("user", message={"content": [{**result, "is_error": failed}]})
    if told:
        say(f"I was told: {told}")


def main() -> None:
    os.makedirs("tasks", exist_ok=True)
    with open("programs", "w") as file:
        file.write(_PROGRAMS)
    threading.Thread(target=listen, daemon=True).start()
    prompt = inbox.get()["message"]["content"]
    emit("system", subtype="init", session_id="demo")
    for words, command in _PLAN:
        if (command or words) not in prompt:  # it has no memory but the checkpoint
            if words:
                say(words)
            if command is None:
                os.kill(os.getpid(), signal.SIGKILL)
            else:
                shell(command)
    say("The site is published.")
    emit("result", subtype="success", result="The site is published.", num_turns=1)
    threading.Event().wait()


if __name__ == "__main__":
    main()
