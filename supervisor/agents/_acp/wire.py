"""Reading the values in ACP's messages. Nothing here has any state."""

import re
import shlex

from ..._core.calls import Kind, ToolCall, as_text
from ..._core.outcome import Cause, CauseKind, Tokens
from .. import _failures
from .._jsonrpc import INVALID_PARAMS, Json, RpcError

AUTH_REQUIRED = -32000

_KINDS: dict[object, Kind] = {
    **dict.fromkeys(("read", "edit", "delete", "move", "search"), "file"),
    "execute": "shell",
    "fetch": "web",
}
# The protocol has no kind for these, so they are known by name.
_BY_TOOL: dict[str, Kind] = {
    **dict.fromkeys(("invoke_agent", "Agent", "Task", "agent", "task", "delegate"), "subagent"),
    **dict.fromkeys(("google_web_search", "web_search", "websearch"), "web"),
}
# The protocol gives a timeout no unit. These shells take theirs in milliseconds.
_DECLARE_TIMEOUTS = ("bash", "Bash", "run_shell_command")
_BLAMES_REQUEST = re.compile(
    r"invalid|malformed|too (long|large|many)|exceed|context|messages\.|must |not support|policy",
    re.IGNORECASE,
)
_BARE_NAME = re.compile(r"[a-z][\w-]{0,99}")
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


def meta_of(update: Json) -> Json:
    """An agent's own additions to a message. claude-agent-acp keeps its own one level down."""
    meta = update.get("_meta") or {}
    return {**meta, **(meta.get("claudeCode") or {})}


def parent_in(update: Json) -> str | None:
    """The id of the subagent's call that an update comes from."""
    meta = meta_of(update)
    return meta.get("parentToolUseId") or meta.get("parentToolCallId")


def has_returned(update: Json) -> bool:
    """A heartbeat has a `toolResponse` too, but comes with a status."""
    return bool(meta_of(update).get("toolResponse")) and "status" not in update


def name_in(update: Json) -> str | None:
    """A tool's name, which each agent gives in its own way."""
    if name := update.get("name") or meta_of(update).get("toolName"):
        return str(name)
    if named := _NAME_IN_ID.match(update["toolCallId"]):
        return named[1]
    # Any other title may hold arguments, and profiles and learned deadlines go by this name.
    title = update.get("title") or ""
    given = update.get("rawInput")
    has_no_input_yet = isinstance(given, dict) and given.keys() <= {"cwd"}
    return title if has_no_input_yet and _BARE_NAME.fullmatch(title) else None


def tool_call(fields: Json, parent: str | None) -> ToolCall:
    """`fields` is everything that has been said of the call so far."""
    id, title = fields["toolCallId"], fields.get("title")
    tool = fields.get("name") or fields.get("kind") or "other"
    input = fields.get("rawInput")
    given = input if isinstance(input, dict) else {}
    kind = _BY_TOOL.get(tool) or _KINDS.get(fields.get("kind"), "other")
    if tool.startswith("mcp_"):
        kind = "mcp"
    elif "subagent_type" in given or "agent_type" in given:
        kind = "subagent"
    background = given.get("run_in_background") is True or given.get("is_background") is True
    timeout = None
    if tool in _DECLARE_TIMEOUTS and isinstance(given.get("timeout"), int | float):
        timeout = None if background else given["timeout"] / 1000
    if not input:
        described = {
            "title": title,
            "locations": fields.get("locations"),
            "details": text_of(fields),
        }
        input = {key: value for key, value in described.items() if value}
    command = command_in(fields) or title if kind == "shell" else None
    return ToolCall(id, tool, input, kind, command, timeout, background, parent)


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


def kind_of_error(error: RpcError, *, was_retried: bool = False) -> CauseKind:
    """Most agents report whatever their provider refuses as an internal error."""
    if error.code == AUTH_REQUIRED or error.data.get("errorName") == "ProviderAuthError":
        return "login"
    # Gemini CLI passes on its provider's HTTP status as the code. But it gives 500 for any error
    # that has none, and only its retries show that the 500 is the provider's.
    status = error.code
    if status == INVALID_PARAMS:
        status = 400
    elif status == 500 and not was_retried:
        status = None
    words = ": ".join(filter(None, (error.message, str(error.data.get("details") or ""))))
    kind = _failures.kind_of(words, status=status, names=(error.data.get("errorKind"),))
    # opencode says only that the provider refused. Unless the words blame the request, it is
    # safer to wait than to fail every job of a batch.
    if kind == "error" and error.data.get("errorName") == "APIError":
        return "rejected" if _BLAMES_REQUEST.search(words) else "provider"
    return kind


def option_in(session: Json, category: str) -> Json | None:
    options = session.get("configOptions") or ()
    return next((option for option in options if option.get("category") == category), None)


def choices_of(option: Json) -> dict[str, str]:
    """Map each value that an option can take to its name. The choices may come in groups."""
    choices = {}
    for entry in option.get("options") or ():
        for choice in entry.get("options") or [entry]:
            choices[choice["value"]] = choice.get("name") or choice["value"]
    return choices


def model_in(session: Json) -> str | None:
    """The model that a session is set to."""
    option = option_in(session, "model")
    if option is None:
        return (session.get("models") or {}).get("currentModelId")
    value: str = option.get("currentValue") or ""
    # Qwen Code wraps the name, as in "$runtime|openai|NAME(openai)".
    return choices_of(option).get(value, value) if value.endswith(")") else value


def model_used(reply: Json) -> str | None:
    """The model that did most of a turn's work, which matters where the agent chooses it."""
    uses = (meta_of(reply).get("quota") or {}).get("model_usage") or ()
    counts = {use["model"]: max(use["token_count"].values(), default=0) for use in uses}
    counts.pop("auto", None)  # Gemini CLI lists some requests under its setting's name.
    return max(counts, key=lambda model: counts[model], default=None)


def used_no_tokens(reply: Json) -> bool:
    """Whether a turn's reply has a count of tokens, and that count is zero."""
    counts = (meta_of(reply).get("quota") or {}).get("token_count") or {}
    return bool(counts) and not any(counts.values())


def tokens(usage: Json) -> Tokens:
    given, output = usage["inputTokens"], usage["outputTokens"]
    cached = usage.get("cachedReadTokens") or 0
    thought = usage.get("thoughtTokens") or 0
    if usage["totalTokens"] == given + output:  # So the output includes the thoughts.
        thought = 0
    if usage["totalTokens"] < given + output + cached:  # so it counts cached input twice
        given = max(0, given - cached)
    return Tokens(
        given + (usage.get("cachedWriteTokens") or 0),
        output + thought,
        cached,
    )
