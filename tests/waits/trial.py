"""Run one program under the real Claude Code, with us or without. This runs in isolation."""

import json
import subprocess
import sys
import tempfile
import time

from tests.real_agents.rig import Rig

from .programs import PROGRAMS

BARE = ["claude", "--allowedTools", "Bash", "--output-format", "json", "-p"]
SUPERVISED = [sys.executable, "-m", "supervisor", "run", "--permissions", "allow", "--json"]
DECLARED = 300  # This is the median timeout that real models declare on a long call.
PATIENCE = 420


def trial(rig, program, argv):
    """Return when the model had its turn back, and whether the program and the job succeeded."""
    for name, text in program.files.items():
        (rig.project / name).parent.mkdir(exist_ok=True)
        (rig.project / name).write_text(text)
    place = {"cwd": rig.project, "env": rig.env, "stdin": subprocess.DEVNULL}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["bash", "-c", program.prepare], check=True, **place, **quiet)
    subprocess.Popen(["bash", "-c", program.beside], **place, **quiet)
    time.sleep(2)
    turns = []
    told = []

    def wait_if_healthy(conversation):
        """A sensible model ends its turn to wait for a healthy program, and says so if asked."""
        turns.append(time.time())
        told.append(conversation)
        if program.ends and not rig.times("work-end"):
            return {"text": "WAIT" if "WAIT" in conversation else "I am waiting for it."}
        return None

    # Over half of real models' long calls declare a timeout, and over half are piped like this.
    tool, _ = rig.tool("work", f"set -e\n{program.command}")
    typed = {"command": "../mark-work 2>&1 | tail -30", "timeout": 1000 * DECLARED}
    prompt = rig.plan(rig.call("work", (tool, typed)), wait_if_healthy)
    agent = subprocess.Popen([*argv, prompt], **place, **quiet)
    end = time.time() + PATIENCE
    # Left to itself, the bare agent waits ten more minutes for a call that it has moved.
    waits_for_exit = argv is SUPERVISED or program.ends
    while agent.poll() is None and time.time() < end and (waits_for_exit or not turns):
        time.sleep(0.2)
    return {
        "turn": turns[0] - rig.times("work")[0] if turns else None,
        "finished": bool(ended := rig.times("work-end")),
        "seconds": ended[0] - rig.times("work")[0] if ended else None,
        "interrupted": bool(turns) and not (ended and ended[0] <= turns[0]),
        "told": bool(program.place and told and program.place in told[0]),
        "exit": agent.poll(),
    }


if __name__ == "__main__":
    name, side = sys.argv[1:]
    # Whatever is still running ends with the namespace, and may be writing to the folder.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Rig(folder) as rig:
        print(json.dumps(trial(rig, PROGRAMS[name], BARE if side == "bare" else SUPERVISED)))
