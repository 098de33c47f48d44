"""One turn of an ACP agent: what is said in it, and how it ends."""

from collections.abc import Set

import trio

from ..._core.outcome import Cause, Tokens
from ..._os import tree
from .. import _failures
from .._interface import Report
from .._jsonrpc import Json, RpcError
from . import programs, wire
from .calls import Calls
from .dialects import Dialect

_LONGEST_ERROR = 500  # characters


class Turn:
    """Translates the updates of one turn. The `AcpSession` owns it, and ends it."""

    def __init__(
        self,
        report: Report,
        dialect: Dialect,
        *,
        earlier: Set[tree.Process] = frozenset(),
        is_priced: bool = False,
        needs_model: bool = False,
    ) -> None:
        self._report = report
        self._dialect = dialect
        self.calls = Calls(report)
        self.earlier = earlier
        """The agent's processes as the turn began."""
        self.over = trio.Event()
        self.has_cost = False
        self.had_denial = False
        self._is_retrying = False
        self._is_priced = is_priced
        """Whether we know what the session had cost before this turn."""
        self._needs_model = needs_model
        """Whether the prompt is meant for the model, which has yet to say or do anything."""
        self._is_for_model = needs_model
        self._has_called = False
        self._said = ""
        """The beginning of what the model has said since its last call."""
        self._error = ""
        """The agent's report of a failed request. If more follows, it was the model's after all."""
        self._is_blocked = False
        """Whether the agent has said that a hook kept the prompt from the model."""
        self._notice = ""
        """The last thing that the agent itself said, as opposed to its model."""
        self._has_tokens = False
        self._message_id: object = None
        self._retold: list[str] | None = None
        """What has been said since the agent took back a broken reply."""

    def on_message(self, chunk: Json) -> None:
        text = wire.block_text(chunk["content"])
        meta = wire.meta_of(chunk)
        if meta.get("kind") == "informational":
            self._notice = text
            self._report.diagnostic(text)
        elif self._needs_model and programs.tells_of_blocked_prompt(text):
            self._notice = text
            self._is_blocked = True
        elif not wire.parent_in(chunk):
            if not self._take_agents_own(text):
                self._on_answer(text, chunk.get("messageId"), starts_over=bool(meta.get("reset")))
        elif parent := self.calls.parent_of(chunk):
            self._report.text(text, parent)
        else:  # The words of a subagent in the background are no part of the answer.
            self._report.activity()
        if usage := meta.get("usage"):  # This is Qwen Code's count for one request.
            self._has_tokens = True
            self._report.usage(wire.tokens(usage))

    def on_thought(self, chunk: Json) -> None:
        text = wire.block_text(chunk["content"])
        if retry := wire.RETRY.fullmatch(text):
            self._is_retrying = True
            self._report.retrying(float(retry["seconds"]), retry["why"])
        elif not wire.meta_of(chunk).get("retry"):
            self._report.thinking(text, self.calls.parent_of(chunk))

    def on_call(self, update: Json) -> None:
        self.note_call()
        if update["sessionUpdate"] == "tool_call":
            self._message_id = None
        self.calls.update(self._dialect.call(update))

    def note_call(self) -> None:
        """The model has turned to a tool, so what it said before is not its answer."""
        self._release_error()
        self._retold = None
        self._said = ""
        self._has_called = True
        self._needs_model = False
        self._is_retrying = False

    def fail(self, error: RpcError) -> None:
        kind = wire.kind_of_error(error, was_retried=self._is_retrying)
        self._report.turn_ended(failure=_failures.cause(kind, str(error)))

    def end(self, reply: Json, logged_error: str | None = None) -> None:
        """Report the turn's end, even if some of the reply cannot be read."""
        reason = str(reply.get("stopReason"))
        failure = wire.failure(reason)
        if reason == "cancelled" and self.had_denial:  # Some agents end the turn over that.
            failure = None
        try:
            if reason != "cancelled":
                failure = self._hidden_failure(reason, logged_error) or failure
                failure = failure or self._silence(reply)
            usage = None if self._has_tokens else reply.get("usage")
            tokens = self._dialect.tokens(usage) if usage else Tokens()
            self._report.usage(tokens, 0.0 if self._is_priced and self.has_cost else None)
            if model := wire.model_used(reply):
                self._report.model(model)
        finally:
            self._report.turn_ended("".join(self._retold or ()).strip(), failure)

    def _take_agents_own(self, text: str) -> bool:
        """Deal with a chunk if it is the agent that speaks, and not its model."""
        dialect, words = self._dialect, text.strip()
        if not (words and self._is_for_model):
            return False
        if retry := dialect.retry and dialect.retry.match(words):
            self._is_retrying = True
            self._report.retrying(float(retry.groupdict().get("seconds") or 0), words)
        elif dialect.is_notice(words):
            self._notice = words
            self._report.diagnostic(words)
        elif dialect.error and dialect.error.match(words):
            self._error += text
        else:
            return False
        return True

    def _release_error(self) -> None:
        text, self._error = self._error, ""
        if text:
            self._on_answer(text, self._message_id, starts_over=False)

    def _on_answer(self, text: str, message_id: object, *, starts_over: bool) -> None:
        if text:
            self._release_error()
            self._said = (self._said + text)[: _LONGEST_ERROR + 1]
        if text.strip():
            self._needs_model = False
        is_new_message = message_id is not None and self._message_id not in (None, message_id)
        self._message_id = message_id
        if is_new_message or starts_over:
            text = f"\n\n{text}"
        if starts_over:
            self._retold = []
        self._report.text(text)
        if self._retold is not None:
            self._retold.append(text)

    def _hidden_failure(self, reason: str, logged_error: str | None) -> Cause | None:
        """Find a failed request that the agent did not report as an error."""
        if not self._is_for_model:
            return None
        if error := logged_error or self._error.strip():
            return _failures.cause(_failures.kind_of(error), error)
        said = self._said.strip()
        if self._dialect.retry and self._is_retrying and not self._said:
            return Cause("provider", "the agent retried its provider, and got no answer")
        if reason == "max_tokens" and not said:  # Gemini CLI will not send what cannot fit.
            return Cause("context", "the model's context is full")
        is_suspect = not (self._dialect.is_tested or self._has_called)
        may_be_error = reason == "refusal" or (is_suspect and _failures.looks_like_error(said))
        if may_be_error and (len(self._said) <= _LONGEST_ERROR or "<html" in said.lower()):
            words = said or self._notice
            kind = _failures.kind_of(words)
            return None if kind == "error" else _failures.cause(kind, words)
        return None

    def _silence(self, reply: Json) -> Cause | None:
        """A turn in which the model did nothing ends well, even if a hook blocked the prompt."""
        if not self._needs_model:
            return None
        if not (self._is_blocked or wire.used_no_tokens(reply)):
            return Cause("empty", "the turn ended with no call and no text")
        why = self._notice.partition("Original prompt:")[0].strip()
        return Cause("rejected", f"no model saw the prompt: {why or 'a hook may have blocked it'}")
