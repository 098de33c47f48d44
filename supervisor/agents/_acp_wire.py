"""Reading the values in ACP's messages. Nothing here has any state."""

import re
import shlex

from .._core.calls import Kind, ToolCall, as_text
from .._core.outcome import Cause, Tokens
from ._jsonrpc import Json

_KINDS: dict[object, Kind] = {
    **dict.fromkeys(("read", "edit", "delete", "move", "search"), "file"),
    "execute": "shell",
    "fetch": "web",
}
# The protocol has no kind for these, so they are known by name.
_BY_TOOL: dict[str, Kind] = {
    **dict.fromkeys(("invoke_agent", "Agent", "Task"), "subagent"),
    "google_web_search": "web",
}
# Gemini CLI names the tool only in the call's id, and announces a retry only as a thought.
_NAME_IN_ID = re.compile(r"([\w.-]{1,100}?)__\1_")
RETRY = re.compile(
    r"\[Retry \d+/\d+\] (?P<why>.*)\. Retrying in (?P<seconds>\d+)s\.\.\.", re.DOTALL
)

_STOPS: dict[object, Cause | None] = {
    "end_turn": None,
    "max_tokens": Cause("error", "the model ran out of tokens"),
    "max_turn_requests": Cause("cap", "the agent reached its own limit on requests in a turn"),
    "refusal": Cause("rejected", "the agent refused to go on"),
}


def offers(capabilities: Json, name: str) -> bool:
    """A session capability is announced as an object, which may well be empty."""
    return (capabilities.get("sessionCapabilities") or {}).get(name) is not None


def command_in(fields: Json) -> str | None:
    given = fields.get("rawInput")
    command = given.get("command", given.get("cmd")) if isinstance(given, dict) else None
    if isinstance(command, list):
        is_wrapped = len(command) == 3 and command[1] in ("-c", "-lc")
        return command[2] if is_wrapped else shlex.join(command)
    return command if isinstance(command, str) else None


def tool_call(fields: Json) -> ToolCall:
    """`fields` is everything that has been said of the call so far."""
    id, title = fields["toolCallId"], fields.get("title")
    named = _NAME_IN_ID.match(id)
    # Never the title: profiles and learned deadlines go by this name, and titles hold arguments.
    tool = fields.get("name") or (named and named[1]) or fields.get("kind") or "other"
    kind = _BY_TOOL.get(tool) or _KINDS.get(fields.get("kind"), "other")
    if tool.startswith("mcp_"):
        kind = "mcp"
    input = fields.get("rawInput")
    if not input:
        described = {
            "title": title,
            "locations": fields.get("locations"),
            "details": text_of(fields),
        }
        input = {key: value for key, value in described.items() if value}
    command = command_in(fields) or title if kind == "shell" else None
    return ToolCall(id, tool, input, kind, command)


def block_text(block: Json) -> str:
    text: str = block["text"] if block["type"] == "text" else f"[{block.get('uri', block['type'])}]"
    return text


def text_of(fields: Json) -> str:
    """What a call shows: before it runs, what it will do, and afterwards its result."""
    parts = []
    for part in fields.get("content") or ():
        if part["type"] == "content":
            parts.append(block_text(part["content"]))
        elif part["type"] == "diff":
            parts.append(f"{part['path']}:\n{part['newText']}")
    return "\n".join(parts) if parts else as_text(fields.get("rawOutput"))


def failure(stop_reason: object) -> Cause | None:
    return _STOPS.get(stop_reason, Cause("error", f"the turn ended as {stop_reason}"))


def tokens(usage: Json) -> Tokens:
    given, output = usage["inputTokens"], usage["outputTokens"]
    cached = usage.get("cachedReadTokens") or 0
    if usage["totalTokens"] < given + output + cached:  # so it counts cached input twice
        given = max(0, given - cached)
    return Tokens(
        given + (usage.get("cachedWriteTokens") or 0),
        output + (usage.get("thoughtTokens") or 0),
        cached,
    )
