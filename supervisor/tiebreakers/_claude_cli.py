"""A tiebreaker for people who have a Claude subscription and no key."""

import json
import os
from collections.abc import Sequence
from typing import ClassVar

import attrs

from .._core.tiebreak import Overdue, Verdict
from .._os.child import run_briefly
from ..agents import ClaudeCode, Launch
from ._question import INSTRUCTIONS, question, verdict_in

# The login is all that it takes from the user's set-up: no tools, MCP servers, hooks or memory.
_ARGUMENTS = (
    "-p", "--output-format", "json", "--tools", "", "--strict-mcp-config", "--safe-mode",
    "--disable-slash-commands", "--no-session-persistence", "--system-prompt", INSTRUCTIONS,
)  # fmt: skip
_LAUNCH = Launch(cwd=os.sep)  # in no project, so that no project's settings apply


@attrs.frozen(kw_only=True)
class ClaudeCli:
    """Asks through the `claude` program, with whatever login that has."""

    kind: ClassVar[str] = "claude-cli"
    asks_a_model: ClassVar[bool] = True
    """It needs real time, so it is refused under a mock clock that jumps."""
    model: str = "haiku"
    """The model to ask."""
    command: Sequence[str] = ("claude",)
    """The program, which is run with no tools, MCP servers, hooks or memory."""

    def __attrs_post_init__(self) -> None:
        ClaudeCode(command=self.command)  # which refuses an empty one

    def check(self) -> None:
        """Raise `InputError` if it could never answer."""
        ClaudeCode(command=self.command).check(_LAUNCH)

    async def __call__(self, overdue: Overdue, /) -> Verdict:
        agent = ClaudeCode(command=self.command)
        done = await run_briefly(
            [*agent.command, *_ARGUMENTS, f"--model={self.model}"],
            env=agent.environment(_LAUNCH),
            cwd=_LAUNCH.cwd,
            stdin=question(overdue).encode(),
        )
        try:
            result = json.loads(done.stdout)
            # With `verbose` in the user's settings, it prints every event.
            result = result[-1] if isinstance(result, list) else result
            failed, answer = result["is_error"], result["result"]
        except (ValueError, LookupError, TypeError):
            failed, answer = True, done.stderr or done.stdout
        if failed:
            raise RuntimeError(f"{agent.command[0]} exited with code {done.returncode}: {answer}")
        return verdict_in(answer)
