"""Install the real agents, and run the tests of SSH where nothing can escape.

    python -m tests.ssh NPM_DIR [pytest arguments]

It needs Linux, `sshd`, `ssh`, npm, `unshare` and `ip`. SSH_TESTS_PYTHON may name the folder of
another `python3` for the host, such as the oldest that is supported.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.real_agents.run import install, isolated, program


def main(npm_dir, *arguments):
    programs = {name: program(name) for name in ("sshd", "ssh", "ssh-keygen", "ip", "unshare")}
    tools = list(dict.fromkeys(map(os.path.dirname, programs.values())))
    python = f"SSH_TESTS_PYTHON={os.environ.get('SSH_TESTS_PYTHON', '/usr/bin')}"
    pytest = ["env", python, sys.executable, "-m", "pytest", "-o", "testpaths=tests/ssh"]
    argv = isolated([*pytest, *arguments], install(npm_dir), tools)
    return subprocess.call(argv, cwd=Path(__file__).resolve().parents[2])


sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
