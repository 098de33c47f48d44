"""What a repository remembers of tasks, whichever batch and store they were run in."""

import re

from .._core.names import task_name
from .._os.git import Git
from .changes import TASK_TRAILER

REJECTED = "refs/supervisor/rejected/"
PULLED = "refs/supervisor/pulled/"
PUSHED = "refs/supervisor/pushed/"
"""Below it is TASK/COMMIT for each commit that we made to push, so that we know our own."""

_NAMES_A_TASK = re.compile(rf"^\s*({TASK_TRAILER}: .* [0-9a-f]{{12}})\s*$", re.MULTILINE)


def branch_for(id: str, prompt_digest: str) -> str:
    """Return the name of a task's branch on a remote."""
    return f"supervisor/{task_name(id, prompt_digest)}"


async def merged_tasks(git: Git, commit: str) -> dict[str, str]:
    """Return each task's trailer that this history has, with the latest commit that has it."""
    search = ("--fixed-strings", f"--grep={TASK_TRAILER}: ", "-z", "--format=%H%n%B")
    found: dict[str, str] = {}
    for message in await git.fields("log", *search, commit, "--"):
        for trailer in _NAMES_A_TASK.findall(message):
            found.setdefault(trailer, message.partition("\n")[0])
    return found


async def refs_below(git: Git, *prefixes: str) -> dict[str, str]:
    listed = await git.run("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
    return dict(line.split() for line in listed.splitlines())
