"""Where an ACP agent departs from the protocol in what it says, and how to read it all the same.

The protocol has no message for a failed request or a retry, so several agents say those things in
the model's voice, and then end the turn as if all were well. Each comes as one whole chunk.
"""

import re
from collections.abc import Mapping
from typing import ClassVar

from ..._core.outcome import Tokens, gained
from .._jsonrpc import Json
from . import pi_log, wire

_KEPT_OUTPUT = 100_000  # characters


class Dialect:
    """How to read an agent that we do not know. A session has one."""

    error: re.Pattern[str] | None = re.compile(r"Error: (\w*Retriable|ActionRequired)Error\b")
    """Matches the agent's report of a failed request. The default is Cursor's."""
    notice: re.Pattern[str] | None = None
    """Matches anything else that the agent itself says."""
    retry: re.Pattern[str] | None = None
    """Matches its word that it will try the provider again, perhaps after some `seconds`."""
    is_tested: ClassVar[bool] = False
    """If not, an answer that reads like a provider's error is taken for one."""
    has_log: ClassVar[bool] = False
    """Whether it hides a failed request, which only `logged_error` can find."""

    def opened(self, session: Json) -> None:
        """Take the reply that opens a session."""

    def is_notice(self, text: str) -> bool:
        return bool(self.notice and self.notice.match(text))

    def call(self, update: Json) -> Json:
        """Return an update about a call as the protocol would have it."""
        return update

    def tokens(self, usage: Json) -> Tokens:
        """Return what one turn used, from the figures in its reply."""
        return wire.tokens(usage)

    def logged_error(self, session: str, env: Mapping[str, str]) -> str | None:
        """Return the error that ended the session's last request, if one did. This blocks."""
        return None


class Plain(Dialect):
    """An agent that reports a failed request as an error."""

    error: re.Pattern[str] | None = None
    is_tested = True


class Copilot(Plain):
    error = re.compile(r"Error: \S+ \S")
    notice = re.compile(r"Info: \S+ \S")
    retry = re.compile(r"Info: .*(API|server) error\. Retrying\.\.\.")

    def opened(self, session: Json) -> None:
        self._counted = Tokens()

    def tokens(self, usage: Json) -> Tokens:
        """It gives the session's running total."""
        before, self._counted = self._counted, wire.tokens(usage)
        return gained(self._counted, before)


class Goose(Plain):
    error = re.compile(r"(?s)Ran into this error|.*Please resend your message to \w[\w ]*\.$")
    _KINDS: ClassVar[Json] = {"shell": "execute", "write": "edit", "edit": "edit", "tree": "read"}

    def call(self, update: Json) -> Json:
        """It gives a call no kind, and runs it at once unless it asks us first."""
        tool = ((wire.meta_of(update).get("goose") or {}).get("toolCall") or {}).get("toolName")
        if not tool or update["sessionUpdate"] != "tool_call":
            return update
        return {"name": tool, "kind": self._KINDS.get(tool), "status": "in_progress", **update}


class Pi(Plain):
    notice = re.compile(
        r"Retry finished, resuming\.|Context nearing limit, running|Automatic compaction finished;"
    )
    retry = re.compile(r"Retrying( \(attempt \d+/\d+, waiting (?P<seconds>\d+)s\))?\.\.\.$")
    has_log = True

    def __init__(self) -> None:
        self._greeting = ""
        self._outputs: dict[str, str] = {}

    def opened(self, session: Json) -> None:
        self._greeting = ((wire.meta_of(session).get("piAcp") or {}).get("startupInfo")) or ""

    def is_notice(self, text: str) -> bool:
        return text == self._greeting.strip() or super().is_notice(text)

    def call(self, update: Json) -> Json:
        """It sends a command's output in pieces, as if to a terminal."""
        id, meta = update["toolCallId"], wire.meta_of(update)
        if piece := (meta.get("terminal_output") or {}).get("data"):
            self._outputs[id] = (self._outputs.get(id, "") + piece)[-_KEPT_OUTPUT:]
            update = {**update, "rawOutput": self._outputs[id]}
        if update.get("status") in ("completed", "failed"):
            self._outputs.pop(id, None)
        return update

    def logged_error(self, session: str, env: Mapping[str, str]) -> str | None:
        return pi_log.last_error(session, env)


_BY_NAME: dict[object, type[Dialect]] = {
    "Copilot": Copilot,
    "goose": Goose,
    "pi-acp": Pi,
    **dict.fromkeys(
        ("gemini-cli", "OpenCode", "qwen-code", "@agentclientprotocol/claude-agent-acp"), Plain
    ),
}


def dialect_of(name: object) -> Dialect:
    """`name` is what the agent calls itself in the handshake, which no wrapper script hides."""
    return _BY_NAME.get(name, Dialect)()
