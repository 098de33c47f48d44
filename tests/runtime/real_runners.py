"""Run the real test runners on every case, and compare what we read with what we should.

    python -m tests.runtime.real_runners NPM_DIR [--record] [RUNNER ...]

It installs the runners that npm has. It needs go, cargo, cargo-nextest, mvn and gradle on PATH, and
Debian's junit4, libsurefire-java, libmaven-compiler-plugin-java and libmaven-resources-plugin-java.
With --record, it also rewrites the outputs that the quick tests read.
"""

import argparse
import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

from supervisor._core.suite_counts import SummaryReader
from tests.real_agents.run import install
from tests.runtime.runner_cases import RUNNERS

RECORDINGS = Path(__file__).parent / "fixtures" / "runners"
PACKAGES = {
    "concurrently": "9.2.5",
    "jest": "30.5.2",
    "mocha": "12.0.3",
    "pnpm": "10.34.11",
    "vitest": "4.1.12",
}


def environment(home, npm_bin):
    path = [str(npm_bin), str(Path(sys.executable).parent), *os.get_exec_path()]
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return kept | {
        "PATH": os.pathsep.join(path),
        "HOME": str(home),
        "TMPDIR": str(home),
        "LANG": "C.UTF-8",
        "TERM": "xterm-256color",
        "GOFLAGS": "-trimpath",
        "GOTOOLCHAIN": "local",
        "GRADLE_USER_HOME": str(home / "gradle"),
        "MAVEN_OPTS": f"-Dmaven.repo.local={home}/maven -XX:TieredStopAtLevel=1",
        "NEXTEST_HIDE_PROGRESS_BAR": "1",
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        "npm_config_update_notifier": "false",
    }


def run(line, folder, env, *, on_terminal):
    """All that the line prints. On a terminal, a runner adds its colours and progress bars."""
    ours, theirs = pty.openpty() if on_terminal else os.pipe()
    if on_terminal:
        termios.tcsetwinsize(theirs, (24, 80))
    streams = {"stdin": theirs if on_terminal else subprocess.DEVNULL, "stdout": theirs}
    output = b""
    with subprocess.Popen(line, shell=True, cwd=folder, env=env, stderr=theirs, **streams):
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
            while chunk := os.read(ours, 65536):
                output += chunk
        os.close(ours)
    return output


def without_paths(output, home, npm_bin):
    text = output.decode()
    places = {home: "/home", npm_bin.parent.parent: "/npm", sys.prefix: "/venv"}
    for place, name in (places | {sys.base_prefix: "/python"}).items():
        text = re.sub(rf"(?:(?:\.\./)*\.\.)?{re.escape(str(place))}", name, text)
    return text


def try_runner(name, home, npm_bin, record):
    """Return the number of outputs that were misread."""
    runner, env, recording, misread = RUNNERS[name], environment(home, npm_bin), {}, 0
    for number, (case, (kinds, line, expected)) in enumerate(runner.cases.items()):
        for way in ("piped", "terminal"):
            folder = home / f"{name}-{number}-{way}"
            runner.language.write(folder, kinds)
            output = run(line.format(runner.command), folder, env, on_terminal=way == "terminal")
            recording.setdefault(case, {})[way] = without_paths(output, home, npm_bin)
            reader = SummaryReader()
            reader.feed(output)
            if reader.counts != expected:
                misread += 1
                print(f"{name}, {case}, {way}: read {reader.counts}, not {expected}")
    if record:
        RECORDINGS.mkdir(parents=True, exist_ok=True)
        text = json.dumps(recording, indent=1, ensure_ascii=False)
        (RECORDINGS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    print(f"{name}: {misread} of {2 * len(recording)} outputs misread", flush=True)
    return misread


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("npm_dir")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("runners", nargs="*", default=list(RUNNERS))
    options = parser.parse_intermixed_args()
    npm_bin = install(options.npm_dir, PACKAGES)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        if "maven" in options.runners:
            # Maven writes to its repository, so it gets a tree of links to Debian's.
            shutil.copytree("/usr/share/maven-repo", home / "maven", copy_function=os.symlink)
        try:
            misread = [try_runner(name, home, npm_bin, options.record) for name in options.runners]
        finally:
            if "gradle" in options.runners:
                # This stops only the daemons of our own GRADLE_USER_HOME.
                run("gradle --stop", home, environment(home, npm_bin), on_terminal=False)
    return 1 if any(misread) else 0


if __name__ == "__main__":
    sys.exit(main())
