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
from contextlib import suppress
from typing import Any

_PYTHON = shlex.quote(sys.executable)
_DEADLOCK = """
import subprocess
def render_pages():
    subprocess.Popen(["dd", "if=/dev/zero", "count=9999"], stdout=subprocess.PIPE).wait()
def test_site():
    render_pages()
test_site()
"""
_SERVER = """
import socket
socket.create_server(("127.0.0.1", 0)).accept()
"""
_TAKE_LOCK = """
import fcntl
fcntl.flock(lock := open("build.lock", "w"), fcntl.LOCK_EX)
"""
_OTHER_BUILD = f"""{_TAKE_LOCK}
import time
print(flush=True)
end = time.time() + 7
while time.time() < end: pass
"""
_PROGRAMS = f"""
task() {{
    case $1 in
    test) {_PYTHON} test_site.py ;;
    preview) {_PYTHON} -c {shlex.quote(_SERVER)} ;;
    build) {_PYTHON} -c {shlex.quote(_TAKE_LOCK)} ;;
    *) sleep 0.2 ;;
    esac
    echo "$1 is done"
}}
"""
# Each entry is what it says, and then what it runs.
_PLAN = [
    ("1. We learn how long a command takes, and so when to look at it.", "task theme"),
    ("", "task fonts"),
    ("", "task icons"),
    ("2. A deadlock is named, with its place, and stopped.", "task test"),
    ("3. A server is handed back to the model, alive.", "task preview"),
    ("4. A wait for a lock that another build holds is left alone.", "task build"),
    ("5. A crash is resumed. This process now gets SIGKILL.", None),
    ("I am a new process. The checkpoint shows what is done, so I skip it.", "task publish"),
]

inbox: queue.Queue[dict[str, Any]] = queue.Queue()
running: dict[str, subprocess.Popen[bytes]] = {}
handed_back = threading.Event()


def emit(type: str, **fields: object) -> None:
    print(json.dumps({"type": type, **fields}), flush=True)


def listen() -> None:
    for line in sys.stdin:
        message = json.loads(line)
        request = message.get("request", {})
        if process := running.get(request.get("task_id")):
            os.killpg(process.pid, signal.SIGKILL)
        elif request.get("subtype") == "background_tasks":
            handed_back.set()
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
            stderr=output,
            start_new_session=True,
        )
        emit("system", subtype="task_started", task_id=id, tool_use_id=id, task_type="local_bash")
        handed_back.clear()
        while process.returncode is None and not handed_back.is_set():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        output.seek(0)
        result = {"type": "tool_result", "tool_use_id": id, "content": output.read()}
    failed = bool(process.returncode)
    detail = {"backgroundedByUser": process.returncode is None}
    name = "PostToolUseFailure" if failed else "PostToolUse"
    told = hook(name, tool_use_id=id, tool_response=detail).get("additionalContext")
    emit("user", message={"content": [{**result, "is_error": failed}]}, tool_use_result=detail)
    if told:
        say(f"I was told: {told}")


def start_other_build() -> None:
    other = subprocess.Popen([sys.executable, "-c", _OTHER_BUILD], stdout=subprocess.PIPE)
    assert other.stdout is not None
    other.stdout.readline()  # It prints a line once it has the lock.


def main() -> None:
    os.makedirs("tasks", exist_ok=True)
    with open("programs", "w") as file:
        file.write(_PROGRAMS)
    with open("test_site.py", "w") as file:
        file.write(_DEADLOCK.lstrip())
    threading.Thread(target=listen, daemon=True).start()
    prompt = inbox.get()["message"]["content"]
    emit("system", subtype="init", session_id="demo")
    for words, command in _PLAN:
        if (command or words) not in prompt:  # it has no memory but the checkpoint
            if words:
                say(words)
            if command == "task build":
                start_other_build()
            if command is None:
                os.kill(os.getpid(), signal.SIGKILL)
            else:
                shell(command)
    say("The site is published.")
    emit("result", subtype="success", result="The site is published.", num_turns=1)
    threading.Event().wait()


if __name__ == "__main__":
    main()
