"""Install the real agents, and run their tests where nothing can escape.

    python tests/real_agents/run.py NPM_DIR [pytest arguments]

It needs Linux, npm, `unshare` and `ip`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PACKAGES = {
    "@anthropic-ai/claude-code": "2.1.358",
    "@openai/codex": "0.177.3",
    "@google/gemini-cli": "0.72.0",
}
# These go in the subfolder `acp`, so that the benchmarks need not install them.
ACP_PACKAGES = {
    "opencode-ai": "1.19.5",
    "@qwen-code/qwen-code": "0.24.4",
    "@agentclientprotocol/claude-agent-acp": "0.101.0",
    "@github/copilot": "1.0.102",
    "@aaif/goose-acp": "1.50.0",
    "pi-acp": "0.0.34",
    "@earendil-works/pi-coding-agent": "1.11.0",
}


def install(npm_dir, packages=PACKAGES):
    """Install what is missing from `npm_dir`, and return the folder of the programs."""
    modules = Path(npm_dir).resolve() / "node_modules"

    def installed(name):
        manifest = modules / name / "package.json"
        return manifest.exists() and json.loads(manifest.read_text())["version"]

    if any(installed(name) != version for name, version in packages.items()):
        modules.mkdir(parents=True, exist_ok=True)
        options = ["--prefix", modules.parent, "--no-fund", "--no-audit", "--no-package-lock"]
        pinned = [f"{name}@{version}" for name, version in packages.items()]
        subprocess.run([program("npm"), "install", *options, *pinned], check=True, stdout=2)
    return modules / ".bin"


def isolated(argv, agents_bin, tools=()):
    """`argv` with an empty environment, in network and PID namespaces of its own.

    It can reach only loopback and signal only its own processes. The shell stays, as init.
    """
    # Our agents come first, so that they hide any that the machine has.
    path = [str(agents_bin), *tools, os.path.dirname(program("node")), "/usr/bin", "/bin"]
    env = {"PATH": os.pathsep.join(path), "LANG": "C.UTF-8", "REAL_AGENTS_BIN": str(agents_bin)}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):  # some builds of Python need it
        env["LD_LIBRARY_PATH"] = libraries
    return [
        program("unshare"), "-npf" if os.getuid() == 0 else "-rnpf", "--mount-proc", "--kill-child",
        "sh", "-c", '"$0" link set lo up && env -i "$@"; exit $?', program("ip"),
        *(f"{name}={value}" for name, value in env.items()), *map(str, argv),
    ]  # fmt: skip


def program(name):
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    return shutil.which(name, path=path) or sys.exit(f"the real agents' tests need `{name}`")


def main(npm_dir, *arguments):
    # `testpaths` counts only when the arguments name no test.
    pytest = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/real_agents", *arguments]
    acp_bin = install(Path(npm_dir) / "acp", ACP_PACKAGES)
    argv = isolated(pytest, install(npm_dir), tools=[str(acp_bin), os.path.dirname(program("gh"))])
    return subprocess.call(argv, cwd=HERE.parent.parent)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
