"""What we know of particular ACP agents, beyond what the protocol lets them tell us."""

import json
import os
from collections.abc import Sequence

import attrs

from .._variables import CLAUDE_NEEDS


@attrs.frozen
class Program:
    names: tuple[str, ...]
    """Its own name, and that of its package, by which `npx` would run it."""
    tested_version: str
    needs: tuple[str, ...]
    """Patterns for the variables that it keeps in a scrubbed environment."""
    reports_cost: bool = True
    reports_tokens: bool = True
    """False also if it counts only a turn's last request, since a price for that would be wrong."""


CLAUDE = Program(("claude-agent-acp",), "0.101.0", CLAUDE_NEEDS)
_ANY_PROVIDER = ("ANTHROPIC_*", "OPENAI_*", "OPENROUTER_*", "GEMINI_API_KEY")
PI = Program(
    ("pi-acp",), "0.0.34", ("PI_*", *_ANY_PROVIDER), reports_cost=False, reports_tokens=False
)
# It would also take GH_TOKEN, which can do far more than reach a model.
COPILOT = Program(("copilot",), "1.0.102", ("COPILOT_*",), reports_cost=False)
PROGRAMS = (
    Program(("gemini", "gemini-cli"), "0.72.0", ("GEMINI_*", "GOOGLE_*"), reports_cost=False),
    Program(
        ("qwen", "qwen-code"),
        "0.24.4",
        ("QWEN_*", "OPENAI_*", "DASHSCOPE_*", "BAILIAN_*"),
        reports_cost=False,
    ),
    Program(
        ("opencode", "opencode-ai"), "1.19.5", ("OPENCODE_*", *_ANY_PROVIDER), reports_tokens=False
    ),
    Program(
        ("goose", "goose-acp"),
        "1.50.0",
        ("GOOSE_*", "GOOGLE_API_KEY", *_ANY_PROVIDER),
        reports_tokens=False,
    ),
    COPILOT,
    PI,
    CLAUDE,
)

COPILOT_NEVER_ASKS = ("--allow-all", "--allow-all-tools", "--yolo")
"""Flags that no message in the protocol can take back."""

# "*_*" matches the tools of MCP servers, which opencode names SERVER_TOOL.
_OPENCODE_ASKS = ("edit", "bash", "webfetch", "websearch", "*_*")


def program_in(command: Sequence[str]) -> Program | None:
    """Find the agent that a command runs, whether directly or through the likes of `npx`."""
    for word in command:
        name = os.path.basename(word).partition("@")[0]
        for program in PROGRAMS:
            if name in program.names:
                return program
    return None


def opencode_rules_that_ask(given: str | None) -> str:
    """Return a value for OPENCODE_PERMISSION, given the user's own.

    opencode has no mode in which it asks, and by default it does everything unasked.
    """
    try:
        rules = dict(json.loads(given or "{}"))
    except (ValueError, TypeError):
        rules = {}  # opencode would ignore such a value too.
    # The last rule that matches wins, so ours follow the user's, but for those that deny.
    denials = {name: rule for name, rule in rules.items() if rule == "deny"}
    # A subagent's requests never reach us, so it would wait for ever.
    denials["task"] = "deny"
    replaced = {*denials, *_OPENCODE_ASKS}
    others = {name: rule for name, rule in rules.items() if name not in replaced}
    asks = {name: "ask" for name in _OPENCODE_ASKS if name not in denials}
    return json.dumps({**others, **asks, **denials})


def tells_of_blocked_prompt(text: str) -> bool:
    """Qwen Code says this as if it were the model's answer."""
    return text.startswith("\N{BALLOT X} **UserPromptSubmit blocked**")
