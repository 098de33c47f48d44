"""Print how real programs that wait fare under the default config, beside the bare agent."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.real_agents.run import PACKAGES, install, isolated

from .programs import PROGRAMS

# The model must have its turn back in these seconds. The last is the bare agent's own timeout.
TARGETS = {"hopeless": 20, "doubtful": 45, "masked": 120}
STAGGER = 1.5


def tool_folders():
    """Return where the programs' tools are. With no HOME, rustup's own launchers cannot work."""
    folders = [os.path.dirname(sys.executable)]
    for command, suffix in (
        (["rustc", "--print", "sysroot"], "/bin"),
        (["pg_config", "--bindir"], ""),
    ):
        if shutil.which(command[0]):
            folders.append(subprocess.check_output(command, text=True).strip() + suffix)
    needs = {need for program in PROGRAMS.values() for need in program.needs}
    # Only the real folder of each tool is added, and not the user's whole PATH.
    found = (shutil.which(need) for need in sorted(needs))
    return folders + [os.path.dirname(os.path.realpath(path)) for path in found if path]


def describe(program, result):
    if result is None or result["turn"] is None:
        return "no result"
    if program.kind != "healthy":
        return f"goes on after {result['turn']:.0f} s"
    if not result["finished"]:
        return "KILLED"
    return (
        "finishes" if result["turn"] > 115 else f"finishes; handed back at {result['turn']:.0f} s"
    )


def meets_target(program, result):
    if result is None or result["turn"] is None or result["exit"] != 0:
        return False
    if program.kind == "healthy":
        return result["finished"]
    return result["turn"] <= TARGETS[program.kind]


def summarise(kind, results):
    if kind == "healthy":
        return f"{sum(bool(r and r['finished']) for r in results)} of {len(results)} finish"
    turns = [r["turn"] for r in results if r and r["turn"]] or [float("nan")]
    return f"goes on after {statistics.median(turns):.0f} s (at most {max(turns):.0f} s)"


def main():
    parser = argparse.ArgumentParser("python -m tests.waits", description=__doc__)
    parser.add_argument("npm", help="where to install the agent")
    parser.add_argument("words", nargs="*", help="run only the programs whose names hold these")
    parser.add_argument("--jobs", type=int, default=32, help="how many trials to run at once")
    options = parser.parse_args()
    agents_bin = install(options.npm, PACKAGES | {"vite": "7.1.3"})
    folders = tool_folders()
    path = os.pathsep.join([str(agents_bin), *folders])
    chosen = {n: p for n, p in PROGRAMS.items() if all(word in n for word in options.words)}
    for name, program in list(chosen.items()):
        if missing := [need for need in program.needs if not shutil.which(need, path=path)]:
            print(f"Skipped, for want of {', '.join(missing)}: {name}")
            del chosen[name]
    starting = threading.Lock()

    def run(name, side):
        with starting:
            time.sleep(STAGGER)
        argv = isolated(
            [sys.executable, "-m", "tests.waits.trial", name, side], agents_bin, folders
        )
        done = subprocess.run(argv, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)
        return json.loads(done.stdout) if done.returncode == 0 else None

    with ThreadPoolExecutor(options.jobs) as pool:
        trials = {(n, side): pool.submit(run, n, side) for n in chosen for side in ("bare", "ours")}
    results = {key: future.result() for key, future in trials.items()}

    print("| program | kind | plain Claude Code | with us |\n|---|---|---|---|")
    missed = [name for name in chosen if not meets_target(chosen[name], results[name, "ours"])]
    for name, program in chosen.items():
        bare, ours = (describe(program, results[name, side]) for side in ("bare", "ours"))
        print(f"| {name} | {program.kind} | {bare} | {ours}{' (MISSED)' * (name in missed)} |")
    for kind in ("healthy", *TARGETS):
        names = [name for name in chosen if chosen[name].kind == kind]
        bare, ours = (summarise(kind, [results[n, s] for n in names]) for s in ("bare", "ours"))
        print(f"| all {len(names)} | {kind} | {bare} | {ours} |")
    return bool(missed or not chosen)


if __name__ == "__main__":
    sys.exit(main())
