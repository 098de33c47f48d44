"""Install Claude Code, and run the browser's tests where nothing can escape.

python -m tests.browser NPM_DIR [pytest arguments]
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.real_agents.run import PACKAGES, install, isolated, program

CLAUDE_CODE = "@anthropic-ai/claude-code"


def main(npm_dir, *arguments):
    agents_bin = install(npm_dir, {CLAUDE_CODE: PACKAGES[CLAUDE_CODE]})
    # `testpaths` counts only when the arguments name no test.
    pytest = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/browser", *arguments]
    argv = isolated(pytest, agents_bin, tools=[os.path.dirname(program("chromium"))])
    return subprocess.call(argv, cwd=Path(__file__).parents[2])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
