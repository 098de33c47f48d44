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

# The model must have its turn back in these seconds. The last is the call's own timeout.
TARGETS = {"hopeless": 30, "doubtful": 30, "masked": 305}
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
    if not program.ends:
        return f"goes on after {result['turn']:.0f} s" + ", told where" * result["told"]
    if not result["finished"]:
        return "KILLED"
    finishes = f"finishes in {result['seconds']:.0f} s" if program.kind == "suite" else "finishes"
    return finishes + f"; handed back at {result['turn']:.0f} s" * result["interrupted"]


def meets_target(program, result):
    if result is None or result["turn"] is None or result["exit"] != 0:
        return False
    if program.ends:
        return result["finished"]
    return result["turn"] <= TARGETS[program.kind] and (result["told"] or not program.place)


def summarise(programs, results):
    if all(program.ends for program in programs):
        killed = sum(not (r and r["finished"]) for r in results)
        interrupted = sum(bool(r and r["interrupted"]) for r in results)
        return f"{killed} killed, {interrupted} handed back for nothing"
    turns = [r["turn"] for r in results if r and r["turn"]] or [float("nan")]
    summary = f"goes on after {statistics.median(turns):.0f} s (at most {max(turns):.0f} s)"
    if readable := sum(bool(program.place) for program in programs):
        summary += f", told where in {sum(bool(r and r['told']) for r in results)} of {readable}"
    return summary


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
        result = json.loads(done.stdout) if done.returncode == 0 else None
        print(f"{name}, {side}: {describe(chosen[name], result)}", file=sys.stderr, flush=True)
        return result

    with ThreadPoolExecutor(options.jobs) as pool:
        trials = {(n, side): pool.submit(run, n, side) for side in ("ours", "bare") for n in chosen}
    results = {key: future.result() for key, future in trials.items()}

    print("| program | kind | plain Claude Code | with us |\n|---|---|---|---|")
    missed = [name for name in chosen if not meets_target(chosen[name], results[name, "ours"])]
    for name, program in chosen.items():
        bare, ours = (describe(program, results[name, side]) for side in ("bare", "ours"))
        print(f"| {name} | {program.kind} | {bare} | {ours}{' (MISSED)' * (name in missed)} |")
    for kind in ("healthy", "suite", *TARGETS):
        names = [name for name in chosen if chosen[name].kind == kind]
        if not names:
            continue
        programs = [chosen[name] for name in names]
        bare, ours = (summarise(programs, [results[n, s] for n in names]) for s in ("bare", "ours"))
        print(f"| all {len(names)} | {kind} | {bare} | {ours} |")
    return bool(missed or not chosen)


if __name__ == "__main__":
    sys.exit(main())
